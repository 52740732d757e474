// NumPy's archives, as numpy.savez and numpy.savez_compressed write them.
#pragma once

#include <filesystem>

#include "runtime/array.h"

namespace onnxfit {

// Throws InputError, naming the file and the array.
Arrays read_npz(const std::filesystem::path& path);

// `descriptor` is NumPy's, as in "<f4". Undefined if no Array holds such elements.
DataType numpy_type(std::string_view descriptor);

}  // namespace onnxfit
