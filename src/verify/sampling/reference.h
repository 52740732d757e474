// Computes chosen elements of a region of the original model, however large the tensors inside it are.
#pragma once

#include "runtime/session.h"
#include "sym/ranges.h"
#include "verify/regions.h"
#include "verify/sampling/step.h"

namespace onnxfit {

class Reference : private StepContext {
 public:
  struct Setting {
    const Model& model;  // with its facts
    const Point& point;
    const std::unordered_map<const Node*, size_t>& order;
    Runtime runtime;
    int64_t max_elements;  // of any one piece
    Progress progress;
  };

  // `known` holds the model's inputs and the region's.
  Reference(const Setting& setting, const Region& region, Arrays known);

  // The result's elements, in float32 if they are 16-bit floats. Throws CannotSample, also on
  // passing `effort` times the work of the whole region.
  Array sample(const Picks& selection, int64_t effort);

 private:
  struct Demand {
    const Value* value;
    Picks selection;
    Picks reduced = {};
  };
  struct Planned {
    Demand demand;
    SampleStep step;
  };
  struct Piece {
    Picks selection;
    Array array;
  };
  using Pieces = std::unordered_map<const Value*, Piece>;

  Dims dims(const Value* value) override;
  Array small_value(const Value* value) override;
  const std::vector<Moments>& moments(const Value* value, int64_t length) override;
  Array run(const Value* result, const std::vector<Array>& inputs) override;

  bool is_given(const Value* value) const;
  Array fetch(const Value* value, const Picks& selection);
  Array compute(const Demand& demand);
  SampleStep step_for(const Demand& demand);
  int64_t footprint(const Demand& demand, const SampleStep& step) const;
  bool plan(const Demand& demand, const Pieces& ready, std::vector<Planned>& steps);
  Array execute(const std::vector<Planned>& steps, Pieces pieces);
  std::optional<size_t> best_cut(const Planned& planned);
  Array in_halves(const Planned& planned, size_t cut);

  const Setting& setting_;
  const Value* result_;
  Arrays known_;
  int64_t region_elements_ = 0;
  int64_t work_left_ = 0;
  std::unordered_map<const Node*, Session> sessions_;
  std::map<std::pair<const Value*, int64_t>, std::vector<Moments>> moments_;
};

}  // namespace onnxfit
