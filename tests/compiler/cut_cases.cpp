#include "compiler/cut_cases.h"

#include <fmt/format.h>

#include <algorithm>
#include <regex>

namespace onnxfit {
namespace {

constexpr const char* kImage = "float[2,4,A,B] x";
constexpr const char* kBlock = "float[A,B,C] x";
constexpr const char* kConv = "float[2,4,A,B] x, float[6,4,3,3] w, float[6] b";
constexpr const char* kDeconv = "float[2,4,A,B] x, float[4,6,4,3] w, float[6] b";
constexpr const char* kChannels = "float[2,4,A,B] x, float[4] s, float[4] b";
constexpr const char* kTwoResults = "float y, int64 i";
constexpr const char* kTokens = "float[A,B,8] x, float[A,B,8] z, float[8] w";
constexpr const char* kIntegers = "uint8[2,4,A,B] x, uint8[4,1,B] v, uint8 z";
constexpr const char* kProduct = "uint8[A,B] x, uint8[B,3] w, uint8 z, uint8[3] n";
constexpr const char* kRows = "float[A,2] x";
constexpr const char* kLabels = "int64 y, float i";
constexpr const char* kCaches = "float y, float i, float j";

}  // namespace

// In a body, `[1, 2]` is a constant of int64, and `{1, 2}` one of float.
const std::vector<Case>& cut_cases() {
  static const std::vector<Case> kCases = {
      {"float[A,1,C] x, float[B,1] z", "y = Sub(x, z)", 3},
      {"float[A,B] x, float[B] z", "c = Greater(x, z) y = Where(c, x, z)", 2},
      {kBlock, "y = Transpose<perm=[2,0,1]>(x)", 3},
      {kImage, "r = Reshape(x, [2, 2, -1]) y = Neg(r)", 4},
      {kImage, "t = Transpose<perm=[0,2,3,1]>(x) y = Flatten<axis=3>(t)", 3},
      {kBlock, "u = Unsqueeze(x, [1]) y = Expand(u, [3, 1, 1])", 4},
      {kBlock, "y = Tile(x, [1, 3, 2])", 3},
      {kImage, "y = DepthToSpace<blocksize=2, mode=\"CRD\">(x)", 3},
      {kImage, "t = Tile(x, [1, 1, 2, 2]) y = SpaceToDepth<blocksize=2>(t)", 3},
      {kBlock, "y = Slice(x, [1, -4], [-1, 1000], [0, 1])", 5},
      {kBlock, "y = Slice(x, [1, -1], [9223372036854775807, -9223372036854775807], [0, 1], [3, -2])", 4},
      {kImage, "y, i = Split<axis=1>(x, [1, 3])", 3, 18, "float y, float i"},
      {"float[A,B] x, float[2,B] z", "y = Concat<axis=0>(z, x, z)", 3},
      {"float[A,B] x, float[C,B] z", "y = Concat<axis=0>(x, z)", 2},
      {kBlock, "y = Pad(x, [2, 0, -1, 3, 0, 1])", 3},
      {kBlock, "y = Pad<mode=\"reflect\">(x, [3, 1, 0, 2, 4, 0])", 3},
      {kBlock, "y = Pad<mode=\"edge\">(x, [3, 0, 0, 0, 7, 0])", 3},
      {kConv, "y = Conv<pads=[1,1,1,1]>(x, w, b)", 5},
      {kConv, "y = Conv<pads=[0,3,2,1], strides=[2,3], dilations=[2,1]>(x, w, b)", 5},
      {kConv, "y = Conv<auto_pad=\"SAME_LOWER\", strides=[2,1]>(x, w)", 5},
      {kConv, "y = Conv<auto_pad=\"SAME_UPPER\", strides=[3,2]>(x, w)", 5},
      {"float[1,4,A] x, float[8,1,5] w", "y = Conv<group=4, pads=[4,0]>(x, w)", 2},
      {"float[2,4,A,B] x, float[4,1,3,2] w, float[4] b", "y = Conv<group=4, pads=[1,0,1,1]>(x, w, b)", 4},
      {"float[2,4,A] x, float[4,1,4] w, float[4] b", "y = ConvTranspose<group=4, strides=[2]>(x, w, b)", 3},
      {"float[1,2,A,B,C] x, float[3,2,3,2,1] w", "y = Conv<auto_pad=\"VALID\">(x, w)", 5},
      {kDeconv, "y = ConvTranspose<strides=[2,3], pads=[1,0,2,1], output_padding=[1,2]>(x, w, b)", 5},
      {kDeconv, "y = ConvTranspose<strides=[5,1], dilations=[1,2]>(x, w, b)", 5},
      {kDeconv, "y = ConvTranspose<strides=[2,2], auto_pad=\"SAME_UPPER\">(x, w)", 5},
      {kImage, "y = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,0], ceil_mode=1>(x)", 4},
      {kImage, "y = AveragePool<kernel_shape=[3,4], strides=[1,3], pads=[1,2,1,1]>(x)", 4},
      {kImage,
       "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], count_include_pad=1, "
       "ceil_mode=1>(x)",
       4},
      {kImage, "y = LpPool<kernel_shape=[2,2]>(x)", 4},
      {"float[2,A,B,2] x", "y = LRN<size=3, alpha=0.5>(x)", 4},
      {kImage, "y = Resize<mode=\"nearest\">(x, , {1, 1, 3, 0.5})", 4},
      {kImage, "y = Resize<mode=\"linear\">(x, , {1, 1, 2, 0.25})", 4},
      {kImage, "y = Resize<mode=\"cubic\">(x, , {1, 1, 4, 0.5})", 4},
      {kImage, "y = Resize<mode=\"linear\", antialias=1>(x, , {1, 1, 0.5, 0.25})", 4},
      {kImage,
       "y = Resize<mode=\"linear\", coordinate_transformation_mode=\"align_corners\">(x, , {1, 1, 2, 1.5})",
       4},
      {kImage,
       "y = Resize<mode=\"linear\", coordinate_transformation_mode=\"pytorch_half_pixel\">(x, , , [2, 4, 19, "
       "11])",
       4},
      {kImage,
       "y = Resize<nearest_mode=\"floor\", coordinate_transformation_mode=\"asymmetric\">(x, , {1, 1, 2, "
       "1.25})",
       4},
      {kImage, "y = Resize<mode=\"linear\">(x, , {1, 1, 1.3, 0.6})", 4},
      {kImage,
       "y = Resize<mode=\"linear\", coordinate_transformation_mode=\"tf_crop_and_resize\">(x, {0, 0, 0.1, "
       "0.2, 1, 1, 0.9, 1.2}, {1, 1, 2, 1})",
       2},
      {"float[3,4,6,9] x", "y = Resize<axes=[2,3], keep_aspect_ratio_policy=\"not_larger\">(x, , , [12, 12])",
       2},
      {"float[A,3,5,4] x, float[A,B,C,2] g", "y = GridSample(x, g)", 4},
      {"float[A,1,B,3] x, float[2,3,C] z", "y = MatMul(x, z)", 5},
      {"float[A,B] x", "t = Transpose(x) y = MatMul(x, t)", 3},
      {"float[B,A] x, float[C,B] z, float[C] b", "y = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(x, z, b)",
       3},
      {"float[2,A,B] x, float[C,B,2] z", "y = Einsum<equation=\"bij,kjb->kbi\">(x, z)", 4},
      {kBlock, "y = ReduceSum<keepdims=0>(x, [0, 2])", 3},
      {kBlock, "y = ReduceMean(x, [1])", 3},
      {kBlock, "y = ReduceMean<axes=[0,1], keepdims=0>(x)", 3, 11},
      {kBlock, "y = ReduceMax(x)", 3},
      {kBlock, "y = ReduceMin(x, [-1])", 3},
      {kBlock, "s = Sign(x) y = ReduceProd(s, [0])", 3},
      {kBlock, "y = ReduceL1(x, [0])", 3},
      {kBlock, "y = ReduceL2(x, [0])", 3},
      {kBlock, "y = ReduceSumSquare(x, [0])", 3},
      {kBlock, "e = Exp(x) y = ReduceLogSum(e, [0])", 3},
      {kBlock, "y = ReduceLogSumExp<keepdims=0>(x, [1])", 3},
      {kImage, "y = GlobalAveragePool(x)", 4},
      {kImage, "y = GlobalMaxPool(x)", 4},
      {kBlock, "y = ArgMax<axis=1, keepdims=0>(x)", 3, 18, "int64 y"},
      {kBlock, "y = ArgMin<axis=0, select_last_index=1>(x)", 3, 18, "int64 y"},
      {kBlock, "y, i = TopK<axis=1>(x, [5])", 3, 18, kTwoResults},
      {kBlock, "y, i = TopK<largest=0>(x, [2])", 3, 11, kTwoResults},
      {kBlock, "a = Constant<value_int=1>() y = CumSum(x, a)", 2},
      {kBlock, "y = Softmax<axis=1>(x)", 3},
      {kBlock, "y = Softmax(x)", 3, 11},
      {kBlock, "y = LogSoftmax(x)", 3},
      {kBlock, "r = Relu(x) p = Pad(r, [0, 0, 0, 0, 0, 1], {1}) l = Log(p) y = Softmax(l)", 3},
      {kBlock, "y = Hardmax(x)", 2},
      {kChannels, "y = InstanceNormalization(x, s, b)", 4},
      {kChannels, "y = GroupNormalization<num_groups=2>(x, s, b)", 3, 21},
      {"float[2,4,A,B] x, float[2] s, float[2] b",
       "r = Reshape(x, [0, 2, -1]) y = InstanceNormalization(r, s, b)", 5},
      {"float[A,B,C] x, float[B,C] s, float[B,C] b", "y = LayerNormalization<axis=1>(x, s, b)", 3},
      {"float[A,B,C] x, float[C] s", "y = RMSNormalization(x, s)", 3, 23},
      {kChannels, "y = BatchNormalization(x, s, b, b, {1, 2, 3, 4})", 4},
      {kBlock, "y = LpNormalization<axis=1>(x)", 2},
      {"float[A,5,B] x, int64[C,2] i", "y = Gather<axis=1>(x, i)", 4},
      {"float[A,5,B] x, int64[A,C,B] i", "y = GatherElements<axis=1>(x, i)", 3},
      {"float[5,5,B] x, int64[A,C,2] i", "y = GatherND(x, i)", 3},
      {"float[A,5] x, int64[A,B] i, float[A,B] u", "y = ScatterElements<axis=1, reduction=\"add\">(x, i, u)",
       1},
      {"float[5,B] x, int64[A,1] i, float[A,B] u", "y = ScatterND<reduction=\"add\">(x, i, u)", 1},
      {"int64[A,B] i", "y = OneHot<axis=1>(i, [5], {0, 1})", 2},
      {kBlock, "k = Constant<value_int=-1>() y = Trilu(x, k)", 3},
      {kBlock, "s = Shape(x) c = ConstantOfShape<value=float[1] {2}>(s) y = Trilu<upper=0>(c)", 3},
      {"float[A,B] x", "y = EyeLike<k=2>(x)", 2},
      {"float[A] x",
       "n = Size(x) a = Constant<value_int=-9>() d = Constant<value_int=2>() y = Range(a, n, d)", 1, 18,
       "int64 y"},
      {kImage, "q = QuantizeLinear(x, {1, 2, 3, 4}) y = DequantizeLinear(q, {4, 3, 2, 1})", 4},
      {"float[B,A,3] x, float[1,6,3] w, float[1,6,2] r", "y = GRU<hidden_size=2>(x, w, r)", 2},
      {"float[2,2,A,8] q, float[2,2,B,8] k, float[A,B] m", "y = Attention(q, k, k, m)", 2, 23},
      {kBlock, "y = GlobalLpPool(x)", 2},
      {"float[A,8,9] x", "y = Col2Im(x, [4, 4], [2, 2])", 1},
      {"float[A,2,4,4] x, float[3,2,2,2] w, float[A,8,3,3] o", "h = Mul(o, {0.25}) y = DeformConv(x, w, h)",
       3, 19},
      {"float[A,16,1] x, float[4] w", "s = Constant<value_int=2>() y = STFT(x, s, w)", 2},
      {"float[A,5] x, int64[A,1] i, float[A,1] u", "y = Scatter<axis=1>(x, i, u)", 1},
      {"float[A,2,9,8] x, float[B,4] b, int64[B,1] i",
       "z = Mul(i, [0]) f = Cast<to=1>(z) a = Abs(b) r = Concat<axis=1>(f, a) y = "
       "MaxRoiPool<pooled_shape=[2,3]>(x, r)",
       1},
      {"float[A,B,C] x, float[C] s", "y = SimplifiedLayerNormalization(x, s)", 3},
      {kTokens, "y = com.microsoft.Gelu(x)", 2},
      {kTokens, "y = com.microsoft.QuickGelu(x)", 2},
      {kTokens, "y = com.microsoft.BiasGelu(x, w)", 2},
      {kTokens, "y = com.microsoft.FastGelu(x, w)", 2},
      {kTokens, "y = com.microsoft.BiasAdd(x, w, z)", 2},
      {kTokens, "y = com.microsoft.BiasSplitGelu(x, w)", 2},
      {kTokens, "n = Abs(x) y = com.microsoft.SkipLayerNormalization(x, n, w, w, w)", 2},
      {kTokens, "n = Abs(x) y = com.microsoft.SkipSimplifiedLayerNormalization(x, n, w)", 2},
      {"float[A,B,8] x, float[A,C,8] k", "y = com.microsoft.MultiHeadAttention<num_heads=2>(x, k, k)", 2},
      {kTokens, "y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(x, z, z)", 1},
      {"float[2,B,A] x, float[C,B] z", "y = com.microsoft.FusedMatMul<transA=1, transB=1, alpha=0.5>(x, z)",
       4},
      {"float[A,B,16] x, uint8[2,1,8] w",
       "y = com.microsoft.MatMulNBits<K=16, N=2, bits=4, block_size=16>(x, w, {1, 2})", 2},
      {"float[2,A,B,4] x, float[6,3,3,4] w, float[6] b",
       "y = com.microsoft.NhwcConv<pads=[1,1,1,1], strides=[2,1]>(x, w, b)", 3},
      {"float[A,B,3,4] x, float[4] s, float[4] b",
       "y = com.microsoft.GroupNorm<groups=2, activation=1>(x, s, b)", 1},
      {"float[A,3,5,4] x, float[A,B,C,2] g", "y = com.microsoft.GridSample(x, g)", 4},
      {"float[2,4,A,B] x, uint8[4] z", "y = com.microsoft.QuantizeLinear<axis=1>(x, {1, 2, 3, 4}, z)", 4, 18,
       "uint8 y"},
      {"uint8[2,4,A,B] x, uint8[4] z", "y = com.microsoft.DequantizeLinear<axis=1>(x, {1, 2, 3, 4}, z)", 4},
      {"float[2,A,2,8] q, float[2,2,B,8] k",
       "y = ai.onnxfit.OnnxfitAttention<scale=0.25, causal=0, q_perm=[0,2,1,3], k_perm=[0,1,2,3], "
       "v_perm=[0,1,2,3], y_perm=[0,1,2,3]>(q, k, k)",
       2},
      {"float[2,2,A,8] q, float[2,2,B,8] k, float[2,1,A,B] m",
       "y = ai.onnxfit.OnnxfitBiasedAttention<scale=0.25, causal=0, q_perm=[0,1,2,3], k_perm=[0,1,2,3], "
       "v_perm=[0,1,2,3], y_perm=[0,2,1,3]>(q, k, k, m)",
       2},
      {"float[2,2,A,8] q, float[2,1,B,8] k, bool[2,1,1,B] m",
       "y = ai.onnxfit.OnnxfitMaskedAttention<scale=0.25, causal=1, q_perm=[0,1,2,3], k_perm=[0,1,2,3], "
       "v_perm=[0,1,2,3], y_perm=[0,1,2,3]>(q, k, k, m)",
       1},
      {"float[2,12,A] x, float[12,2,3] w, float[12] b", "y = Conv<group=6, pads=[1,1]>(x, w, b)", 3},
      {"float[1,16,A] x, float[24,4,1] w", "r = Relu(x) c = Conv<group=4>(r, w) y = Neg(c)", 2},
      {"float[2,12,A] x, float[12,3,2] w, float[18] b", "y = ConvTranspose<group=6, strides=[2]>(x, w, b)",
       3},
      {"float[1,4,A,B] x, float[3,4,1,1] w, float[1,2,A,B] o, float[3] b, float[1,1,A,B] m",
       "h = Mul(o, {0.3}) y = DeformConv(x, w, h, b, m)", 2, 19},
      {"float[2,A,1] x",
       "s = Constant<value_int=3>() n = Constant<value_int=4>() y = STFT<onesided=0>(x, s, , n)", 2},
      {"float[A,B,3] x, float[1,8,3] w, float[1,8,2] r, float[1,B,2] h, float[1,6] p",
       "s = Mul(x, {0.1}) y, i, j = LSTM<hidden_size=2>(s, w, r, , , h, h, p)", 2, 18, kCaches},
      {"float[A,2,3] x, float[1,2,3] w, float[1,2,2] r",
       "p = Pad(x, [2, 0, 0, 1, 0, 0]) s = Mul(p, {0.1}) h = RNN<hidden_size=2>(s, w, r) y = ReduceSum(h, "
       "[0, 3])",
       3},
      {"float[A,2,3] x, float[1,6,3] w, float[1,6,2] r",
       "s = Mul(x, {0.1}) h = GRU<hidden_size=2>(s, w, r) f = Reshape(h, [-1, 2]) y = Neg(f)", 2},
      {"float[A,2,3] x, float[1,6,3] w, float[1,6,2] r",
       "s = Mul(x, {0.1}) h = GRU<hidden_size=2>(s, w, r) y = Slice(h, [2], [1000], [0])", 3},
      {"float[A,2,B,8] q, float[A,1,3,8] p, float[A,1,B,8] k",
       "y, i, j = Attention<is_causal=1>(q, k, k, , p, p)", 1, 23, kCaches},
      {"float[A,2,B,8] x, float[32,4] c, int64[A,B] i", "y = RotaryEmbedding(x, c, c, i)", 2, 23},
      {"float[A,B,16] x, float[A,B,4] c", "y = RotaryEmbedding<num_heads=2>(x, c, c)", 2, 23},
      {"float[A,B,16] x, float[32,4] c, int64[A,B] i",
       "y = com.microsoft.RotaryEmbedding<num_heads=2>(x, i, c, c)", 2},
      {"float[A,B,8] x, float[B,8] z, float[8] w",
       "y, , , i = com.microsoft.SkipLayerNormalization(x, z, w, w)", 2, 18, "float y, float i"},
      {"float[A,B,8] x, float[A,C,8] k, float[24] b, bool[A,C] m",
       "p = Cast<to=6>(m) y = com.microsoft.MultiHeadAttention<num_heads=2>(x, k, k, b, p)", 2},
      {"float[A,B,8] x, float[A,2,C,4] k, int32[A] m, float[1,2,B,C] b",
       "y = com.microsoft.MultiHeadAttention<num_heads=2>(x, k, k, , m, b)", 2},
      {"float[A,B,8] x, bool[A,B,B] m",
       "p = Cast<to=6>(m) y = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, , p)", 2},
      {"float[A,B,8] x, float[A,2,C,4] p",
       "y, i, j = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(x, x, x, , , , p, p)", 1,
       18, kCaches},
      {"float[A,B,4] x, float[4,24] w, float[24] b, int32[A] m, float[2,A,2,3,4] p",
       "y, i = com.microsoft.Attention<num_heads=2>(x, w, b, m, p)", 1, 18, "float y, float i"},
      {"uint8[A,B,4] x, uint8[4,24] w, float[24] b, int32[A] m",
       "y = com.microsoft.QAttention<num_heads=2>(x, w, b, {0.1}, {0.2}, m)", 1},
      {"float[1,A,64] x, float[1,1,B,16] p, float[64,8] c",
       "a = Shape<start=1, end=2>(x) b = Shape<start=2, end=3>(p) s = Add(a, b) l = Sub(s, [1]) t = "
       "Cast<to=6>(s) n = Cast<to=6>(l) h = Mul(c, {0.2}) y, i, j = "
       "com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1, local_window_size=9>(x, "
       ", , p, p, n, t, h, h)",
       1, 18, kCaches},
      {"float[1,A,32] x, float[1,A,16] k, int32[1] n",
       "a = Shape<start=1, end=2>(x) t = Cast<to=6>(a) h, i, j = "
       "com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, softcap=3.0>(x, k, k, , , n, t) y = "
       "Neg(h)",
       1},
      {"float[A,B,64] x, int32[A] n",
       "a = Shape<start=1, end=2>(x) t = Cast<to=6>(a) y, i, j = "
       "com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(x, , , , , n, t)",
       1, 18, kCaches},
      {"int32[A,B] x, float[5,8] e, float[32,8] p, float[8] w, int32[1,B] n",
       "y, i, j = com.microsoft.EmbedLayerNormalization(x, x, e, p, e, w, w, x, n)", 1, 18,
       "float y, int32 i, float j"},
      {"int32[A,B] x, uint8[32,8] e, uint8[8] w, uint8 z",
       "s = Constant<value_float=0.5>() y, i = com.microsoft.QEmbedLayerNormalization(x, x, e, e, e, w, w, "
       "x, s, s, s, s, s, z, z, z, z, z)",
       1, 18, "float y, int32 i"},
      {"float[A,B,C] x, float[A,1,C] b", "y = com.microsoft.BiasSoftmax<axis=2, is_inner_broadcast=1>(x, b)",
       2},
      {"float[A,16] x, uint8[7,1,16] w, float[7] s, uint8[7] z",
       "y = com.microsoft.MatMulNBits<K=16, N=7, bits=8, block_size=16>(x, w, s, z, , s)", 2},
      {"float[A,32] x, uint8[112] w, float[14] s",
       "y = com.microsoft.MatMulBnb4<K=32, N=7, quant_type=1, block_size=16>(x, w, s)", 2},
      {"uint8[5,16] w, int64[A,B] i, float[5,2] s",
       "y = com.microsoft.GatherBlockQuantized<block_size=16, bits=4>(w, i, s)", 2},
      {kProduct, "y = MatMulInteger(x, w, z, n)", 1, 18, "int32 y"},
      {kProduct, "y = QLinearMatMul(x, {0.5}, z, w, {1, 2, 3}, n, {2}, z)", 1, 18, "uint8 y"},
      {kProduct, "y = com.microsoft.MatMulIntegerToFloat(x, w, {0.5}, {1, 2, 3}, z, n, {3, 2, 1})", 1},
      {kProduct, "y = com.microsoft.QGemm(x, {0.5}, z, w, {1, 2, 3}, n, , {2}, z)", 1, 18, "uint8 y"},
      {"float[A,B] x, float[B,C] z, float[C] b", "y = com.microsoft.FusedGemm<activation=\"Relu\">(x, z, b)",
       2},
      {"float[A,B] x, float[C,B] z", "y = com.microsoft.TransposeMatMul<transB=1>(x, z)", 3},
      {"float[A,B] x, float[C,B] z", "y = com.microsoft.CDist<metric=\"sqeuclidean\">(x, z)", 2},
      {kConv, "y = com.microsoft.FusedConv<activation=\"Relu\", pads=[1,1,1,1]>(x, w, b)", 3},
      {kIntegers, "s = Constant<value_float=0.3>() y = com.microsoft.QLinearAdd(x, s, z, v, s, z, s, z)", 4,
       18, "uint8 y"},
      {kIntegers, "s = Constant<value_float=0.3>() y = com.microsoft.QLinearMul(x, s, z, v, s, z, s, z)", 4,
       18, "uint8 y"},
      {kIntegers, "y = com.microsoft.QLinearSigmoid(x, {0.5}, z, {0.01}, z)", 4, 18, "uint8 y"},
      {kIntegers, "y = com.microsoft.QLinearLeakyRelu(x, {0.5}, z, {0.1}, z)", 4, 18, "uint8 y"},
      {kIntegers, "c = Cast<to=9>(v) y = com.microsoft.QLinearWhere(c, v, {0.5}, z, x, {0.3}, z, {0.2}, z)",
       4, 18, "uint8 y"},
      {kIntegers, "y = com.microsoft.QLinearSoftmax<axis=1, opset=13>(x, {0.5}, z, {0.01}, z)", 3, 18,
       "uint8 y"},
      {kIntegers, "y = com.microsoft.QLinearGlobalAveragePool(x, {0.5}, z, {0.1}, z)", 2, 18, "uint8 y"},
      {kIntegers,
       "s = Constant<value_float=0.3>() y = com.microsoft.QLinearAveragePool<kernel_shape=[2,3], "
       "pads=[0,1,1,1], channels_last=1>(x, s, z, s, z)",
       4, 18, "uint8 y"},
      {kIntegers, "y = com.microsoft.NhwcMaxPool<kernel_shape=[2,3], strides=[1,2]>(x)", 4, 18, "uint8 y"},
      {"uint8[A,B] x, uint8 z",
       "s = Constant<value_float=0.5>() t = Constant<value_float=0.3>() y = "
       "com.microsoft.QLinearConcat<axis=1>(s, z, x, t, z, x, s, z)",
       1, 18, "uint8 y"},
      {"uint8[2,A,B,4] x, uint8[6,4,3,2] w, uint8 z",
       "y = com.microsoft.QLinearConv<channels_last=1, pads=[1,0,1,1]>(x, {0.5}, z, w, {0.3}, z, {0.2}, z)",
       3, 18, "uint8 y"},
      {"float[A,8] x, float[A,3] p, float[3,16,8] u, float[3,8,16] d",
       "y = com.microsoft.MoE<k=2>(x, p, u, , d)", 1},
      {"float[A,16] x, float[A,3] p, uint8[3,32,16] u, float[3,32] s, uint8[3,16,16] d, float[3,16] t",
       "h = Mul(s, {0.001}) y = com.microsoft.QMoE<k=2, expert_weight_bits=8, activation_type=\"swiglu\", "
       "swiglu_fusion=1>(x, p, u, h, , d, t)",
       1},
      {kRows, "y = ai.onnx.ml.Scaler<offset=[1.0,2.0], scale=[3.0,4.0]>(x)", 1},
      {kRows, "y = ai.onnx.ml.Normalizer<norm=\"L1\">(x)", 1},
      {kRows, "y = ai.onnx.ml.Imputer<imputed_value_floats=[7.0,8.0], replaced_value_float=0.0>(x)", 1},
      {kRows, "y = ai.onnx.ml.FeatureVectorizer<inputdimensions=[1,3]>(x, x)", 1},
      {"float[5] x, int64[A] i", "y = ai.onnx.ml.ArrayFeatureExtractor(x, i)", 1},
      {"int64[A,B] x", "y = ai.onnx.ml.OneHotEncoder<cats_int64s=[0,2,3]>(x)", 2},
      {"int64[A,B] x",
       "s = ai.onnx.ml.CategoryMapper<cats_int64s=[0,2], cats_strings=[\"a\",\"b\"]>(x) y = "
       "ai.onnx.ml.CategoryMapper<cats_int64s=[5,6], cats_strings=[\"b\",\"a\"]>(s)",
       2, 18, "int64 y"},
      {kRows,
       "y = ai.onnx.ml.LinearRegressor<targets=2, coefficients=[1.0,2.0,3.0,4.0], intercepts=[5.0,6.0]>(x)",
       1},
      {kRows,
       "y, i = ai.onnx.ml.LinearClassifier<classlabels_ints=[4,7], coefficients=[1.0,-2.0], "
       "intercepts=[0.5]>(x)",
       1, 18, kLabels},
      {kRows,
       "y = ai.onnx.ml.SVMRegressor<n_supports=2, kernel_type=\"RBF\", kernel_params=[0.1,0.0,3.0], "
       "coefficients=[1.0,-2.0], rho=[0.5], support_vectors=[1.0,2.0,-1.0,0.0]>(x)",
       1},
      {kRows,
       "y, i = ai.onnx.ml.SVMClassifier<classlabels_ints=[4,7], vectors_per_class=[1,1], "
       "kernel_type=\"RBF\", kernel_params=[0.1,0.0,3.0], coefficients=[1.0,-2.0], rho=[0.5], "
       "support_vectors=[1.0,2.0,-1.0,0.0]>(x)",
       1, 18, kLabels},
      {kRows,
       "y = ai.onnx.ml.TreeEnsembleRegressor<nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], "
       "nodes_featureids=[1,0,0], nodes_modes=[\"BRANCH_LEQ\",\"LEAF\",\"LEAF\"], "
       "nodes_values=[0.5,0.0,0.0], nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0], n_targets=2, "
       "target_treeids=[0,0], target_nodeids=[1,2], target_ids=[0,1], target_weights=[3.0,4.0]>(x)",
       1},
      {kRows,
       "y, i = ai.onnx.ml.TreeEnsembleClassifier<nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], "
       "nodes_featureids=[1,0,0], nodes_modes=[\"BRANCH_LEQ\",\"LEAF\",\"LEAF\"], "
       "nodes_values=[0.5,0.0,0.0], nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0], "
       "classlabels_int64s=[4,5,7], class_treeids=[0,0], class_nodeids=[1,2], class_ids=[0,2], "
       "class_weights=[3.0,4.0]>(x)",
       1, 18, kLabels},
  };
  return kCases;
}

std::string model_text(const Case& one, const Sizes* fixed) {
  std::string inputs = one.inputs;
  for (const auto& [name, size] : fixed != nullptr ? *fixed : Sizes()) {
    inputs = std::regex_replace(inputs, std::regex(std::string(1, name)), std::to_string(size));
  }
  std::string body = one.body;
  std::string constants;
  const std::regex literal(R"(, ([\[{])([-0-9., ]+)[\]}](?=[,)]))");
  for (std::smatch found; std::regex_search(body, found, literal);) {
    const std::string name = fmt::format("k{}", constants.size());
    const std::string numbers = found[2];
    constants +=
        fmt::format("{} = Constant<value={}[{}] {{{}}}>() ", name, found[1] == "[" ? "int64" : "float",
                    std::ranges::count(numbers, ',') + 1, numbers);
    body = fmt::format("{}, {}{}", found.prefix().str(), name, found.suffix().str());
  }
  return fmt::format(
      R"(<ir_version: 10, opset_import: ["": {}, "com.microsoft": 1, "ai.onnxfit": 1, "ai.onnx.ml": 3]> g ({}) => ({}) {{ {} {} }})",
      one.opset, inputs,
      std::regex_replace(one.outputs, std::regex(R"((float|int32|int64|uint8) )"), "$1[] "), constants, body);
}

}  // namespace onnxfit
