#include "io/normalize.h"

#include <onnx/defs/schema.h>
#include <onnx/inliner/inliner.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "io/limits.h"
#include "io/nodes.h"
#include "io/upgrade.h"
#include "support/arithmetic.h"
#include "support/units.h"

namespace onnxfit {
namespace {

using Functions = google::protobuf::RepeatedPtrField<onnx::FunctionProto>;
using Imports = google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>;

constexpr int64_t kMaxOpset = 1 << 20;

int version_of(const Imports& imports, const std::string& domain) {
  const auto found = std::ranges::find(imports, domain, &onnx::OperatorSetIdProto::domain);
  return found == imports.end() ? 0 : static_cast<int>(found->version());
}

// The standard domain has two names.
void shorten_domains(Imports& imports, NodeProtos& nodes) {
  for (onnx::OperatorSetIdProto& import : imports) {
    if (import.domain() == "ai.onnx") import.clear_domain();
    if (import.version() < 0 || import.version() > kMaxOpset) {
      throw InputError("there is no opset {} of the domain '{}'", import.version(), import.domain());
    }
  }
  for_each_node(nodes, [](onnx::NodeProto& node) {
    if (node.domain() == "ai.onnx") node.clear_domain();
  });
}

class Callees {
 public:
  explicit Callees(const Functions& functions) {
    for (const auto& function : functions) {
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
    }
  }

  const onnx::FunctionProto* of(const onnx::NodeProto& node) const {
    const auto found = functions_.find({node.domain(), node.op_type(), node.overload()});
    return found == functions_.end() ? nullptr : found->second;
  }

 private:
  std::map<std::array<std::string_view, 3>, const onnx::FunctionProto*> functions_;
};

// Measures what inlining would make, since ONNX's inliner follows calls without any limit.
class Expansion {
 public:
  explicit Expansion(const Functions& functions) : callees_(functions) {}

  void add(const NodeProtos& nodes, int nesting) {
    for (const onnx::NodeProto& node : nodes) {
      if (nesting > kMaxNesting) {
        throw InputError("local functions call themselves, or nest deeper than the limit of {}, at '{}'",
                         kMaxNesting, node.op_type());
      }
      if (++nodes_ > kMaxNodes) {
        throw InputError("with its local functions inlined, the model passes the limit of {} nodes",
                         format_count(kMaxNodes));
      }
      if (const auto* callee = callees_.of(node)) add_call(node, *callee, nesting);
      for (const auto& attribute : node.attribute()) add(attribute.g().node(), nesting + 1);
    }
  }

 private:
  void add_call(const onnx::NodeProto& call, const onnx::FunctionProto& function, int nesting) {
    const auto is_graph = [](const auto& attribute) {
      return attribute.has_g() || !attribute.graphs().empty();
    };
    if (std::ranges::any_of(call.attribute(), is_graph) ||
        std::ranges::any_of(function.attribute_proto(), is_graph)) {
      throw InputError("the local function '{}' takes a graph as an attribute, which is not supported",
                       function.name());
    }
    bytes_ += static_cast<int64_t>(function.ByteSizeLong());
    if (bytes_ > kMaxMessageBytes)
      throw InputError("with its local functions inlined, the graph passes 2 GiB");
    add(function.node(), nesting + 1);
  }

  Callees callees_;
  int64_t nodes_ = 0, bytes_ = 0;
};

// A function may import other versions than its model, so long as its operators mean the same in both.
void adopt_imports(onnx::ModelProto& model, onnx::FunctionProto& function) {
  for (onnx::OperatorSetIdProto& import : *function.mutable_opset_import()) {
    if (version_of(model.opset_import(), import.domain()) == 0) *model.add_opset_import() = import;
    const int theirs = static_cast<int>(import.version());
    const int ours = version_of(model.opset_import(), import.domain());
    if (theirs == ours) continue;
    for_each_node(*function.mutable_node(), [&](const onnx::NodeProto& node) {
      const auto schema = [&](int opset) {
        return onnx::OpSchemaRegistry::Schema(node.op_type(), opset, node.domain());
      };
      if (node.domain() == import.domain() && schema(theirs) != schema(ours)) {
        throw InputError(
            "the local function '{}' uses {} of opset {}, but the model has opset {}; export both "
            "at one opset",
            function.name(), node.op_type(), theirs, ours);
      }
    });
    import.set_version(ours);
  }
}

// ONNX's inliner ignores the default values of attributes. So it is given one level of calls at a time, under
// other names, with the defaults spelled out. Returns whether there was any call.
bool inline_outermost_calls(onnx::ModelProto& model, const Functions& functions) {
  static constexpr std::string_view kMark = " (outermost)";
  const Callees callees(functions);
  std::set<const onnx::FunctionProto*> called;
  for_each_node(*model.mutable_graph()->mutable_node(), [&](onnx::NodeProto& node) {
    const onnx::FunctionProto* callee = callees.of(node);
    if (callee == nullptr) return;
    for (const onnx::AttributeProto& fallback : callee->attribute_proto()) {
      if (std::ranges::count(node.attribute(), fallback.name(), &onnx::AttributeProto::name) == 0) {
        *node.add_attribute() = fallback;
      }
    }
    node.mutable_op_type()->append(kMark);
    if (called.insert(callee).second) (*model.add_functions() = *callee).mutable_name()->append(kMark);
  });
  if (called.empty()) return false;
  onnx::inliner::InlineLocalFunctions(model);
  if (!model.functions().empty()) throw InputError("cannot inline '{}'", model.functions(0).name());
  return true;
}

void inline_functions(onnx::ModelProto& model) {
  Functions functions;
  functions.Swap(model.mutable_functions());
  std::set<std::string> spent_domains;
  for (onnx::FunctionProto& function : functions) {
    shorten_domains(*function.mutable_opset_import(), *function.mutable_node());
    adopt_imports(model, function);
    function.clear_value_info();  // it describes one call, and may not hold for the others
    spent_domains.insert(function.domain());
  }
  Expansion(functions).add(model.graph().node(), 0);
  for (int level = 0; level <= kMaxNesting && inline_outermost_calls(model, functions);) ++level;

  spent_domains.erase("");
  spent_domains.erase("ai.onnxfit");  // tells whoever runs the file to load our kernels
  for_each_node(*model.mutable_graph()->mutable_node(),
                [&](const onnx::NodeProto& node) { spent_domains.erase(node.domain()); });
  Imports& imports = *model.mutable_opset_import();
  const auto is_spent = [&](const auto& import) { return spent_domains.contains(import.domain()); };
  imports.erase(std::remove_if(imports.begin(), imports.end(), is_spent), imports.end());
}

// Returns what is wrong, if anything. More lenient than ONNX's checker, as runtimes are.
std::string fault_in(const onnx::NodeProto& node, const onnx::OpSchema& schema) {
  if (node.input_size() < schema.min_input() || node.input_size() > schema.max_input()) {
    return fmt::format("cannot have {} inputs", node.input_size());
  }
  if (node.output_size() < schema.min_output() || node.output_size() > schema.max_output()) {
    return fmt::format("cannot have {} outputs", node.output_size());
  }
  for (size_t i = 0; i < static_cast<size_t>(node.input_size()); ++i) {
    const auto& formal = schema.inputs()[std::min(i, schema.inputs().size() - 1)];
    if (node.input(static_cast<int>(i)).empty() && formal.GetOption() != onnx::OpSchema::Optional) {
      return fmt::format("lacks its input '{}'", formal.GetName());
    }
  }
  if (node.output_size() > 0 && node.output(0).empty() &&
      schema.outputs().front().GetOption() == onnx::OpSchema::Single) {
    return "lacks its output";
  }
  for (const auto& [name, formal] : schema.attributes()) {
    const auto given = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
    if (given == node.attribute().end() ? formal.required : given->type() != formal.type) {
      return fmt::format("needs the attribute '{}' to be given as {}", name,
                         onnx::AttributeProto::AttributeType_Name(formal.type));
    }
  }
  return {};
}

void check_nodes(onnx::ModelProto& model) {
  const int opset = version_of(model.opset_import(), "");
  for_each_node(*model.mutable_graph()->mutable_node(), [&](const onnx::NodeProto& node) {
    if (!node.domain().empty()) return;
    if (opset == 0) throw InputError("the model names no opset; it may be truncated");
    const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset);
    if (const std::string fault = schema != nullptr ? fault_in(node, *schema) : ""; !fault.empty()) {
      const std::string& name = node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
      throw InputError("{} '{}' {} at opset {}", node.op_type(), name, fault, opset);
    }
  });
}

// Before IR version 4 every weight had to be listed as an input, and could not be overridden.
void unlist_weights(onnx::GraphProto& graph) {
  std::set<std::string_view> weights;
  for (const auto& weight : graph.initializer()) weights.insert(weight.name());
  auto& inputs = *graph.mutable_input();
  const auto is_weight = [&](const auto& input) { return weights.contains(input.name()); };
  inputs.erase(std::remove_if(inputs.begin(), inputs.end(), is_weight), inputs.end());
}

void in_onnx(std::string_view job, const std::function<void()>& call) {
  try {
    call();
  } catch (const InputError&) {
    throw;
  } catch (const std::runtime_error& error) {
    throw InputError("cannot {}: {}", job, error.what());
  } catch (const std::logic_error& error) {
    throw InputError("cannot {}: {}", job, error.what());
  }
}

}  // namespace

void normalize(onnx::ModelProto& model, int least_opset) {
  shorten_domains(*model.mutable_opset_import(), *model.mutable_graph()->mutable_node());
  if (!model.functions().empty()) in_onnx("inline the local functions", [&] { inline_functions(model); });
  if (model.ir_version() < 4) {
    unlist_weights(*model.mutable_graph());
    model.set_ir_version(4);
  }
  check_nodes(model);
  if (const int opset = version_of(model.opset_import(), ""); opset > 0 && opset < least_opset) {
    in_onnx(fmt::format("upgrade the model from opset {} to {}", opset, least_opset),
            [&] { upgrade(model, opset, least_opset); });
    check_nodes(model);
  }
}

}  // namespace onnxfit
