// Hopper's barriers, bulk copies and warpgroup products. Shared memory is named by 32-bit addresses.
#pragma once

#include "cuda/fragments.cuh"

namespace onnxfit::kernels::cuda {

// The driver's CUtensorMap.
struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

inline constexpr int kSwizzleBytes = 8 * kPanelRowBytes;

struct Barrier {
  uint32_t address;

  ONNXFIT_DEVICE void initialise(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  ONNXFIT_DEVICE void arrive_as_warp() const {
    asm volatile(
        "{ .reg .pred chosen; elect.sync _|chosen, 0xffffffff;"
        "  @chosen mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(address)
        : "memory");
  }

  ONNXFIT_DEVICE void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  ONNXFIT_DEVICE void wait(int parity) const {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "  @!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

ONNXFIT_DEVICE void sync_named(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

ONNXFIT_DEVICE void arrive_named(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Lets the copy engine and the tensor cores see what this thread has written to shared memory.
ONNXFIT_DEVICE void publish_shared_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// What lies outside the tensor reads as 0.
ONNXFIT_DEVICE void copy_panel(const TensorMap& map, int4 at, uint32_t destination, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(destination),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(done.address)
      : "memory");
}

// How a product finds an operand in shared memory.
struct Descriptor {
  uint32_t low;

  ONNXFIT_DEVICE static Descriptor of(uint32_t address, int panel_bytes) {
    return {uniform((address & 0x3ffff) >> 4 | panel_bytes >> 4 << 16)};
  }

  ONNXFIT_DEVICE uint64_t at(int bytes) const {
    constexpr uint64_t kSwizzled = uint64_t{1} << 62 | uint64_t{kSwizzleBytes >> 4} << 32;
    return kSwizzled | (low + (bytes >> 4));
  }
};

ONNXFIT_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
ONNXFIT_DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kStillRunning>
ONNXFIT_DEVICE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillRunning) : "memory");
}

// Keeps the compiler from moving uses of these registers past a fence or a wait.
template <int kCount>
ONNXFIT_DEVICE void pin(float (&registers)[kCount]) {
#pragma unroll
  for (float& value : registers) asm volatile("" : "+f"(value)::"memory");
}

template <int kCount>
ONNXFIT_DEVICE void pin(uint32_t (&registers)[kCount]) {
#pragma unroll
  for (uint32_t& value : registers) asm volatile("" : "+r"(value)::"memory");
}

// Inline assembly has no loops, so each width lists its accumulators.
// clang-format off
#define ONNXFIT_NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define ONNXFIT_NAMES_40 ONNXFIT_NAMES_32 ",%16,%17,%18,%19"
#define ONNXFIT_NAMES_48 ONNXFIT_NAMES_40 ",%20,%21,%22,%23"
#define ONNXFIT_NAMES_64 ONNXFIT_NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define ONNXFIT_NAMES_80 ONNXFIT_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define ONNXFIT_NAMES_96 ONNXFIT_NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define ONNXFIT_NAMES_128 ONNXFIT_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define ONNXFIT_FOUR(c, i) c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3])
#define ONNXFIT_EIGHT(c, i) ONNXFIT_FOUR(c, i), ONNXFIT_FOUR(c, i + 4)
#define ONNXFIT_SUMS_32(c) ONNXFIT_EIGHT(c, 0), ONNXFIT_EIGHT(c, 8)
#define ONNXFIT_SUMS_40(c) ONNXFIT_SUMS_32(c), ONNXFIT_FOUR(c, 16)
#define ONNXFIT_SUMS_48(c) ONNXFIT_SUMS_40(c), ONNXFIT_FOUR(c, 20)
#define ONNXFIT_SUMS_64(c) ONNXFIT_SUMS_48(c), ONNXFIT_EIGHT(c, 24)
#define ONNXFIT_SUMS_80(c) ONNXFIT_SUMS_64(c), ONNXFIT_EIGHT(c, 32)
#define ONNXFIT_SUMS_96(c) ONNXFIT_SUMS_80(c), ONNXFIT_EIGHT(c, 40)
#define ONNXFIT_SUMS_128(c) ONNXFIT_SUMS_96(c), ONNXFIT_EIGHT(c, 48), ONNXFIT_EIGHT(c, 56)
#define ONNXFIT_WGMMA(n, type, use, inputs, ...)                                                           \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" ONNXFIT_NAMES_##n "}," \
               inputs : ONNXFIT_SUMS_##n(use) : "n"(int{kAdd}), "n"(int{kRowsAreDepth}), "l"(b), __VA_ARGS__)
#define ONNXFIT_TYPES(n, ...)                                                    \
  if constexpr (kIsHalf<T> && kAdd) ONNXFIT_WGMMA(n, "f16", "+f", __VA_ARGS__);  \
  else if constexpr (kIsHalf<T>) ONNXFIT_WGMMA(n, "f16", "=f", __VA_ARGS__);     \
  else if constexpr (kAdd) ONNXFIT_WGMMA(n, "bf16", "+f", __VA_ARGS__);          \
  else ONNXFIT_WGMMA(n, "bf16", "=f", __VA_ARGS__)
#define ONNXFIT_WIDTH(n, add, transpose, b0, a0, a1, a2, a3)                                             \
  if constexpr (kWidth == n && std::is_pointer_v<A>) {                                                  \
    ONNXFIT_TYPES(n, "{%" #a0 ",%" #a1 ",%" #a2 ",%" #a3 "},%" #b0 ",%" #add ",1,1,%" #transpose ";",    \
                  "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                                          \
  } else if constexpr (kWidth == n) {                                                                   \
    ONNXFIT_TYPES(n, "%" #a0 ",%" #b0 ",%" #add ",1,1,0,%" #transpose ";", "l"(a));                      \
  } else

// Starts d = a b, or d += a b, for 64 rows, a depth of 16 and kWidth columns. `a` is a descriptor, or points
// to four registers.
template <class T, int kWidth, bool kAdd, bool kRowsAreDepth, class A>
ONNXFIT_DEVICE void start_product(float* d, A a, uint64_t b) {
  ONNXFIT_WIDTH(32, 16, 17, 18, 19, 20, 21, 22)
  ONNXFIT_WIDTH(40, 20, 21, 22, 23, 24, 25, 26)
  ONNXFIT_WIDTH(48, 24, 25, 26, 27, 28, 29, 30)
  ONNXFIT_WIDTH(64, 32, 33, 34, 35, 36, 37, 38)
  ONNXFIT_WIDTH(80, 40, 41, 42, 43, 44, 45, 46)
  ONNXFIT_WIDTH(96, 48, 49, 50, 51, 52, 53, 54)
  ONNXFIT_WIDTH(128, 64, 65, 66, 67, 68, 69, 70)
  static_assert(kWidth < 0, "add this width to the lists above");
}
// clang-format on

}  // namespace onnxfit::kernels::cuda
