"""Helpers for the tests of stages: small models, and a runner that shares nothing with onnxfit's."""

import json

import numpy as np
import onnxruntime
from graphs import Graph


def matrix(seed, rows, columns):
    return np.random.default_rng(seed).normal(size=(rows, columns)) / np.sqrt(rows)


def chain(path, layers=8, width=256):
    g = Graph()
    x = g.input("x", ["rows", width])
    for layer in range(layers):
        x = g.Tanh(g.MatMul(x, matrix(layer, width, width)), out="y" if layer == layers - 1 else None)
    return g.save(path, x)


def decoder(path, layers=4, width=64):
    """With a cache, a mask that every layer reads, a shape that is needed late, and a table that is read twice."""
    g = Graph()
    table = g.constant(matrix(0, 96, width))
    ids = g.input("ids", [1, "tokens"], np.int64)
    x = first = g.Gather(table, ids)
    mask = g.Cast(g.input("mask", [1, "total"], np.int64), to=1)
    ones = g.Cast(g.GreaterOrEqual(g.Unsqueeze(ids, [2]), 0), to=1)
    bias = g.Mul(g.Sub(g.Mul(ones, g.Unsqueeze(mask, [1])), 1.0), 1e4, out="bias")
    outputs = ["logits"]
    for layer in range(layers):
        past = g.input(f"past.{layer}", [1, "past", width])
        keys = g.Concat(past, g.MatMul(x, matrix(1 + layer, width, width)), axis=1, out=f"present.{layer}")
        outputs.append(keys)
        scores = g.Softmax(g.Add(g.MatMul(x, g.Transpose(keys, perm=[0, 2, 1])), bias))
        x = g.Add(x, g.Tanh(g.MatMul(g.MatMul(scores, keys), matrix(20 + layer, width, width))))
    x = g.Reshape(g.Reshape(x, [-1, width]), g.Shape(first))
    g.MatMul(x, g.Transpose(table), out="logits")
    return g.save(path, *outputs)


DECODER_PROFILE = "--dim=tokens=1:200", "--dim=past=0:100", "--dim=total=1:300"


def decoder_feeds(tokens, past, layers=4, width=64):
    draw = np.random.default_rng([tokens, past])
    feeds = {f"past.{layer}": draw.normal(size=(1, past, width)).astype(np.float32) for layer in range(layers)}
    return feeds | {"ids": draw.integers(0, 96, (1, tokens)), "mask": np.ones((1, past + tokens), np.int64)}


def rows(count, seed=0, width=256):
    return {"x": np.random.default_rng(seed).normal(size=(count, width)).astype(np.float32)}


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_text())


def run_stages(folder, feeds):
    manifest, values = manifest_of(folder), dict(feeds)
    for stage in manifest["stages"]:
        session = onnxruntime.InferenceSession(folder / stage["file"], providers=["CPUExecutionProvider"])
        own = {port["name"]: values[port["name"]] for port in stage["inputs"] if port["name"] in values}
        values |= zip((port["name"] for port in stage["outputs"]), session.run(None, own), strict=True)
    return [values[name] for name in manifest["outputs"]]


def assert_close(got, want):
    assert [one.shape for one in got] == [one.shape for one in want]
    for one, other in zip(got, want, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=2e-5)
