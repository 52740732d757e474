"""Writes a decoder with a cache from SmolLM2's published weights. Exporting one would need PyTorch."""

import json
from pathlib import Path

import numpy as np
from graphs import Graph
from huggingface_hub import hf_hub_download
from onnx import TensorProto

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_decoder(path: Path, layers: int) -> None:
    """The first layers, with the inputs and outputs that workloads/published.py gives the whole model."""
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
    file = np.memmap(hf_hub_download(REPOSITORY, "model.safetensors"), np.uint8, "r")
    start = 8 + int(file[:8].view("<u8")[0])
    header = json.loads(bytes(file[8:start]))
    heads, groups = config["num_attention_heads"], config["num_key_value_heads"]
    width, g = config["hidden_size"] // heads, Graph()

    def weight(name: str) -> np.ndarray:
        entry = header[f"model.{name}.weight"]
        bfloat16 = file[start:][slice(*entry["data_offsets"])].view("<u2")
        return (bfloat16.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])

    def norm(x: str, name: str) -> str:
        power = g.Add(g.ReduceMean(g.Mul(x, x), [-1]), config["rms_norm_eps"])
        return g.Mul(g.Div(x, g.Sqrt(power)), weight(name))

    def by_head(x: str, name: str, count: int) -> str:
        return g.Transpose(g.Reshape(g.MatMul(x, weight(name).T), [0, 0, count, width]), perm=[0, 2, 1, 3])

    def rotated(x: str) -> str:
        first, second = g.Split(x, axis=-1, num_outputs=2, results=2)
        return g.Add(g.Mul(x, cos), g.Mul(g.Concat(g.Neg(second), first, axis=-1), sin))

    def cached(x: str, slot: str) -> str:
        outputs.append(
            g.Concat(g.input(f"past_key_values.{slot}", [1, groups, "past", width]), x, axis=2, out=f"present.{slot}")
        )
        repeated = g.Expand(g.Unsqueeze(outputs[-1], [2]), [1, 1, heads // groups, 1, 1])
        return g.Reshape(repeated, [1, heads, -1, width])

    x = g.Gather(weight("embed_tokens"), g.input("input_ids", [1, "tokens"], np.int64))
    mask, positions = (
        g.input("attention_mask", [1, "total"], np.int64),
        g.input("position_ids", [1, "tokens"], np.int64),
    )
    column = g.Unsqueeze(positions, [1, 3])
    angles = g.Mul(
        g.Cast(column, to=TensorProto.FLOAT), np.tile(config["rope_theta"] ** -np.linspace(0, 1, width // 2, False), 2)
    )
    cos, sin = g.Cos(angles), g.Sin(angles)
    keys = g.Range(0, g.Gather(g.Shape(mask), 1), 1)
    bias = g.Where(g.And(g.LessOrEqual(keys, column), g.Cast(mask, to=TensorProto.BOOL)), 0.0, np.finfo(np.float32).min)
    outputs = ["logits"]
    for layer in range(layers):
        name = f"layers.{layer}"
        y = norm(x, f"{name}.input_layernorm")
        q = rotated(by_head(y, f"{name}.self_attn.q_proj", heads))
        k = cached(rotated(by_head(y, f"{name}.self_attn.k_proj", groups)), f"{layer}.key")
        v = cached(by_head(y, f"{name}.self_attn.v_proj", groups), f"{layer}.value")
        scores = g.Add(g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), width**-0.5), bias)
        y = g.Reshape(g.Transpose(g.MatMul(g.Softmax(scores), v), perm=[0, 2, 1, 3]), [0, 0, heads * width])
        x = g.Add(x, g.MatMul(y, weight(f"{name}.self_attn.o_proj").T))
        y = norm(x, f"{name}.post_attention_layernorm")
        gate, up = (g.MatMul(y, weight(f"{name}.mlp.{part}_proj").T) for part in ("gate", "up"))
        x = g.Add(x, g.MatMul(g.Mul(g.Mul(gate, g.Sigmoid(gate)), up), weight(f"{name}.mlp.down_proj").T))
    g.MatMul(norm(x, "norm"), weight("embed_tokens").T, out="logits")
    g.save(path, *outputs)
