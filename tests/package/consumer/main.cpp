// A user's program: consumer NETVLAD OUT.
#include <onnxfit/onnxfit.h>

#include <iostream>

int main(int argc, char** argv) {
  onnxfit::Options options;
  options.max_shapes = "x:256x512x32x32";
  if (argc != 3 || onnxfit::inspect(argv[1], options).ok) return 1;
  std::cout << onnxfit::fit(argv[1], argv[2], options).text;
  if (!onnxfit::inspect(argv[2], options).ok) return 1;
  return onnxfit::inspect(argv[1], {.dims = {"batch=1:4"}}).ok ? 0 : 1;
}
