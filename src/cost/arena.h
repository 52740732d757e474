// ONNX Runtime's arena. It grows by regions that it never returns, and gives each request the smallest free
// chunk that holds it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <vector>

namespace onnxfit {

class Arena {
 public:
  using Address = std::pair<size_t, int64_t>;  // a region, and an offset in it

  Address take(int64_t bytes);
  void free(Address address);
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
  };
  struct Region {
    int64_t bytes, touched = 0;
  };
  void grow(int64_t bytes);

  std::vector<Region> regions_;
  std::map<Address, Chunk> chunks_;
  std::set<std::pair<int64_t, Address>> free_;
  int64_t next_region_ = int64_t{1} << 20;
};

}  // namespace onnxfit
