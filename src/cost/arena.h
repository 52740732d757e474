// ONNX Runtime's arena. It grows by regions that it never returns, and gives each request the smallest free
// chunk that holds it.
//
// On a device, a chunk that was taken on the stream belongs to that until the run ends. It joins no other
// free chunk, and a request without a stream cannot have it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <vector>

namespace onnxfit {

class Arena {
 public:
  using Address = std::pair<int64_t, int64_t>;  // a region's place, and an offset in it

  // Of two chunks of one size, the lower is taken. A host maps each new region below the others.
  explicit Arena(bool grows_down = false) : direction_(grows_down ? -1 : 1) {}

  Address take(int64_t bytes, bool on_stream = false);
  void free(Address address);
  void end_run();
  // Takes all that is free but the tail, without touching it.
  void fill_holes();

  int64_t reserved_bytes() const;
  // What is free at the end of the last region.
  int64_t tail_bytes() const;
  // Up to the last byte ever used in each region, with the table that the arena keeps for it.
  int64_t touched_bytes() const;

 private:
  struct Chunk {
    int64_t bytes;
    bool is_free;
    bool on_stream = false;
  };
  struct Region {
    int64_t bytes, touched = 0;
  };
  using Hole = std::pair<int64_t, Address>;

  void grow(int64_t bytes);
  std::set<Hole>& holes(bool on_stream) { return holes_.at(on_stream ? 1 : 0); }

  int64_t direction_;
  std::vector<Region> regions_;
  std::map<Address, Chunk> chunks_;
  std::array<std::set<Hole>, 2> holes_;
  int64_t next_region_ = int64_t{1} << 20;
};

}  // namespace onnxfit
