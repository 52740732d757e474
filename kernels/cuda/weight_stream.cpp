#include "cuda/weight_stream.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "cuda/launch.h"
#include "stream/mapped_copy.h"

namespace onnxfit::kernels::cuda {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kLeastRingBytes = 1 << 20;
constexpr int64_t kMostPieceBytes = 16 << 20;
constexpr int64_t kLeastPieces = 4;

template <class T>
using Owned = std::unique_ptr<T, cudaError_t (*)(T*)>;

Owned<CUevent_st> new_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
  return {event, cudaEventDestroy};
}

// One object for each key, for as long as anything holds it.
template <class T, class Key, class Make>
std::shared_ptr<T> shared_by(const Key& key, const Make& make) {
  static std::mutex mutex;
  static std::map<Key, std::weak_ptr<T>> all;
  const std::scoped_lock lock(mutex);
  std::erase_if(all, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<T> found = all[key].lock();
  if (!found) all[key] = found = make();
  return found;
}

std::shared_ptr<void> locked_copy(std::span<const std::byte> weight, const ParallelFor& parallel_for) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, weight.size(), cudaHostAllocPortable),
        "lock the host's memory for a streamed weight; it needs as much as all of them take");
  std::shared_ptr<void> copy(memory, cudaFreeHost);
  copy_and_unmap(weight, static_cast<std::byte*>(memory), parallel_for);
  return copy;
}

}  // namespace

struct StreamedWeight::Reading {
  std::span<const std::byte> source;
  std::shared_ptr<void> locked;
  std::weak_ptr<Reading> next = {};  // the last time

  int64_t bytes() const { return std::ssize(source); }
};

class StreamedWeight::Ring {
 public:
  explicit Ring(int64_t bytes)
      : bytes_(bytes / kAlignment * kAlignment),
        piece_bytes_(std::min(kMostPieceBytes, bytes / kLeastPieces / kAlignment * kAlignment)) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes_), "allocate the ring for streamed weights");
    memory_.reset(memory);
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
    copies_.reset(stream);
  }

  void deliver(const std::shared_ptr<Reading>& reading, std::byte* to, cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    if (const std::shared_ptr<Reading> last = std::exchange(last_, reading).lock()) last->next = reading;
    if (sent_.empty() || sent_.front().reading != reading || sent_.front().offset != 0) restart(reading);
    streak_bytes_ = std::min(streak_bytes_ + reading->bytes(), bytes_);
    for (int64_t done = 0; done < reading->bytes();) {
      send_ahead();
      const Piece& piece = sent_.front();
      check(cudaStreamWaitEvent(stream, piece.arrived.get()), "wait for a weight");
      copy_on_device(place(piece.position), to + piece.offset, piece.bytes, stream);
      // Every later copy may overwrite the piece.
      check(cudaEventRecord(taken_.get(), stream), "record an event");
      check(cudaStreamWaitEvent(copies_.get(), taken_.get()), "wait for the ring");
      done += piece.bytes;
      drop_first();
    }
    send_ahead();
  }

  // Under the lock, so that no other thread can come upon it again.
  void end(std::shared_ptr<Reading>& reading) noexcept {
    const std::scoped_lock lock(mutex_);
    cudaStreamSynchronize(copies_.get());
    sent_.clear();
    upcoming_ = reading = nullptr;
  }

 private:
  struct Piece {
    std::shared_ptr<Reading> reading;
    int64_t offset, bytes;
    int64_t position;  // it only grows, and wraps around the ring
    Owned<CUevent_st> arrived;
  };

  std::byte* place(int64_t position) const {
    return static_cast<std::byte*>(memory_.get()) + position % bytes_;
  }

  void drop_first() {
    spare_events_.push_back(std::move(sent_.front().arrived));
    sent_.pop_front();
  }

  void restart(const std::shared_ptr<Reading>& reading) {
    while (!sent_.empty()) drop_first();
    upcoming_ = reading;
    offset_ = streak_bytes_ = 0;
  }

  // No further than the order has held, so that requests which interleave waste at most as much as they use.
  void send_ahead() {
    while (upcoming_) {
      const int64_t bytes = std::min(piece_bytes_, upcoming_->bytes() - offset_);
      const int64_t position = end_ % bytes_ + bytes <= bytes_ ? end_ : ceil_div(end_, bytes_) * bytes_;
      if (!sent_.empty() && position + bytes - sent_.front().position > streak_bytes_) return;
      if (spare_events_.empty()) spare_events_.push_back(new_event());
      check(cudaMemcpyAsync(place(position), static_cast<std::byte*>(upcoming_->locked.get()) + offset_,
                            bytes, cudaMemcpyHostToDevice, copies_.get()),
            "send a weight");
      check(cudaEventRecord(spare_events_.back().get(), copies_.get()), "record an event");
      sent_.push_back({upcoming_, offset_, bytes, position, std::move(spare_events_.back())});
      spare_events_.pop_back();
      end_ = position + ceil_div(bytes, kAlignment) * kAlignment;
      offset_ += bytes;
      if (offset_ < upcoming_->bytes()) continue;
      upcoming_ = upcoming_->next.lock();
      offset_ = 0;
    }
  }

  const int64_t bytes_, piece_bytes_;
  std::mutex mutex_;
  Owned<void> memory_{nullptr, cudaFree};
  Owned<CUstream_st> copies_{nullptr, cudaStreamDestroy};
  Owned<CUevent_st> taken_ = new_event();
  std::vector<Owned<CUevent_st>> spare_events_;
  std::deque<Piece> sent_;
  std::weak_ptr<Reading> last_;
  std::shared_ptr<Reading> upcoming_;  // of which `offset_` bytes are sent
  int64_t offset_ = 0, end_ = 0;
  int64_t streak_bytes_ = 0;  // delivered since the last wrong guess
};

StreamedWeight::StreamedWeight(std::span<const std::byte> weight, int64_t ring_bytes,
                               const ParallelFor& parallel_for) {
  if (ring_bytes < kLeastRingBytes) {
    throw std::invalid_argument(
        fmt::format("a streamed weight has a ring of {} bytes, and CUDA needs at least {}; fit the model for "
                    "the target ort-cuda",
                    ring_bytes, kLeastRingBytes));
  }
  int device = 0;
  check(cudaGetDevice(&device), "find the current device");
  ring_ = shared_by<Ring>(std::pair(device, ring_bytes), [&] { return std::make_shared<Ring>(ring_bytes); });
  reading_ =
      std::make_shared<Reading>(Reading{weight, shared_by<void>(std::pair(weight.data(), weight.size()), [&] {
                                          return locked_copy(weight, parallel_for);
                                        })});
}

StreamedWeight::~StreamedWeight() { ring_->end(reading_); }

bool StreamedWeight::is_of(std::span<const std::byte> weight) const {
  return weight.data() == reading_->source.data() && weight.size() == reading_->source.size();
}

void StreamedWeight::deliver(void* to, void* stream) {
  ring_->deliver(reading_, static_cast<std::byte*>(to), static_cast<cudaStream_t>(stream));
}

}  // namespace onnxfit::kernels::cuda
