#include "cost/arena.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "support/arithmetic.h"

namespace onnxfit {
namespace {

// The defaults of ONNX Runtime's BFCArena.
constexpr int64_t kAlignment = 256;
constexpr int64_t kMaxUnusedBytes = int64_t{128} << 20;
constexpr int64_t kMaxDoubledRegion = int64_t{1} << 30;
constexpr int64_t kTableBytesPerChunk = 8;

}  // namespace

void Arena::grow(int64_t bytes) {
  const bool is_too_small = bytes > next_region_;
  while (bytes > next_region_) next_region_ *= 2;
  const Address start(direction_ * std::ssize(regions_), 0);
  regions_.push_back({next_region_});
  chunks_[start] = {next_region_, true};
  holes(false).emplace(next_region_, start);
  if (!is_too_small) next_region_ = std::min(2 * next_region_, kMaxDoubledRegion);
}

Arena::Address Arena::take(int64_t bytes, bool on_stream) {
  bytes = ceil_div(bytes, kAlignment) * kAlignment;
  const auto smallest = [&](bool streams) {
    const auto found = holes(streams).lower_bound({bytes, {-kUnbounded, 0}});
    return found == holes(streams).end() ? std::nullopt : std::optional(*found);
  };
  std::optional<Hole> hole = smallest(false);
  if (const auto other = on_stream ? smallest(true) : std::nullopt; other && (!hole || *other < *hole))
    hole = other;
  if (!hole) {
    grow(bytes);
    hole = smallest(false);
  }
  const auto [size, address] = hole.value();
  const bool splits = size >= 2 * bytes || size - bytes >= kMaxUnusedBytes;
  const bool was_on_stream =
      std::exchange(chunks_[address], {splits ? bytes : size, false, on_stream}).on_stream;
  holes(was_on_stream).erase(*hole);
  const Address end(address.first, address.second + bytes);
  if (splits) {
    chunks_[end] = {size - bytes, true, was_on_stream};
    holes(was_on_stream).emplace(size - bytes, end);
  }
  int64_t& touched = regions_[direction_ * address.first].touched;
  touched = std::max(touched, end.second);
  return address;
}

void Arena::free(Address address) {
  auto chunk = chunks_.find(address);
  const bool on_stream = chunk->second.on_stream;
  const auto joins = [&](auto other) {
    return other != chunks_.end() && other->first.first == address.first && other->second.is_free &&
           other->second.on_stream == on_stream;
  };
  if (const auto next = std::next(chunk); joins(next)) {
    holes(on_stream).erase({next->second.bytes, next->first});
    chunk->second.bytes += next->second.bytes;
    chunks_.erase(next);
  }
  if (chunk != chunks_.begin() && joins(std::prev(chunk))) {
    const auto before = std::prev(chunk);
    holes(on_stream).erase({before->second.bytes, before->first});
    before->second.bytes += chunk->second.bytes;
    chunks_.erase(chunk);
    chunk = before;
  }
  chunk->second.is_free = true;
  holes(on_stream).emplace(chunk->second.bytes, chunk->first);
}

void Arena::end_run() {
  for (const auto& [bytes, address] : std::exchange(holes(true), {})) {
    chunks_.at(address) = {bytes, false};
    free(address);
  }
}

void Arena::fill_holes() {
  std::erase_if(holes(false), [&](const auto& hole) {
    if (hole.second == chunks_.rbegin()->first) return false;
    chunks_.at(hole.second).is_free = false;
    return true;
  });
}

int64_t Arena::tail_bytes() const {
  return !chunks_.empty() && chunks_.rbegin()->second.is_free ? chunks_.rbegin()->second.bytes : 0;
}

int64_t Arena::reserved_bytes() const {
  int64_t total = 0;
  for (const Region& region : regions_) total = saturating_add(total, region.bytes);
  return total;
}

int64_t Arena::touched_bytes() const {
  int64_t total = reserved_bytes() / kAlignment * kTableBytesPerChunk;
  for (const Region& region : regions_) total = saturating_add(total, region.touched);
  return total;
}

}  // namespace onnxfit
