// Turns a choice of what to store in a region into passes, and says what they cost.
#pragma once

#include <span>
#include <vector>

#include "tile/plan.h"
#include "tile/trace.h"

namespace onnxfit {

// Bytes that are alive from one step to another, both included.
struct Holding {
  int first, last;
  double bytes;
  bool is_tiles = false;
};

struct Schedule {
  RegionPlan region;
  std::vector<Holding> holdings;  // beyond the lifetimes of the values outside the region
  double excess = 0;              // zero if it keeps the limits
  double largest = 0;             // see Plan
  double stored_bytes = 0;
  bool stores_oversize = false;
};

// The nodes that a schedule of this region speaks for, in order.
std::vector<int> with_readers(const std::vector<int>& nodes, const Survey& survey);

class Scheduler {
 public:
  // `live` has the bytes alive at each step, less those of the region that is scheduled.
  Scheduler(Survey& survey, Plan& plan, const TileGoals& goals, const std::vector<double>& live)
      : survey_(survey), plan_(plan), goals_(goals), live_(live), tracer_(survey, plan, goals.exact_only) {}

  // Changes the plan to store whatever turns out not to be computable in tiles.
  Schedule schedule(const std::vector<int>& nodes);
  // Results over the element limit go into slabs in any case. False if slabs are wanted but no axis suits.
  bool store(int position, bool in_slabs);
  void set_storage(int position, Storage storage);
  int64_t effort() const { return tracer_.effort() + effort_; }

  // The size that tiles keep where that costs little.
  double piece_bytes = 0;
  // Prefers tiles that are too large, for a second cut to mend, to storing anything.
  bool stores_least = false;

 private:
  struct Group {
    std::vector<Sink> sinks;
    Traced traced;
  };
  std::optional<std::vector<Group>> choose_modes(const std::vector<int>& involved);
  std::optional<Group> best_mode(int position, bool for_statistics,
                                 const std::unordered_set<int>& normalizers);
  std::vector<Group> merge(std::vector<Group> groups);
  std::optional<Group> merged(const Group& into, const Group& next);
  void account(Schedule& schedule, const std::vector<int>& involved);

  bool is_sink(int position) const;
  bool remove_obstacle(const Obstacle& obstacle);
  double overflow(const Value* value);
  std::optional<Slabs> slabs_for(const Value* value);

  Survey& survey_;
  Plan& plan_;
  const TileGoals& goals_;
  const std::vector<double>& live_;
  Tracer tracer_;
  int64_t effort_ = 0;
};

}  // namespace onnxfit
