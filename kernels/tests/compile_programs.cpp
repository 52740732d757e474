// compile_programs CAPABILITY [FOLDER]: compiles the kernels of each program on standard input, one to a line,
// for its usual sizes. It needs no card. The sources and the machine code go into the folder, for reading.
#include <fmt/format.h>

#include <fstream>
#include <iostream>

#include "cuda/compiler.h"
#include "cuda/programs.h"

int main(int count, char** arguments) try {
  using namespace onnxfit::kernels;
  const int capability = count > 1 ? std::stoi(arguments[1]) : 90;
  int compiled = 0;
  for (std::string line; std::getline(std::cin, line);) {
    const Code code(onnxfit::program::parse(line));
    Call call(code, code.usual_sizes);
    const std::string source = cuda::source_of(call, cuda::Path::kFastest, capability);
    if (source.empty()) continue;
    const auto save = [&](const char* suffix, const std::string& bytes) {
      if (count > 2) std::ofstream(fmt::format("{}/{}.{}", arguments[2], compiled, suffix), std::ios::binary) << bytes;
    };
    save("cu", source);
    save("cubin", cuda::compile(source, capability));
    ++compiled;
  }
  std::cout << compiled << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
