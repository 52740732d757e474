// One run of a program: its sizes, its tensors, and the range of each integer that it computes.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "attention/problem.h"
#include "program/program.h"

namespace onnxfit::kernels {

using program::Id;
using program::Op;

// A program that has been checked.
struct Code : program::Program {
  explicit Code(program::Program parsed) : Program(std::move(parsed)), traits(program::traits_of(*this)) {}

  float real(Id id) const;  // of a constant
  unsigned depends(Id id) const { return id == program::kNone ? 0 : traits[id].depends; }

  std::vector<program::Trait> traits;
};

struct Range {
  int64_t low = INT64_MIN, high = INT64_MAX;

  bool is_within(int64_t bound) const { return low > -bound && high < bound; }
};

class Call {
 public:
  // Throws std::invalid_argument if the sizes are too few, or give a shape that is negative or absurd.
  Call(const Code& code, std::span<const int64_t> sizes);

  int64_t size(Id id) const { return ranges_[id].low; }
  // A kernel evaluates a mask up to the end of its last tile of keys.
  void find_ranges(int64_t key_tile = 1);
  // Of an integer, wherever a kernel may evaluate it.
  const Range& range(Id id) const { return ranges_[id]; }
  std::vector<int64_t> shape_of(size_t result) const;
  int64_t elements_of(size_t result) const;

  // Each throws std::invalid_argument if the program would then reach outside a tensor.
  void add_operand(const void* data, int type, int64_t elements);
  Problem attention() const;

  const Code& code;
  std::vector<const void*> operands;
  std::vector<void*> results;

 private:
  Range range_of(const program::Step& step, int64_t key_tile) const;
  void check_sizes() const;

  std::vector<Range> ranges_;
};

// Runs task(0) to task(count - 1), in any order and on any threads.
using ParallelFor = std::function<void(int64_t count, const std::function<void(int64_t)>& task)>;

}  // namespace onnxfit::kernels
