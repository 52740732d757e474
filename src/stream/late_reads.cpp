#include "stream/late_reads.h"

#include <algorithm>

#include "ops/operator.h"
#include "program/streamed.h"

namespace onnxfit {
namespace {

// A weight stays on a device for its next reader, or for all trips of a Loop, while at most this much
// arrives. So tiles do not each send it again.
constexpr int64_t kReuseBytes = 512 << 20;

// Without the library, the weight is an ordinary one.
void add_fallback(Model& model) {
  Graph& body = *model.new_graph("fallback");
  body.inputs = {model.new_value("streamed/weight"), model.new_value("streamed/awaited")};
  body.outputs = {model.new_value("streamed/result")};
  body.nodes = {model.new_node({.op = "Identity", .inputs = {body.inputs[0]}, .outputs = body.outputs})};
  model.functions.push_back({kOnnxfitDomain, program::kStreamedName, {program::kRingBytes}, &body});
  model.opsets.try_emplace(kOnnxfitDomain, 1);
}

class LateReads {
 public:
  LateReads(const Model& model, const Residency& residency, const Delivery& delivery)
      : constants_(model), delivery_(delivery) {
    for (const StreamableWeight& one : residency.streamed) bytes_.emplace(one.weight, one.bytes);
  }

  void emit(Builder& build) {
    arrivals_.clear();
    for (Node* node : build.original()) {
      if (!constants_.computes(*node)) serve(*node, build);
      build.keep(node);
      places_.emplace(node, places_.size() + 1);
    }
  }

 private:
  bool is_on_device() const { return delivery_.ring_bytes > 0; }

  int64_t streamed_bytes(const Value* value) const {
    int64_t total = 0;
    for (const Value* weight : constants_.origins(value))
      total += bytes_.contains(weight) ? bytes_.at(weight) : 0;
    return total;
  }

  // A runtime may run a node as soon as its operands are there. Sizes would have to be sent to the device.
  Value* last_tensor_of(const Node& node) const {
    Values read = values_read(node);
    std::erase_if(read, [&](const Value* value) {
      return constants_.contains(value) || !value->fact.shape || value->fact.pieces;
    });
    const auto lateness = [&](const Value* value) {
      return std::pair(!value->fact.contents,
                       places_.contains(value->producer) ? places_.at(value->producer) : 0);
    };
    return read.empty() ? nullptr : std::ranges::max(read, {}, lateness);
  }

  // The streamed values that are brought in before the node, each once.
  Values needs_of(const Node& node) const {
    const auto streamed_among = [&](const Values& values) {
      Values found;
      for (Value* value : values) {
        if (streamed_bytes(value) > 0 && std::ranges::count(found, value) == 0) found.push_back(value);
      }
      return found;
    };
    const bool repeats = node.subgraphs().size() == 1;
    if (!repeats || !is_on_device() || last_tensor_of(node) == nullptr) return streamed_among(node.inputs);
    const Values all = streamed_among(values_read(node));
    int64_t bytes = 0;
    for (const Value* value : all) bytes += streamed_bytes(value);
    return bytes <= kReuseBytes ? all : streamed_among(node.inputs);
  }

  void serve(Node& node, Builder& build) {
    const Values needs = needs_of(node);
    if (needs.empty()) return;
    Value* awaited =
        is_on_device() ? last_tensor_of(node) : build.zero_after({awaited_operand(node, constants_)});
    std::unordered_map<const Value*, Value*> late;
    for (Value* value : needs) late[value] = after(value, awaited, build);
    if (is_on_device()) return redirect_reads(node, late);
    for (Value*& input : node.inputs) input = late.contains(input) ? late.at(input) : input;
  }

  // As deep as Constants::is_near allows.
  Value* after(Value* value, Value* awaited, Builder& build) {
    if (streamed_bytes(value) == 0) return value;
    if (!value->initializer) {
      Values operands = value->producer->inputs;
      for (Value*& operand : operands) operand = after(operand, awaited, build);
      return build.clone(*value->producer, operands, {value->shape()}).front();
    }
    build.set_prefix(value->name + "/streamed");
    if (is_on_device()) return on_device(value, awaited, build);
    Value* view = build.after(value, awaited);
    // ONNX Runtime would run a lone float16 node in float32, and widen its weight as it loads.
    if (value->type() == DataType::kFloat16) view = build.after(view, awaited);
    return delivery_.uses_kernels ? copied(view, awaited, build) : view;
  }

  Value* on_device(Value* weight, Value* awaited, Builder& build) {
    Arrival& arrival = arrivals_[weight];
    if (arrival.copy == nullptr || sent_bytes_ - arrival.sent_before > kReuseBytes) {
      arrival = {copied(weight, awaited, build), sent_bytes_};
      sent_bytes_ += bytes_.at(weight);
    }
    return arrival.copy;
  }

  Value* copied(Value* weight, Value* awaited, Builder& build) const {
    return build.multiple(program::kStreamedName, {weight, awaited},
                          {{program::kRingBytes, delivery_.ring_bytes}}, 1, kOnnxfitDomain)[0];
  }

  struct Arrival {
    Value* copy = nullptr;
    int64_t sent_before = 0;
  };

  Constants constants_;
  Delivery delivery_;
  std::unordered_map<const Value*, int64_t> bytes_;  // of each streamed weight
  std::unordered_map<const Node*, size_t> places_;
  std::unordered_map<const Value*, Arrival> arrivals_;  // in the present graph
  int64_t sent_bytes_ = 0;
};

}  // namespace

void read_late(Model& model, Domain& domain, const Residency& residency, const Delivery& delivery) {
  if (residency.streamed.empty()) return;
  if (delivery.uses_kernels) add_fallback(model);
  LateReads reads(model, residency, delivery);
  const bool before = std::exchange(domain.may_assume, false);
  for (Graph* graph : all_graphs(model.graph())) {
    Builder build(model, domain, *graph);
    reads.emit(build);
  }
  domain.may_assume = before;
  remove_unused(model.graph());
}

}  // namespace onnxfit
