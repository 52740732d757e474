#include "io/wire.h"

#include <google/protobuf/io/coded_stream.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <array>
#include <functional>

#include "io/file.h"
#include "io/limits.h"
#include "support/units.h"

namespace onnxfit {
namespace {

using onnx::TensorProto;

enum class Message { kModel, kFunction, kGraph, kNode, kAttribute, kTensor, kOther };
enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

struct Field {
  uint64_t number;
  bool delimited;
  int64_t begin, payload, end;
};

// The ways from a model down to its tensors.
Message nested_message(Message parent, const Field& field) {
  using enum Message;
  struct Edge {
    Message parent;
    uint64_t number;
    Message child;
  };
  static constexpr std::array<Edge, 9> kEdges = {{
      {kModel, onnx::ModelProto::kGraphFieldNumber, kGraph},
      {kModel, onnx::ModelProto::kFunctionsFieldNumber, kFunction},
      {kFunction, onnx::FunctionProto::kNodeFieldNumber, kNode},
      {kFunction, onnx::FunctionProto::kAttributeProtoFieldNumber, kAttribute},
      {kGraph, onnx::GraphProto::kNodeFieldNumber, kNode},
      {kGraph, onnx::GraphProto::kInitializerFieldNumber, kTensor},
      {kNode, onnx::NodeProto::kAttributeFieldNumber, kAttribute},
      {kAttribute, onnx::AttributeProto::kTFieldNumber, kTensor},
      {kAttribute, onnx::AttributeProto::kGFieldNumber, kGraph},
  }};
  for (const Edge& edge : kEdges) {
    if (field.delimited && edge.parent == parent && edge.number == field.number) return edge.child;
  }
  return kOther;
}

void append_header(Rope& rope, uint64_t number, int64_t length) {
  using google::protobuf::io::CodedOutputStream;
  std::array<uint8_t, 20> bytes = {};
  uint8_t* end = CodedOutputStream::WriteVarint64ToArray(number << 3 | kDelimited, bytes.data());
  end = CodedOutputStream::WriteVarint64ToArray(length, end);
  rope.append(std::string_view(reinterpret_cast<const char*>(bytes.data()), end - bytes.data()));
}

// Protobuf's own streams count in 32 bits.
class Source {
 public:
  explicit Source(const Bytes& bytes) : bytes_(bytes) {}

  std::string_view view(int64_t begin, int64_t end) {
    if (begin < start_ || end > start_ + std::ssize(window_)) {
      start_ = begin;
      window_.resize(std::min(std::max(end - begin, kWindowBytes), bytes_.size() - begin));
      bytes_.read(begin, window_);
    }
    return std::string_view(window_).substr(begin - start_, end - begin);
  }

  Field field_at(int64_t begin, int64_t limit) {
    int64_t at = begin;
    const uint64_t tag = varint(at, limit);
    if (tag >> 3 == 0 || tag > UINT32_MAX) fail_at(begin);
    uint64_t length = 0;
    switch (tag & 7) {
      case kVarint:
        varint(at, limit);
        break;
      case kDelimited:
        length = varint(at, limit);
        break;
      case kFixed64:
        length = 8;
        break;
      case kFixed32:
        length = 4;
        break;
      default:
        fail_at(begin);
    }
    if (length > static_cast<uint64_t>(limit - at)) fail_past(limit, at + length);
    return {tag >> 3, (tag & 7) == kDelimited, begin, at, at + static_cast<int64_t>(length)};
  }

 private:
  static constexpr int64_t kWindowBytes = 16 << 10;

  [[noreturn]] static void fail_at(int64_t at) {
    throw MalformedMessage("is not an ONNX model, or is damaged at byte {}", at);
  }

  [[noreturn]] void fail_past(int64_t limit, uint64_t needed) const {
    if (limit < bytes_.size()) fail_at(limit);
    throw MalformedMessage("is truncated: it has {} bytes but needs at least {}; copy or download it again",
                           limit, needed);
  }

  uint64_t varint(int64_t& at, int64_t limit) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      if (at == limit) fail_past(limit, at + 1);
      const auto byte = static_cast<uint8_t>(view(at, at + 1)[0]);
      ++at;
      value |= static_cast<uint64_t>(byte & 127) << shift;
      if (byte < 128) return value;
    }
    fail_at(at);
  }

  const Bytes& bytes_;
  std::string window_;
  int64_t start_ = 0;
};

// Copies a model field by field. `replace` may put something else in the place of a tensor's field.
class Copier {
 public:
  using Replace = std::function<bool(Source&, const Field&, Rope&)>;
  Copier(const Bytes& bytes, Replace replace) : source_(bytes), replace_(std::move(replace)) {}

  Rope copy(Message message, int64_t begin, int64_t end, int nesting) {
    count(message, nesting);
    Rope rope;
    for (int64_t at = begin; at < end;) {
      const Field field = source_.field_at(at, end);
      at = field.end;
      if (const Message child = nested_message(message, field); child != Message::kOther) {
        const bool nests = message == Message::kAttribute && child == Message::kGraph;
        const Rope inner = copy(child, field.payload, field.end, nesting + (nests ? 1 : 0));
        append_header(rope, field.number, inner.size);
        rope.append(inner);
      } else if (message != Message::kTensor || !field.delimited || !replace_(source_, field, rope)) {
        copied_ += field.end - field.begin;
        if (copied_ > kMaxMessageBytes) throw MalformedMessage("holds over 2 GB apart from its raw weights");
        rope.append(source_.view(field.begin, field.end));
      }
    }
    return rope;
  }

 private:
  void count(Message message, int nesting) {
    if (nesting > kMaxNesting) {
      throw MalformedMessage("nests subgraphs deeper than the limit of {}", kMaxNesting);
    }
    if ((message == Message::kNode && ++nodes_ > kMaxNodes) || ++messages_ > 8 * kMaxNodes) {
      throw MalformedMessage("is larger than the limit of {} nodes", format_count(kMaxNodes));
    }
  }

  Source source_;
  Replace replace_;
  int64_t nodes_ = 0, messages_ = 0, copied_ = 0;
};

// Packed floats and doubles are laid out as raw data is.
bool holds_raw_bytes(const Field& field) {
  return field.number == TensorProto::kRawDataFieldNumber ||
         field.number == TensorProto::kFloatDataFieldNumber ||
         field.number == TensorProto::kDoubleDataFieldNumber;
}

std::string reference_to(const Field& field) {
  TensorProto reference;
  const auto add = [&](const char* key, const std::string& value) {
    onnx::StringStringEntryProto& entry = *reference.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  };
  add("location", std::string(kOwnFile));
  add("offset", std::to_string(field.payload));
  add("length", std::to_string(field.end - field.payload));
  reference.set_data_location(TensorProto::EXTERNAL);
  return reference.SerializeAsString();
}

}  // namespace

void Rope::append(std::string_view text) {
  size += std::ssize(text);
  pieces.back().text += text;
}

void Rope::append(std::shared_ptr<const Bytes> weight) {
  size += weight->size();
  pieces.back().weight = std::move(weight);
  pieces.emplace_back();
}

void Rope::append(const Rope& rope) {
  for (const Piece& piece : rope.pieces) {
    append(piece.text);
    if (piece.weight) append(piece.weight);
  }
}

std::string Rope::flattened() const {
  std::string whole;
  for (const auto& [text, weight] : pieces) {
    whole += text;
    if (weight) whole += read_all(*weight);
  }
  return whole;
}

std::string strip_weights(const Bytes& file) {
  Copier copier(file, [](Source& /*source*/, const Field& field, Rope& rope) {
    const bool strips = holds_raw_bytes(field) && field.end - field.payload >= kMinWeightBytes;
    if (strips) rope.append(reference_to(field));
    return strips;
  });
  return std::move(copier.copy(Message::kModel, 0, file.size(), 0).pieces.front().text);
}

Rope splice_weights(std::string skeleton, std::span<const std::shared_ptr<const Bytes>> weights) {
  const auto bytes = bytes_in_memory(std::move(skeleton));
  Copier copier(*bytes, [&](Source& source, const Field& field, Rope& rope) {
    if (field.number != TensorProto::kRawDataFieldNumber) return false;
    const auto& weight = weights[std::stoul(std::string(source.view(field.payload, field.end)))];
    append_header(rope, field.number, weight->size());
    rope.append(weight);
    return true;
  });
  return copier.copy(Message::kModel, 0, bytes->size(), 0);
}

}  // namespace onnxfit
