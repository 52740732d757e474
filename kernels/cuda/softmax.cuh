// The running softmax of a warp's 16 rows.
//
// Weights are taken relative to a reference score, and any reference gives the same result as long as no
// weight overflows. So most tiles keep the last one, look for no maximum and rescale nothing. The sums, which
// are needed anyway, show when a weight has grown too large; that tile is then done again.
#pragma once

#include <cfloat>

#include "cuda/fragments.cuh"

namespace onnxfit::kernels::cuda {

inline constexpr float kLog2E = 1.4426950408889634F;

ONNXFIT_DEVICE float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

template <class T, int kKeys>
class Softmax {
 public:
  using Scores = float[kKeys / 2];
  using Weights = uint32_t[kKeys / 4];

  // A weight is 2^(rate * score), up to a factor for each row. The rate is positive.
  ONNXFIT_DEVICE explicit Softmax(float rate) : rate_(rate) {}

  // Turns a tile of scores into weights, and brings the output so far to their scale.
  template <int kOutputs>
  ONNXFIT_DEVICE void step(Scores& scores, Weights& weights, float (&output)[kOutputs]) {
    float sums[2];
    bool done = false;
    if (settled_) {
      exponentiate(scores, {fmaf(reference_[0], -rate_, kHeadroom), fmaf(reference_[1], -rate_, kHeadroom)},
                   weights, sums);
      done = !__any_sync(kAllLanes, fmaxf(sums[0], sums[1]) > kLargestWeight);
    }
    if (__builtin_expect(!done, 0)) {
      rebase(scores, output);
      exponentiate(scores, {kHeadroom, kHeadroom}, weights, sums);
    }
    sum_[0] += sums[0];
    sum_[1] += sums[1];
  }

  // What finishes the output of this thread's upper (0) or lower (1) row: 0 if it saw no key.
  ONNXFIT_DEVICE float normaliser(int row) const {
    float sum = sum_[row];
    sum += __shfl_xor_sync(kAllLanes, sum, 1);
    sum += __shfl_xor_sync(kAllLanes, sum, 2);
    return sum == 0 ? 0 : __fdividef(1, sum);
  }

 private:
  // The reference weighs 2^kHeadroom, which keeps small weights clear of fp16's subnormals.
  static constexpr float kHeadroom = 4;
  static constexpr float kLargestWeight = 0x1p15F;
  // Past this, rounding rate * reference would cost more than rounding the weights does.
  static constexpr float kLargestShift = 0x1p11F;

  ONNXFIT_DEVICE void exponentiate(const Scores& scores, const float (&shift)[2], Weights& weights,
                                   float (&sums)[2]) const {
#pragma unroll
    for (int pair = 0; pair < kKeys / 4; ++pair) {
      const float low = fast_exp2(fmaf(scores[2 * pair], rate_, shift[pair % 2]));
      const float high = fast_exp2(fmaf(scores[2 * pair + 1], rate_, shift[pair % 2]));
      sums[pair % 2] = pair < 2 ? low + high : sums[pair % 2] + (low + high);
      weights[pair] = pack<T>(low, high);
    }
  }

  // Makes the largest score so far the reference, and subtracts it from the scores.
  template <int kOutputs>
  ONNXFIT_DEVICE void rebase(Scores& scores, float (&output)[kOutputs]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float largest = reference_[row];
#pragma unroll
      for (int i = 2 * row; i < kKeys / 2; i += 4) largest = fmaxf(largest, fmaxf(scores[i], scores[i + 1]));
      largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, 1));
      largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, 2));
      const float decay = fast_exp2((reference_[row] - largest) * rate_);
      reference_[row] = largest;
      sum_[row] *= decay;
#pragma unroll
      for (int i = 2 * row; i < kOutputs; i += 4) output[i] *= decay, output[i + 1] *= decay;
#pragma unroll
      for (int i = 2 * row; i < kKeys / 2; i += 4) scores[i] -= largest, scores[i + 1] -= largest;
    }
    settled_ =
        __all_sync(kAllLanes, fmaxf(fabsf(reference_[0]), fabsf(reference_[1])) * rate_ < kLargestShift);
  }

  float rate_;
  float reference_[2] = {-FLT_MAX, -FLT_MAX};  // Not -inf, which would give -inf - -inf.
  float sum_[2] = {0, 0};
  bool settled_ = false;
};

}  // namespace onnxfit::kernels::cuda
