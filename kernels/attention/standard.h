// What device code uses of the standard library. NVRTC has none, so there it is declared here.
#pragma once

#ifndef __CUDACC_RTC__
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>
#else
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;
using uintptr_t = uint64_t;
#define FLT_MAX 0x1.fffffep127F
#define INFINITY __int_as_float(0x7f800000)

namespace std {
template <class A, class B>
inline constexpr bool is_same_v = false;
template <class A>
inline constexpr bool is_same_v<A, A> = true;
template <class A>
inline constexpr bool is_pointer_v = false;
template <class A>
inline constexpr bool is_pointer_v<A*> = true;
}  // namespace std
#endif
