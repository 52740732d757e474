// Only compiled: a program for version 0.1.0 that uses all of its header.
#include <onnxfit/onnxfit.h>

#include <string>

std::string use_the_interface_of_the_first_version() {
  const onnxfit::Options options{.min_shapes = "x:1",
                                 .opt_shapes = "x:2",
                                 .max_shapes = "x:3",
                                 .shapes = "y:1",
                                 .target = "portable",
                                 .max_elements = "9",
                                 .memory = "1GiB",
                                 .fp16 = true,
                                 .kernels = true,
                                 .reuse_data = true};
  const onnxfit::Report report = onnxfit::fit("a.onnx", "b.onnx", options);
  const bool ok = report.ok && onnxfit::inspect("a.onnx", options).ok && onnxfit::inspect("a.onnx").ok &&
                  onnxfit::fit("a.onnx", "b.onnx").ok && onnxfit::verify("a.onnx", "b.onnx", options).ok &&
                  onnxfit::verify("a.onnx", "b.onnx").ok;
  return ok ? report.text : report.json;
}
