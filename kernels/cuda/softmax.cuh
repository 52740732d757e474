// The running softmax of a warp's 16 rows.
//
// Weights are taken relative to a reference score, and any reference gives the same result as long as no
// weight overflows. So most tiles keep the last one, look for no maximum and rescale nothing. The sums, which
// are needed anyway, show when a weight has grown too large; that tile is then done again.
#pragma once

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

  // Turns a tile of scores, each still to be multiplied by `unit`, into weights. Brings the output so far to
  // their scale.
  template <int kOutputs>
  ONNXFIT_DEVICE void step(Scores& scores, float unit, Weights& weights, float (&output)[kOutputs]) {
    float sums[2];
    bool done = false;
    if (settled_) {
      exponentiate(scores, rate_ * unit, {fmaf(reference_[0], -rate_, kHeadroom), fmaf(reference_[1], -rate_, kHeadroom)},
                   weights, sums);
      done = !__any_sync(kAllLanes, fmaxf(sums[0], sums[1]) > kLargestWeight);
    }
    if (__builtin_expect(!done, 0)) {
#pragma unroll
      for (float& score : scores) score *= unit;
      rebase(scores, output);
      exponentiate(scores, rate_, {kHeadroom, kHeadroom}, weights, sums);
    }
    sum_[0] += sums[0];
    sum_[1] += sums[1];
  }

  // Of this thread's upper (0) or lower (1) row. The sum is 0 if it saw no key.
  ONNXFIT_DEVICE float sum(int row) const {
    const float half = sum_[row] + __shfl_xor_sync(kAllLanes, sum_[row], 1);
    return half + __shfl_xor_sync(kAllLanes, half, 2);
  }
  ONNXFIT_DEVICE float reference(int row) const { return reference_[row]; }
  ONNXFIT_DEVICE float rate() const { return rate_; }

 private:
  // The reference weighs 2^kHeadroom, which keeps small weights clear of fp16's subnormals.
  static constexpr float kHeadroom = 4;
  static constexpr float kLargestWeight = 0x1p15F;
  // Past this, rounding rate * reference would cost more than rounding the weights does.
  static constexpr float kLargestShift = 0x1p11F;

  ONNXFIT_DEVICE static void exponentiate(const Scores& scores, float rate, const float (&shift)[2], Weights& weights,
                                   float (&sums)[2]) {
#pragma unroll
    for (int pair = 0; pair < kKeys / 4; ++pair) {
      const float low = fast_exp2(fmaf(scores[2 * pair], rate, shift[pair % 2]));
      const float high = fast_exp2(fmaf(scores[2 * pair + 1], rate, shift[pair % 2]));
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
