#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <deque>
#include <fstream>
#include <random>
#include <thread>

#include "stream/mapped_copy.h"
#include "tests/sample.h"
#ifdef ONNXFIT_CUDA
#include "cuda/weight_stream.h"
#include "tests/device.h"
#endif

namespace onnxfit::kernels {
namespace {

void in_turn(int64_t count, const std::function<void(int64_t)>& task) {
  for (int64_t index = 0; index < count; ++index) task(index);
}

Bytes random_bytes(size_t size, std::mt19937& random) {
  Bytes bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

Bytes copy_of(std::span<const std::byte> from) {
  Bytes to(from.size());
  copy_and_unmap(from, to.data(), in_turn);
  return to;
}

int64_t resident_file_bytes() {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word && word != "RssFile:";) {
  }
  status >> kibibytes;
  return kibibytes << 10;
}

TEST(MappedCopy, LeavesTheHeapAsItWas) {
  std::mt19937 random(1);
  const Bytes heap = random_bytes(5'000'003, random);
  const Bytes before(heap.begin(), heap.end());
  EXPECT_TRUE(copy_of(heap) == before);
  EXPECT_TRUE(heap == before);
}

TEST(MappedCopy, UnmapsAFileAndKeepsChangesToIt) {
  constexpr int64_t kSize = 12'000'001;
  std::mt19937 random(2);
  Bytes expected = random_bytes(kSize, random);
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  ASSERT_EQ(write(fileno(file.get()), expected.data(), kSize), kSize);
  auto* mapped = static_cast<std::byte*>(
      mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE, fileno(file.get()), 0));
  ASSERT_NE(mapped, MAP_FAILED);
  mapped[5'000'000] = expected[5'000'000] = ~expected[5'000'000];

  const int64_t before = resident_file_bytes();
  for (int run = 0; run < 2; ++run)
    EXPECT_TRUE(copy_of({mapped + 7, kSize - 7}) == Bytes(expected.begin() + 7, expected.end()));
  EXPECT_LT(resident_file_bytes() - before, kSize / 3);
  munmap(mapped, kSize);
}

#ifdef ONNXFIT_CUDA
// Each thread goes round the weights, and now and then leaves their order. It waits only after many, so the
// ring is reused while earlier deliveries are queued.
TEST(WeightStream, GivesEachWeightInAnyOrder) {
  if (const std::string reason = why_no_card(); !reason.empty()) GTEST_SKIP() << reason;
  constexpr int64_t kRingBytes = 1 << 20;
  constexpr int64_t kSlotBytes = 3 << 20;
  constexpr size_t kSlots = 60;
  std::mt19937 random(3);
  std::vector<Bytes> weights;
  std::deque<cuda::StreamedWeight> streamed;
  for (const size_t size : {1, 65'537, 262'144, 300'001, 1 << 20, 2'999'999, 70'000, 15, 500'000})
    streamed.emplace_back(weights.emplace_back(random_bytes(size, random)), kRingBytes, in_turn);

  const auto serve = [&](unsigned seed) {
    std::mt19937 order(seed);
    cudaStream_t stream = nullptr;
    void* slots = nullptr;
    cuda::check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
    cuda::check(cudaMalloc(&slots, kSlots * kSlotBytes), "allocate");
    const auto slot = [&](size_t index) { return static_cast<std::byte*>(slots) + index * kSlotBytes; };
    std::vector<size_t> asked;
    for (size_t index = 0, next = 0; index < kSlots; ++index, next = (next + 1) % weights.size()) {
      if (order() % 16 == 0) next = order() % weights.size();
      // This keeps the stream behind the copies.
      cuda::check(cudaMemsetAsync(slot(index), 0, (kSlots - index) * kSlotBytes, stream), "clear");
      streamed[asked.emplace_back(next)].deliver(slot(index), stream);
    }
    cuda::check(cudaStreamSynchronize(stream), "finish");
    for (size_t index = 0; index < kSlots; ++index) {
      Bytes got(weights[asked[index]].size());
      cuda::check(cudaMemcpy(got.data(), slot(index), got.size(), cudaMemcpyDeviceToHost), "read");
      EXPECT_TRUE(got == weights[asked[index]]) << "delivery " << index << " of seed " << seed;
    }
    cudaFree(slots);
    cudaStreamDestroy(stream);
  };
  for (unsigned seed = 0; seed < 4; ++seed) serve(seed);
  const std::jthread other(serve, 4);
  serve(5);
}
#endif

}  // namespace
}  // namespace onnxfit::kernels
