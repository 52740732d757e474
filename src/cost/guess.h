// A runtime's optimiser fuses some nodes and not others, and those that it makes run in another order. One
// buffer more or less can move all later ones in an arena. So the account replays several guesses, and the
// worst counts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

namespace onnxfit {

class Guess {
 public:
  static constexpr int kCount = 6;
  // There a small difference can call for a whole region more.
  static constexpr int kCountOnDevice = 16;

  // The first is the graph as it is written.
  explicit Guess(int number = 0) : number_(number) {}

  // Whether the node at this position works in the buffer of an operand that it is the last to read.
  bool fuses(size_t position) const { return number_ == 1 || (number_ > 2 && coin(2 * position)); }
  // Whether its operands are computed from the first to the last.
  bool reverses(size_t position) const { return number_ == 2 || (number_ > 2 && coin(2 * position + 1)); }
  // Whether a buffer that no rule knows of is there throughout.
  bool is_doubtful() const { return number_ % 2 == 1; }

  // A GPU's library chooses its workspace, from three to five quarters of what its rule says.
  int64_t workspace_bytes(int64_t by_rule) const {
    return number_ < 2 ? by_rule : by_rule / 16 * static_cast<int64_t>(12 + (mixed(by_rule) >> 32U) % 9);
  }

  // The same on every machine, unlike std::shuffle.
  void shuffle(std::span<int64_t> sizes) const {
    for (size_t i = sizes.size(); i > 1; --i) std::swap(sizes[i - 1], sizes[(mixed(i) >> 32U) % i]);
  }

 private:
  uint64_t mixed(uint64_t key) const {
    key = (key + (static_cast<uint64_t>(number_) << 32U)) * 0x9e3779b97f4a7c15U;
    return (key ^ (key >> 29U)) * 0xbf58476d1ce4e5b9U;
  }
  bool coin(uint64_t key) const { return mixed(key) >> 63U != 0; }

  int number_;
};

}  // namespace onnxfit
