#include "target/catalog.h"

#include <fmt/ranges.h>

#include <charconv>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "support/encoding.h"
#include "support/error.h"
#include "target/builtin.h"

namespace onnxfit {
namespace {

using Json = nlohmann::json;
using Version = std::pair<int, int>;

constexpr unsigned kFormat = 2;
constexpr int kMaxNesting = 8;
constexpr std::string_view kTensorRt = "tensorrt";

const Json& builtins() {
  static const Json kAll = Json::parse(kBuiltinTargets);
  return kAll;
}

// "tensorrt-10.3.0.26" is 10.3; "tensorrt-10" is 10.0, the strictest of its line.
std::optional<Version> tensorrt_version(std::string_view name) {
  if (name == kTensorRt) return Version{std::numeric_limits<int>::max(), 0};
  if (!name.starts_with(fmt::format("{}-", kTensorRt))) return std::nullopt;
  name.remove_prefix(kTensorRt.size() + 1);
  if (name.find_first_not_of("0123456789.") != std::string_view::npos) return std::nullopt;
  Version version{0, 0};
  const char* end = name.end();
  const auto major = std::from_chars(name.begin(), end, version.first);
  if (major.ec != std::errc()) return std::nullopt;
  if (major.ptr != end && std::from_chars(major.ptr + 1, end, version.second).ec != std::errc()) {
    return std::nullopt;
  }
  return version;
}

const Json* find_builtin(const std::string& name) {
  const std::optional<Version> wanted = tensorrt_version(name);
  if (!wanted) return builtins().contains(name) ? &builtins().at(name) : nullptr;
  const Json* best = nullptr;
  for (const std::string& known : builtin_target_names()) {
    if (const auto version = tensorrt_version(known); version && *version <= *wanted)
      best = &builtins().at(known);
  }
  if (best == nullptr)
    throw InputError("'{}' is older than tensorrt-8.5, the oldest that onnxfit knows", name);
  return best;
}

Json read_file(const std::string& path) {
  constexpr size_t kMaxFileBytes = 16 << 20;
  std::ifstream file(std::filesystem::path(path), std::ios::binary);
  std::error_code ignored;
  if (!file || std::filesystem::is_directory(path, ignored)) {
    throw InputError(
        "'{}' is neither a target nor a readable target file; the targets are portable, ort-cpu, "
        "ort-cpu-arm, ort-cuda, ort-tensorrt, ort-wasm, ort-webgpu, tensorrt and tensorrt-VERSION, as in "
        "tensorrt-10.3",
        path);
  }
  const auto shallow = [&](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxNesting) throw InputError("target file '{}' nests more than {} deep", path, kMaxNesting);
    return true;
  };
  std::string bytes(kMaxFileBytes + 1, '\0');
  bytes.resize(file.read(bytes.data(), std::ssize(bytes)).gcount());
  if (bytes.size() > kMaxFileBytes)
    throw InputError("target file '{}' is over 16 MiB; is it the right file?", path);
  Json document =
      Json::parse(decode_text(bytes), shallow, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  const Json format = document.is_object() ? document.value("format", Json()) : Json();
  if (format != 1 && format != kFormat) {
    throw InputError(R"(target file '{}' needs "format": {}; `onnxfit targets portable` prints an example)",
                     path, kFormat);
  }
  if (!document.contains("extends")) document["extends"] = "portable";
  return document;
}

Json flatten(const Json& document) {
  if (!document.contains("extends")) return document;
  const auto parent = document.at("extends").get<std::string>();
  const Json* base = find_builtin(parent);
  if (base == nullptr) throw InputError(R"("extends" names '{}', which is not a built-in target)", parent);
  Json merged = flatten(*base);
  merged.merge_patch(document);
  merged.erase("extends");
  return merged;
}

// Format 1 described a runtime by two flags.
Json migrated(Json document) {
  // Stored files of either format have this key, which never had an effect.
  if (document.contains("tensorrt") && document["tensorrt"].is_object())
    document["tensorrt"].erase("max_opset");
  if (document.at("format") == kFormat) return document;
  document["format"] = kFormat;
  if (document.contains("on_cpu")) {
    const bool on_cpu = document.at("on_cpu").is_null() ? false : document.at("on_cpu").get<bool>();
    const char* like = on_cpu                                   ? "ort-cpu"
                       : flatten(document).contains("tensorrt") ? "tensorrt-8.5"
                                                                : "ort-cuda";
    document["runtime"] = flatten(builtins().at(like)).at("runtime");
    document["runtime"].erase("fuses_attention");
    document["sequences"] = on_cpu;
  }
  if (document.contains("fuses_attention")) {
    const Json& flag = document.at("fuses_attention");
    const bool fuses = !flag.is_null() && flag.get<bool>();
    document["spares_memory"] = !fuses;
    document["runtime"]["fuses_attention"] = fuses ? Json::array({"float16", "bfloat16"}) : Json::array();
  }
  document.erase("on_cpu");
  document.erase("fuses_attention");
  return document;
}

// Reads the members of one object, and refuses those that nobody asked for: a typo must not lift a limit.
class Members {
 public:
  Members(const Json& object, std::string path) : object_(object), path_(std::move(path)) {
    if (!object.is_object()) throw InputError("'{}' must be an object, not {}", path_, object.dump());
  }

  template <typename T>
  Members& operator()(const std::string& key, T& into) {
    known_.push_back(key);
    if (object_.contains(key)) read(object_.at(key), path_.empty() ? key : path_ + "." + key, into);
    return *this;
  }

  void finish() const {
    for (const auto& member : object_.items()) {
      if (std::ranges::find(known_, member.key()) != known_.end()) continue;
      throw InputError("unknown key '{}'{}; the keys there are {}", member.key(),
                       path_.empty() ? "" : " in " + path_, fmt::join(known_, ", "));
    }
  }

 private:
  static void expect(bool right, const Json& json, const std::string& path, std::string_view wanted) {
    if (!right) throw InputError("'{}' must be {}, not {}", path, wanted, json.dump());
  }

  static void read(const Json& json, const std::string& path, bool& into) {
    expect(json.is_boolean(), json, path, "true or false");
    into = json.get<bool>();
  }
  static void read(const Json& json, const std::string& path, std::string& into) {
    expect(json.is_string(), json, path, "a string");
    into = json.get<std::string>();
  }
  template <std::signed_integral T>
  static void read(const Json& json, const std::string& path, T& into) {
    const auto most = static_cast<uint64_t>(std::numeric_limits<T>::max());
    expect(json.is_number_unsigned() && json.get<uint64_t>() <= most, json, path,
           fmt::format("a whole number from 0 to {}", most));
    into = json.get<T>();
  }
  static void read(const Json& json, const std::string& path, std::array<int64_t, 2>& into) {
    expect(json.is_array() && json.size() == 2, json, path, "a pair of numbers");
    read(json[0], path, into[0]);
    read(json[1], path, into[1]);
  }
  static void read(const Json& json, const std::string& path, DataType& into) {
    for (int number = 1;; ++number) {
      into = static_cast<DataType>(number);
      expect(to_string(into) != to_string(DataType::kUndefined), json, path, "a type such as float16");
      if (json == to_string(into)) return;
    }
  }
  static void read(const Json& json, const std::string& path, FusedAttention::Form& into) {
    expect(json == "MultiHeadAttention" || json == "Attention", json, path,
           "MultiHeadAttention or Attention");
    into = json == "Attention" ? FusedAttention::Form::kStandard : FusedAttention::Form::kMultiHeadAttention;
  }
  // The names are in the order of the enumeration.
  template <typename T>
  static void read_named(const Json& json, const std::string& path, T& into,
                         const std::vector<std::string>& names) {
    const auto found = std::ranges::find_if(names, [&](const std::string& name) { return json == name; });
    expect(found != names.end(), json, path, fmt::format("one of {}", fmt::join(names, ", ")));
    into = static_cast<T>(found - names.begin());
  }
  static void read(const Json& json, const std::string& path, Workspace::Kind& into) {
    read_named(
        json, path, into,
        {"scores", "unmasked_scores", "layout", "blocked", "columns", "temporary", "transposed", "corners"});
  }
  static void read(const Json& json, const std::string& path, RuntimeModel::Arena& into) {
    read_named(json, path, into, {"none", "planned", "touched", "reserved", "heap", "pooled"});
  }
  static void read(const Json& json, const std::string& path, Target::Generated& into) {
    read_named(json, path, into, {"masks", "regions", "products"});
  }
  static void read(const Json& json, const std::string& path, Target::Fused& into) {
    read_named(json, path, into, {"rms_norm", "rotary", "gelu", "bias", "pad", "repeats"});
  }
  template <typename T>
  static void read(const Json& json, const std::string& path, std::vector<T>& into) {
    expect(json.is_array(), json, path, "a list");
    for (const Json& item : json) read(item, path, into.emplace_back());
  }
  template <typename T>
  static void read(const Json& json, const std::string& path, std::map<std::string, T>& into) {
    expect(json.is_object(), json, path, "an object");
    for (const auto& member : json.items())
      read(member.value(), path + "." + member.key(), into[member.key()]);
  }
  // clang-format off
  static void read(const Json& json, const std::string& path, FusedAttention& into) {
    Members(json, path)("form", into.form)("types", into.types)("head_size_multiple", into.head_size_multiple)
        ("max_head_size", into.max_head_size)("max_batch", into.max_batch)("min_length", into.min_length)
        ("unequal_head_sizes", into.unequal_head_sizes)("causal", into.causal)("masks", into.masks)
        ("max_heads", into.max_heads)("widens", into.widens)("faster", into.faster)
        ("masked_length_multiple", into.masked_length_multiple).finish();
    expect(into.head_size_multiple > 0 && into.masked_length_multiple > 0, 0, path + ".*_multiple", "positive");
  }
  static void read(const Json& json, const std::string& path, DeviceGaps& into) {
    Members(json, path)("absent", into.absent)("max_opset", into.max_opset)("types", into.types).finish();
  }
  static void read(const Json& json, const std::string& path, OperatorRule& into) {
    Members(json, path)("max_opset", into.max_opset)("max_inputs", into.max_inputs)
        ("max_outputs", into.max_outputs)("min_rank", into.min_rank)("max_rank", into.max_rank)
        ("refused_types", into.refused_types)("constant_inputs", into.constant_inputs)
        ("input_ranges", into.input_ranges)("attribute_values", into.attribute_values)
        ("refused_attribute_characters", into.refused_attribute_characters).finish();
  }
  static void read(const Json& json, const std::string& path, std::optional<TensorRt>& optional) {
    TensorRt& into = optional.emplace();
    Members(json, path)("local_functions", into.local_functions)
        ("types", into.types)("operators", into.operators)("float16_flag", into.float16_flag)
        ("plugin_flag", into.plugin_flag).finish();
  }
  static void read(const Json& json, const std::string& path, RuntimeModel& into) {
    Members(json, path)("depth_first", into.depth_first)("views", into.views)
        ("reuses_like_shapes", into.reuses_like_shapes)("folds_constants", into.folds_constants)
        ("widens_float16", into.widens_float16)("fuses_elementwise", into.fuses_elementwise)
        ("fuses_attention", into.fuses_attention)
        ("scoreless_attention", into.scoreless_attention)("workspaces", into.workspaces)("arena", into.arena)
        ("memory_pattern", into.memory_pattern)("repacks_weights", into.repacks_weights)
        ("orders_by_data", into.orders_by_data)("base_bytes", into.base_bytes)("node_bytes", into.node_bytes)
        ("subgraph_bytes", into.subgraph_bytes)("size_classes", into.size_classes)
        ("release_delay", into.release_delay)("opens_data_files", into.opens_data_files)
        ("margin_percent", into.margin_percent)("bytes_per_second", into.bytes_per_second)
        ("multiply_adds_per_second", into.multiply_adds_per_second)("nodes_per_second", into.nodes_per_second)
        ("least_tile_bytes", into.least_tile_bytes).finish();
    expect(into.bytes_per_second > 0 && into.multiply_adds_per_second > 0 && into.nodes_per_second > 0, 0,
           path + ".*_per_second", "positive");
    std::ranges::sort(into.size_classes);
  }
  // clang-format on

  const Json& object_;
  std::string path_;
  std::vector<std::string> known_;
};

Target to_target(const Json& document) {
  Target target;
  int format = 0;
  // clang-format off
  Members(document, "")("format", format)("name", target.name)("max_elements", target.max_elements)
      ("max_elements_by_op", target.max_elements_by_op)("limits_inputs", target.limits_inputs)
      ("max_bytes", target.max_bytes)("max_memory", target.max_memory)("max_operands", target.max_operands)
      ("max_rank", target.max_rank)("spares_memory", target.spares_memory)
      ("sequences", target.sequences)
      ("attention", target.attention)("attention_on_request", target.attention_on_request)
      ("channels_last", target.channels_last)("gated_gelu_widths", target.gated_gelu_widths)
      ("loops_from_nodes", target.loops_from_nodes)("max_loop_opset", target.max_loop_opset)
      ("generated", target.generated)("fused", target.fused)("device_gaps", target.device_gaps)
      ("runtime", target.runtime)
      ("max_stretch_bytes", target.max_stretch_bytes)("tensorrt", target.tensorrt).finish();
  // clang-format on
  if (target.max_elements == 0 || target.max_rank == 0) {
    throw InputError("'max_elements' and 'max_rank' must be positive, not {} and {}", target.max_elements,
                     target.max_rank);
  }
  for (const auto& [op, most] : target.max_operands) {
    if (most < 2) throw InputError("'max_operands.{}' must be at least 2, not {}", op, most);
  }
  return target;
}

std::pair<Json, Target> resolve(const std::string& name_or_file) {
  const auto complete = [&](const Json& source) {
    Json document = flatten(source);
    if (!document.contains("name")) document["name"] = name_or_file;
    return std::pair(document, to_target(document));
  };
  if (const Json* builtin = find_builtin(name_or_file)) return complete(*builtin);
  const auto in_file = [&](const std::exception& error) {
    return InputError("target file '{}': {}", name_or_file, error.what());
  };
  Json source;
  try {
    source = read_file(name_or_file);
  } catch (const Json::exception& error) {
    throw in_file(error);
  }
  try {
    return complete(migrated(source));
  } catch (const std::exception& error) {
    throw in_file(error);
  }
}

}  // namespace

Target find_target(const std::string& name_or_file) { return resolve(name_or_file).second; }

std::string target_file_text(const std::string& name_or_file) {
  return resolve(name_or_file).first.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::vector<std::string> builtin_target_names() {
  std::vector<std::string> names;
  for (const auto& member : builtins().items()) names.push_back(member.key());
  std::ranges::stable_sort(names, {}, [](const std::string& name) { return tensorrt_version(name); });
  return names;
}

}  // namespace onnxfit
