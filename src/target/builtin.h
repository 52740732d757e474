// The built-in targets. Each is a target file: a JSON merge patch (RFC 7386) on the one that it extends.
// docs/targets.md explains the keys and gives the sources of TensorRT's rules and CUDA's gaps.
#pragma once

#include <string_view>

namespace onnxfit {

inline constexpr std::string_view kBuiltinTargets = R"({
  "portable": {
    "format": 2, "max_elements": 2147483647, "max_elements_by_op": {}, "limits_inputs": true, "max_rank": 8,
    "attention": [], "attention_on_request": [],
    "channels_last": [], "gated_gelu_widths": [], "loops_from_nodes": 0, "sequences": false, "spares_memory": true,
    "runtime": {
      "depth_first": true, "views": true, "reuses_like_shapes": true, "folds_constants": true,
      "widens_float16": true, "fuses_elementwise": false, "fuses_attention": [], "scoreless_attention": [],
      "workspaces": ["scores", "blocked", "columns", "temporary", "transposed"],
      "arena": "touched", "memory_pattern": true, "repacks_weights": true, "orders_by_data": false,
      "base_bytes": 4194304, "node_bytes": 4096, "subgraph_bytes": 0, "margin_percent": 12,
      "bytes_per_second": 20000000000, "multiply_adds_per_second": 100000000000, "nodes_per_second": 300000,
      "least_tile_bytes": 16777216
    }
  },
  "ort-cpu": {
    "extends": "portable", "limits_inputs": false, "loops_from_nodes": 128, "sequences": true,
    "generated": ["masks"], "fused": ["repeats"],
    "attention": [{"form": "MultiHeadAttention", "types": ["float32", "float16"], "max_head_size": 65536,
                   "max_batch": 2147483647, "max_heads": 2147483647, "unequal_head_sizes": true,
                   "widens": true, "faster": true}]
  },
  "ort-cpu-arm": {
    "extends": "ort-cpu", "attention": [],
    "runtime": {"workspaces": ["scores", "unmasked_scores", "columns", "temporary", "transposed"]}
  },
  "ort-wasm": {
    "extends": "ort-cpu-arm", "max_bytes": 2146435072, "max_memory": 4294967296, "generated": [],
    "runtime": {
      "arena": "heap", "memory_pattern": false, "opens_data_files": false,
      "base_bytes": 117440512, "margin_percent": 25,
      "bytes_per_second": 8000000000, "multiply_adds_per_second": 10000000000
    }
  },
  "ort-webgpu": {
    "extends": "portable", "max_bytes": 134217728, "max_operands": {"Concat": 7, "Split": 7},
    "runtime": {
      "widens_float16": false, "workspaces": ["scores", "unmasked_scores", "layout", "transposed"],
      "arena": "pooled", "release_delay": 16, "memory_pattern": false, "repacks_weights": false,
      "opens_data_files": false,
      "size_classes": [[65536, 50], [131072, 50], [262144, 50], [524288, 50], [1048576, 50], [2097152, 30],
        [4194304, 20], [8388608, 10], [12582912, 10], [16777216, 10], [26214400, 15], [33554432, 22],
        [44236800, 2], [58982400, 6], [67108864, 6], [134217728, 6], [167772160, 6]],
      "base_bytes": 4194304, "node_bytes": 0, "margin_percent": 10,
      "bytes_per_second": 100000000000, "multiply_adds_per_second": 1000000000000, "nodes_per_second": 20000,
      "least_tile_bytes": 134217728
    },
    "device_gaps": {
      "absent": ["AffineGrid", "And", "Attention", "Bernoulli", "BitCast", "BitShift", "BitwiseAnd", "BitwiseNot",
        "BitwiseOr", "BitwiseXor", "BlackmanWindow", "CastLike", "Celu", "CenterCropPad", "Col2Im", "Compress",
        "ConcatFromSequence", "ConstantOfShape", "ConvInteger", "CumProd", "DFT", "DeformConv", "Det",
        "DynamicQuantizeLinear", "EyeLike", "GRU", "GlobalLpPool", "GroupNormalization", "HammingWindow",
        "HannWindow", "Hardmax", "ImageDecoder", "IsInf", "IsNaN", "LRN", "LSTM", "LogSoftmax", "Loop",
        "LpNormalization", "LpPool", "MatMulInteger", "Max", "MaxRoiPool", "MaxUnpool", "Mean",
        "MeanVarianceNormalization", "MelWeightMatrix", "Min", "Mish", "Mod", "Multinomial",
        "NegativeLogLikelihoodLoss", "NonMaxSuppression", "NonZero", "OneHot", "Optional", "OptionalGetElement",
        "OptionalHasElement", "Or", "PRelu", "QLinearConv", "QLinearMatMul", "QuantizeLinear", "RMSNormalization",
        "RNN", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "RegexFullMatch",
        "ReverseSequence", "RoiAlign", "RotaryEmbedding", "Round", "STFT", "Scan", "Scatter", "ScatterElements",
        "Selu", "SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert",
        "SequenceLength", "SequenceMap", "Shrink", "Sign", "Size", "SoftmaxCrossEntropyLoss", "Softplus",
        "Softsign", "SpaceToDepth", "SplitToSequence", "StringConcat", "StringNormalizer", "StringSplit", "Sum",
        "Swish", "TensorScatter", "TfIdfVectorizer", "TopK", "Trilu", "Unique", "Upsample", "Xor"],
      "max_opset": {"Acos": 21, "Acosh": 21, "Asin": 21, "Asinh": 21, "Atan": 21, "Atanh": 21, "AveragePool": 21,
        "Conv": 21, "ConvTranspose": 21, "Cos": 21, "Cosh": 21, "DequantizeLinear": 22, "Elu": 21, "Flatten": 22,
        "GlobalAveragePool": 21, "GlobalMaxPool": 21, "GridSample": 19, "HardSigmoid": 21, "HardSwish": 21,
        "InstanceNormalization": 21, "MaxPool": 21, "Pad": 22, "Reshape": 22, "Shape": 22, "Sin": 21, "Sinh": 21,
        "Squeeze": 22, "Tan": 21, "ThresholdedRelu": 21, "Transpose": 22, "Unsqueeze": 22}
    }
  },
  "ort-cuda": {
    "extends": "portable", "loops_from_nodes": 128, "max_loop_opset": 20,
    "runtime": {
      "widens_float16": false, "scoreless_attention": ["float16", "bfloat16"],
      "workspaces": ["scores", "layout", "transposed"],
      "arena": "reserved", "repacks_weights": false,
      "base_bytes": 67108864, "node_bytes": 0, "subgraph_bytes": 81788928, "margin_percent": 15,
      "bytes_per_second": 2400000000000, "multiply_adds_per_second": 280000000000000, "nodes_per_second": 200000,
      "least_tile_bytes": 536870912
    },
    "attention": [{"form": "MultiHeadAttention", "types": ["float16"], "head_size_multiple": 8,
                   "max_head_size": 256, "max_batch": 65535, "masks": true, "masked_length_multiple": 8,
                   "faster": true},
                  {"form": "MultiHeadAttention", "types": ["float32"], "head_size_multiple": 8,
                   "max_head_size": 256, "max_batch": 65535, "min_length": 256}],
    "generated": ["masks", "regions", "products"], "fused": ["rms_norm", "rotary", "gelu", "bias", "pad"],
    "device_gaps": {
      "absent": ["Acos", "Acosh", "AffineGrid", "Asin", "Asinh", "Atan", "Atanh", "Bernoulli", "BitCast",
        "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "BlackmanWindow", "CastLike",
        "Celu", "CenterCropPad", "Col2Im", "ConvInteger", "Cosh", "CumProd", "DFT", "Det",
        "DynamicQuantizeLinear", "GlobalLpPool", "GroupNormalization", "HammingWindow", "HannWindow",
        "Hardmax", "ImageDecoder", "LpPool", "MaxRoiPool", "MaxUnpool", "Mean", "MeanVarianceNormalization",
        "MelWeightMatrix", "Mish", "Multinomial", "NegativeLogLikelihoodLoss", "Optional",
        "OptionalGetElement", "OptionalHasElement", "QLinearConv", "QLinearMatMul", "RegexFullMatch",
        "STFT", "SequenceMap", "Sinh", "SoftmaxCrossEntropyLoss", "SplitToSequence", "StringConcat",
        "StringNormalizer", "StringSplit", "Swish", "Tan", "TfIdfVectorizer", "Unique"],
      "max_opset": {"Dropout": 21, "Elu": 21, "EyeLike": 21, "InstanceNormalization": 21, "MaxPool": 21,
        "Scatter": 10, "Selu": 21, "ThresholdedRelu": 21, "Upsample": 9},
      "types": {
        "bfloat16": ["ArgMax", "ArgMin", "BatchNormalization", "Ceil", "ConvTranspose", "Equal", "Floor",
          "GRU", "GlobalAveragePool", "GlobalMaxPool", "Greater", "GreaterOrEqual", "GridSample", "LRN",
          "LSTM", "LeakyRelu", "Less", "LessOrEqual", "Log", "LogSoftmax", "NonZero", "PRelu", "Pad", "RNN",
          "Reciprocal", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMin",
          "ReduceProd", "ReduceSumSquare", "Resize", "Round"],
        "bool": ["Attention", "Greater", "GreaterOrEqual", "GridSample", "Less", "LessOrEqual", "ReduceMax",
          "ReduceMin", "Resize", "Upsample", "Where"],
        "float16": ["GridSample"],
        "int16": ["ArgMax", "ArgMin", "Attention", "Einsum", "Equal", "Greater", "GreaterOrEqual",
          "GridSample", "Less", "LessOrEqual", "NonZero", "Pad", "Relu", "Resize", "Upsample", "Where"],
        "int8": ["ArgMax", "ArgMin", "Attention", "Einsum", "Equal", "Greater", "GreaterOrEqual",
          "GridSample", "Less", "LessOrEqual", "NonZero", "Pad", "Relu", "Resize", "Upsample", "Where"],
        "uint16": ["ArgMax", "ArgMin", "Attention", "Einsum", "Equal", "Greater", "GreaterOrEqual",
          "GridSample", "Less", "LessOrEqual", "NonZero", "Pad", "Resize", "Upsample", "Where"],
        "uint8": ["ArgMax", "ArgMin", "Attention", "Einsum", "Equal", "Greater", "GreaterOrEqual",
          "GridSample", "Less", "LessOrEqual", "Pad"]
      }
    },
    "channels_last": ["float16"], "gated_gelu_widths": [2560, 5120, 6144, 10240, 12288]
  },
  "ort-tensorrt": {
    "extends": "ort-cuda", "max_stretch_bytes": 2147483647, "channels_last": [], "loops_from_nodes": 0,
    "generated": [], "fused": [], "device_gaps": null,
    "runtime": {"orders_by_data": true}
  },
  "tensorrt-8.5": {
    "extends": "portable",
    "runtime": {
      "depth_first": false, "reuses_like_shapes": false, "widens_float16": false, "fuses_elementwise": true,
      "workspaces": ["scores", "layout", "corners"],
      "arena": "planned", "memory_pattern": false, "repacks_weights": false, "orders_by_data": true,
      "base_bytes": 0, "node_bytes": 0, "margin_percent": 35,
      "bytes_per_second": 2000000000000, "multiply_adds_per_second": 100000000000000, "nodes_per_second": 500000,
      "least_tile_bytes": 0
    },
    "tensorrt": {
      "local_functions": false, "float16_flag": "--fp16", "plugin_flag": "",
      "types": ["float32", "float16", "float64", "int8", "uint8", "int32", "int64", "bool"],
      "operators": {
        "Abs": {}, "Acos": {}, "Acosh": {}, "Add": {}, "And": {}, "ArgMax": {}, "ArgMin": {}, "Asin": {},
        "Asinh": {}, "Atan": {}, "Atanh": {}, "Cast": {}, "Ceil": {}, "Celu": {}, "Clip": {}, "Concat": {},
        "Constant": {}, "ConstantOfShape": {}, "Cos": {}, "Cosh": {}, "DequantizeLinear": {}, "Div": {},
        "Elu": {}, "Equal": {}, "Erf": {}, "Exp": {}, "Expand": {}, "EyeLike": {}, "Flatten": {},
        "Floor": {}, "GRU": {}, "Gather": {}, "GatherElements": {}, "GatherND": {}, "GlobalAveragePool": {},
        "GlobalLpPool": {}, "GlobalMaxPool": {}, "Greater": {}, "GreaterOrEqual": {}, "HardSigmoid": {},
        "HardSwish": {}, "Identity": {}, "If": {}, "ImageScaler": {}, "IsNaN": {}, "LRN": {}, "LSTM": {},
        "LeakyRelu": {}, "Less": {}, "LessOrEqual": {}, "Log": {}, "LogSoftmax": {}, "Loop": {}, "Max": {},
        "Mean": {}, "MeanVarianceNormalization": {}, "Min": {}, "Mod": {}, "Mul": {}, "Neg": {},
        "NonMaxSuppression": {}, "NonZero": {}, "Not": {}, "OneHot": {}, "Or": {}, "PRelu": {},
        "ParametricSoftplus": {}, "QuantizeLinear": {}, "RNN": {}, "RandomNormal": {},
        "RandomNormalLike": {}, "RandomUniform": {}, "RandomUniformLike": {}, "Reciprocal": {}, "Relu": {},
        "Reshape": {}, "ReverseSequence": {}, "RoiAlign": {}, "Round": {}, "ScaledTanh": {}, "Scan": {},
        "Scatter": {}, "Selu": {}, "Shrink": {}, "Sigmoid": {}, "Sign": {}, "Sin": {}, "Sinh": {},
        "Size": {}, "Softmax": {}, "Softplus": {}, "Softsign": {}, "Sqrt": {}, "Sub": {}, "Sum": {},
        "Tan": {}, "Tanh": {}, "ThresholdedRelu": {}, "Tile": {}, "Transpose": {}, "Upsample": {},
        "Where": {}, "Xor": {},
        "AveragePool": {"min_rank": 3, "max_rank": 5, "attribute_values": {"dilations": ["1"]}},
        "BatchNormalization": {"max_outputs": 1, "attribute_values": {"training_mode": ["0"]}},
        "Conv": {"min_rank": 3, "max_rank": 5},
        "ConvTranspose": {"min_rank": 3, "max_rank": 5},
        "CumSum": {"constant_inputs": [1]},
        "DepthToSpace": {"min_rank": 4, "max_rank": 4},
        "Dropout": {"constant_inputs": [2], "input_ranges": {"2": [0, 0]}},
        "Einsum": {"max_inputs": 2,
                   "refused_attribute_characters": {"equation": ".ABCDEFGHIJKLMNOPQRSTUVWXYZ"}},
        "Gemm": {"refused_types": ["int32", "int64"]},
        "GridSample": {"min_rank": 4, "max_rank": 4},
        "InstanceNormalization": {"min_rank": 3, "max_rank": 5, "constant_inputs": [1, 2]},
        "LpNormalization": {"attribute_values": {"p": ["1", "2"]}},
        "LpPool": {"attribute_values": {"p": ["1", "2"], "dilations": ["1"]}},
        "MatMul": {"refused_types": ["int32", "int64"]},
        "MaxPool": {"max_outputs": 1, "min_rank": 3, "max_rank": 5, "attribute_values": {"dilations": ["1"]}},
        "Pad": {"max_inputs": 3, "refused_types": ["bool"], "input_ranges": {"1": [0, 2147483647]},
                "attribute_values": {"mode": ["constant", "reflect", "edge"]}},
        "Pow": {"refused_types": ["int32", "int64"]},
        "Range": {"refused_types": ["float16"]},
        "ReduceL1": {"constant_inputs": [1], "attribute_values": {"noop_with_empty_axes": ["0"]}},
        "ReduceL2": {"constant_inputs": [1], "attribute_values": {"noop_with_empty_axes": ["0"]}},
        "ReduceLogSum": {"constant_inputs": [1], "attribute_values": {"noop_with_empty_axes": ["0"]}},
        "ReduceLogSumExp": {"constant_inputs": [1], "attribute_values": {"noop_with_empty_axes": ["0"]}},
        "ReduceMax": {"constant_inputs": [1], "attribute_values": {"noop_with_empty_axes": ["0"]}},
        "ReduceMean": {"constant_inputs": [1], "attribute_values": {"noop_with_empty_axes": ["0"]}},
        "ReduceMin": {"constant_inputs": [1], "attribute_values": {"noop_with_empty_axes": ["0"]}},
        "ReduceProd": {"constant_inputs": [1], "attribute_values": {"noop_with_empty_axes": ["0"]}},
        "ReduceSum": {"constant_inputs": [1], "attribute_values": {"noop_with_empty_axes": ["0"]}},
        "ReduceSumSquare": {"constant_inputs": [1], "attribute_values": {"noop_with_empty_axes": ["0"]}},
        "Resize": {"attribute_values": {
          "antialias": ["0"], "axes": [], "keep_aspect_ratio_policy": ["stretch"],
          "coordinate_transformation_mode":
            ["half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "asymmetric", "align_corners"]}},
        "ScatterElements": {"attribute_values": {"reduction": ["none"]}},
        "ScatterND": {"attribute_values": {"reduction": ["none"]}},
        "Shape": {"attribute_values": {"start": ["0"], "end": []}},
        "Slice": {"constant_inputs": [3]},
        "SpaceToDepth": {"min_rank": 4, "max_rank": 4},
        "Split": {"attribute_values": {"num_outputs": []}},
        "Squeeze": {"constant_inputs": [1]},
        "TopK": {"refused_types": ["int32", "int64"], "constant_inputs": [1], "input_ranges": {"1": [1, 3840]}},
        "Trilu": {"max_rank": 3},
        "Unsqueeze": {"constant_inputs": [1]}
      }
    }
  },
  "tensorrt-8.6": {
    "extends": "tensorrt-8.5", "spares_memory": false, "runtime": {"fuses_attention": ["float16", "bfloat16"]},
    "tensorrt": {"operators": {
      "GroupNormalization": {"min_rank": 3, "max_opset": 20}, "IsInf": {},
      "InstanceNormalization": {"constant_inputs": null}, "LayerNormalization": {"max_outputs": 1},
      "TopK": {"constant_inputs": null}, "Trilu": {"max_rank": null}
    }}
  },
  "tensorrt-10.0": {
    "extends": "tensorrt-8.6",
    "tensorrt": {
      "local_functions": true, "float16_flag": "--stronglyTyped",
      "types": ["float32", "float16", "bfloat16", "float64", "float8e4m3fn", "int4", "int8", "uint8", "int32",
                "int64", "bool"],
      "operators": {
        "CastLike": {}, "Gelu": {}, "Hardmax": {}, "Mish": {},
        "Pad": {"max_inputs": null, "constant_inputs": [3], "attribute_values": null},
        "ReduceL1": {"attribute_values": null}, "ReduceL2": {"attribute_values": null},
        "ReduceLogSum": {"attribute_values": null}, "ReduceLogSumExp": {"attribute_values": null},
        "ReduceMax": {"attribute_values": null}, "ReduceMean": {"attribute_values": null},
        "ReduceMin": {"attribute_values": null}, "ReduceProd": {"attribute_values": null},
        "ReduceSum": {"attribute_values": null}, "ReduceSumSquare": {"attribute_values": null},
        "Resize": {"attribute_values": {"axes": null}},
        "ScatterElements": {"attribute_values": null}, "ScatterND": {"attribute_values": {"reduction": []}},
        "Shape": {"attribute_values": null}, "Split": {"attribute_values": null}
      }
    }
  },
  "tensorrt-10.1": {
    "extends": "tensorrt-10.0",
    "tensorrt": {"operators": {
      "DeformConv": {},
      "Einsum": {"max_inputs": null, "refused_attribute_characters": {"equation": "ABCDEFGHIJKLMNOPQRSTUVWXYZ"}}
    }}
  },
  "tensorrt-10.3": {"extends": "tensorrt-10.1", "tensorrt": {"operators": {"Slice": {"constant_inputs": null}}}},
  "tensorrt-10.4": {
    "extends": "tensorrt-10.3",
    "tensorrt": {"operators": {
      "BlackmanWindow": {}, "HammingWindow": {}, "HannWindow": {}, "Pad": {"constant_inputs": null}
    }}
  },
  "tensorrt-10.5": {"extends": "tensorrt-10.4", "tensorrt": {"operators": {"STFT": {}}}},
  "tensorrt-10.7": {
    "extends": "tensorrt-10.5",
    "tensorrt": {
      "plugin_flag": "--dynamicPlugins",
      "operators": {"Squeeze": {"constant_inputs": null}, "Unsqueeze": {"constant_inputs": null}}
    }
  },
  "tensorrt-10.8": {
    "extends": "tensorrt-10.7",
    "tensorrt": {
      "types": ["float32", "float16", "bfloat16", "float64", "float8e4m3fn", "float4e2m1", "int4", "int8", "uint8",
                "int32", "int64", "bool"],
      "operators": {"CumSum": {"constant_inputs": null}}
    }
  },
  "tensorrt-10.9": {
    "extends": "tensorrt-10.8",
    "tensorrt": {"operators": {
      "GroupNormalization": {"max_opset": null}, "ScatterND": {"attribute_values": {"reduction": ["none"]}}
    }}
  },
  "tensorrt-10.12": {"extends": "tensorrt-10.9", "tensorrt": {"operators": {"Pow": {"refused_types": null}}}},
  "tensorrt-10.14": {
    "extends": "tensorrt-10.12",
    "attention_on_request": [{"form": "Attention", "types": ["float16", "bfloat16"], "head_size_multiple": 8,
                              "max_head_size": 256, "max_batch": 65535, "causal": true, "faster": true}],
    "tensorrt": {"operators": {"Attention": {
      "max_inputs": 4, "max_outputs": 1, "min_rank": 4,
      "attribute_values": {"softcap": ["0"], "softmax_precision": []}
    }}}
  },
  "tensorrt-10.15": {
    "extends": "tensorrt-10.14",
    "tensorrt": {"operators": {"RMSNormalization": {}, "RotaryEmbedding": {}, "TensorScatter": {}}}
  },
  "tensorrt-11.0": {"extends": "tensorrt-10.15", "tensorrt": {"float16_flag": "", "operators": {"Swish": {}}}}
})";

}  // namespace onnxfit
