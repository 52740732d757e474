// The symbols of one model under one profile, and what inference has learnt or assumed about them.
#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/graph.h"
#include "sym/ranges.h"

namespace onnxfit {

// Where a symbol's value is found at run time.
struct Source {
  enum class Kind {
    kDimension,  // axis `index` of `value`
    kElement,    // element `index` of `value`
  };
  Kind kind = Kind::kDimension;
  Value* value = nullptr;
  int index = 0;
};

// Two sizes that the graph needs to be equal, or else it fails.
struct Tie {
  Expr left, right;
  const Node* node;
  bool by_name = false;  // only their common name says so: the node would also run if one were 1
};

// A size or count that only running the model reveals.
struct DataSize {
  Expr symbol;
  std::string name;       // by which the user can bound it
  bool is_given = false;  // and did
};

class Domain {
 public:
  // A size that the caller chooses.
  Expr add_input_symbol(const std::string& name, Source source, Interval range, int64_t usual);
  // A size or count that only running the model reveals. `most` is empty when nothing bounds it.
  Expr add_runtime_symbol(const std::string& name, Source source, int64_t least, std::optional<Expr> most);

  // The same for an integer that a size is computed from, which may be negative.
  Expr add_count(const std::string& name, Source source, Interval range);
  // Notes that the sizes from the `first` on stay the same throughout a run, if the main graph's `node` has
  // their sources.
  void keep_for_the_run(size_t first, const Node& node);

  // Takes an input symbol out of use, because the graph ties it to `value`.
  void eliminate(Expr symbol, Expr value);

  const std::vector<Expr>& input_symbols() const { return input_symbols_; }
  const Source& source(Expr symbol) const { return sources_.at(symbol); }
  // For the body of a function, which sees nothing of the graph.
  void move_source(Expr symbol, Source source) { sources_.at(symbol) = source; }
  bool depends_only_on_inputs(Expr expr) const;
  // Whether it is the same on every trip of every Loop, and the main graph can compute it.
  bool holds_for_the_run(Expr expr) const;
  const std::vector<DataSize>& data_sizes() const { return data_sizes_; }
  // The data sizes of which assumptions may be made, as of the inputs': counts, and those that the user
  // bounds.
  const std::unordered_set<Expr>& guarded_sizes() const { return guarded_; }

  const Ranges& ranges() const { return ranges_; }
  const Point& at_min() const { return min_; }
  const Point& at_opt() const { return opt_; }
  const Point& at_max() const { return max_; }

  // Whether a <= b over the profile. If that does not hold everywhere, it becomes an assumption.
  bool assume_at_most(Expr a, Expr b);
  bool assume_equal(Expr a, Expr b);
  // Records, without proof, something that must be checked at run time.
  void assume_not_negative(Expr expr);
  // The minimum and maximum, resolved where the profile decides them.
  Expr smaller(Expr a, Expr b);
  Expr larger(Expr a, Expr b);
  // Each is >= 0 over the profile. A rewritten model checks them, so that outside it it fails loudly.
  const std::vector<Expr>& assumptions() const { return assumptions_; }

  // Takes over the assumptions that earlier rewrites of the model made.
  void inherit(const Domain& earlier);

  // Records that `node` fails unless a == b, and returns the simpler of the two.
  // Throws InputError if they differ at min, opt or max.
  Expr tie(Expr a, Expr b, const Node& node);
  Expr tie_by_name(Expr a, Expr b, const Node& node);
  const std::vector<Tie>& ties() const { return ties_; }
  // Whether two input symbols stand for dimensions of one name and range in different inputs.
  bool declared_equal(Expr a, Expr b) const;

  // Whether that dimension of an input was found equal to others by its name alone, and may be 1.
  bool may_be_broadcast(const Value* input, int axis) const {
    return loose_dimensions.contains({input, axis});
  }
  std::set<std::pair<const Value*, int>> loose_dimensions;

  // The user's, by the name of a data size or of its tensor. A `low` of -kUnbounded was left open.
  std::map<std::string, Interval> bounds;
  // The integer tensors that rules would have taken sizes from, had their contents been known.
  std::unordered_set<const Value*> wanted;
  // The tensors whose elements are counts. Nothing but their producers can compute them.
  std::unordered_set<const Value*> counts;

  // Counts the branches and loop bodies that inference is in. What they need may never be asked for.
  int conditional_depth = 0;
  // While false, only what holds under every profile is concluded, and nothing is recorded.
  bool may_assume = true;

 private:
  Expr add_symbol(const std::string& name, Source source, Interval range);
  Expr add_data_size(const std::string& name, Source source, Interval range, int64_t usual);
  bool has_only(Expr expr, const std::unordered_set<Expr>& allowed) const;

  Ranges ranges_;
  Point min_, opt_, max_;
  std::unordered_map<Expr, Source> sources_;
  std::unordered_map<std::string, int> name_counts_;
  std::vector<Expr> input_symbols_;
  std::unordered_set<Expr> runtime_symbols_, for_the_run_, guarded_;
  std::vector<DataSize> data_sizes_;
  std::vector<Expr> assumptions_;
  std::unordered_set<Expr> assumed_;
  std::vector<Tie> ties_;
};

}  // namespace onnxfit
