#include "runtime/npz.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <regex>

#include "support/error.h"

namespace onnxfit {
namespace {

constexpr int64_t kMaxHeader = 4096;

void read_exactly(unzFile zip, char* into, int64_t bytes) {
  while (bytes > 0) {
    const int got = unzReadCurrentFile(zip, into, static_cast<unsigned>(std::min<int64_t>(bytes, 1 << 30)));
    if (got <= 0) throw InputError("it is cut short or damaged");
    into += got;
    bytes -= got;
  }
}

std::string read_header(unzFile zip) {
  std::string magic(8, '\0');
  read_exactly(zip, magic.data(), 8);
  if (!magic.starts_with("\x93NUMPY")) throw InputError("it is not a NumPy array; save with numpy.savez");
  std::array<char, 4> field{};
  read_exactly(zip, field.data(), magic[6] == 1 ? 2 : 4);
  const auto length = std::bit_cast<uint32_t>(field);
  if (length > kMaxHeader) throw InputError("its header takes {} bytes, over {}", length, kMaxHeader);
  std::string header(length, '\0');
  read_exactly(zip, header.data(), length);
  return header;
}

Array from_column_major(const Array& stored) {
  Array array = Array::uninitialized(stored.type, stored.dims);
  const int width = bit_width(array.type) / 8;
  for (int64_t i = 0, count = array.size(); i < count; ++i) {
    int64_t target = 0;
    int64_t rest = i;
    for (const int64_t extent : array.dims) {
      target = target * extent + rest % extent;
      rest /= extent;
    }
    std::memcpy(array.data() + target * width, stored.data() + i * width, width);
  }
  return array;
}

Array read_npy(unzFile zip, int64_t stored_bytes) {
  static const std::regex kHeader(
      R"('descr': *'([^']*)', *'fortran_order': *(\w+), *'shape': *\(([\d, ]*)\))");
  static const std::regex kNumber(R"(\d{1,18})");
  const std::string header = read_header(zip);
  std::smatch fields;
  if (!std::regex_search(header, fields, kHeader)) throw InputError("it is not a plain array of numbers");
  const std::string descriptor = fields[1];
  const DataType type = numpy_type(descriptor);
  if (type == DataType::kUndefined) {
    throw InputError(
        "its dtype '{}' is not a number or bool; save each tensor as numpy.savez(file, name=array)",
        descriptor);
  }
  Dims dims;
  for (std::sregex_iterator it(fields[3].first, fields[3].second, kNumber), end; it != end; ++it) {
    dims.push_back(std::stoll(it->str()));
  }
  if (const int64_t bytes = byte_size(type, element_count(dims)); bytes > stored_bytes) {
    throw InputError("its shape needs {} bytes, but it holds {}", bytes, stored_bytes);
  }
  const Array array = Array::uninitialized(type, dims);
  read_exactly(zip, array.data(), array.bytes());
  if (descriptor.starts_with('>')) {
    const int width = bit_width(type) / 8;
    for (int64_t at = 0, end = array.bytes(); at < end; at += width) {
      std::reverse(array.data() + at, array.data() + at + width);
    }
  }
  return fields[2] == "True" ? from_column_major(array) : array;
}

}  // namespace

DataType numpy_type(std::string_view descriptor) {
  using enum DataType;
  static const std::map<std::string_view, DataType> kTypes = {
      {"f2", kFloat16}, {"f4", kFloat}, {"f8", kDouble}, {"b1", kBool},   {"i1", kInt8},   {"i2", kInt16},
      {"i4", kInt32},   {"i8", kInt64}, {"u1", kUint8},  {"u2", kUint16}, {"u4", kUint32}, {"u8", kUint64}};
  const auto found = descriptor.empty() ? kTypes.end() : kTypes.find(descriptor.substr(1));
  return found == kTypes.end() ? kUndefined : found->second;
}

Arrays read_npz(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) throw InputError("'{}' does not exist", path.string());
  const std::unique_ptr<void, decltype(&unzClose)> zip(unzOpen64(path.string().c_str()), unzClose);
  if (!zip) {
    throw InputError("'{}' is not a whole .npz archive; write it with numpy.savez(file, name=array)",
                     path.string());
  }
  Arrays arrays;
  for (int at = unzGoToFirstFile(zip.get()); at == UNZ_OK; at = unzGoToNextFile(zip.get())) {
    unz_file_info64 info{};
    std::array<char, kMaxHeader> entry{};
    unzGetCurrentFileInfo64(zip.get(), &info, entry.data(), entry.size() - 1, nullptr, 0, nullptr, 0);
    std::string name = entry.data();
    if (name.ends_with(".npy")) name.resize(name.size() - 4);
    try {
      if (unzOpenCurrentFile(zip.get()) != UNZ_OK) throw InputError("it cannot be unpacked");
      arrays[name] = read_npy(zip.get(), static_cast<int64_t>(info.uncompressed_size));
      if (unzCloseCurrentFile(zip.get()) != UNZ_OK) throw InputError("its checksum is wrong");
    } catch (const InputError& error) {
      throw InputError("array '{}' in '{}': {}", name, path.string(), error.what());
    }
  }
  if (arrays.empty()) throw InputError("'{}' holds no arrays", path.string());
  return arrays;
}

}  // namespace onnxfit
