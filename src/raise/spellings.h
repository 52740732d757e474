// How the model spelled each of its forms. One that no pass has a use for is given back as it was, so that
// raising alone changes neither the arithmetic nor what a runtime would fuse.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace onnxfit {

class Spellings {
 public:
  // `last` was the last node of the spelling, and its results have just been defined anew.
  void add(const Node* form, Node* last, bool is_one_operator);
  // Remembers what belongs to the graph, before unused nodes and weights are dropped from it.
  void note_homes(const Graph& graph);
  size_t size() const { return entries_.size(); }

  // The one operator that the form stands for, or null.
  const Node* operator_of(const Node* form) const;
  // For each form of the model, the nodes that are gone because of it.
  std::unordered_map<const Node*, std::vector<const Node*>> replaced(const Model& model) const;

  // Gives back the forms that are still there, except those whose one operator is `unwanted`.
  void restore(Model& model, const std::function<bool(const Node& form, const Node& spelling)>& unwanted);

 private:
  struct Entry {
    const Node* form;
    Node* last;
    std::vector<const Node*> producers;  // of its results, when the form was made
  };

  void revive(Graph& graph) const;

  std::vector<Entry> entries_;
  std::unordered_map<const Node*, const Node*> operators_;
  std::unordered_map<const void*, const Graph*> homes_;  // of nodes and weights
};

}  // namespace onnxfit
