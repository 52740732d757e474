"""`verify` sees what float16 does at the ends of its range, which ONNX Runtime's CPU provider hides."""

import numpy as np
import pytest
from graphs import Graph, weights
from onnx import TensorProto, helper


def write(path, body, dtype):
    g = Graph()
    x = g.Cast(g.input("x", ["n", 8]), to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    return g.save(path, g.Cast(body(g, x, dtype), to=TensorProto.FLOAT, out="y"))


def squares(gain):
    def body(g, x, dtype):
        scaled = g.Mul(x, dtype(gain))
        return g.Div(scaled, g.Sqrt(g.ReduceMean(g.Mul(scaled, scaled, out="squares"), [1])))

    return body


def in_branch(g, x, dtype):
    inner = Graph("inner")
    y = helper.make_tensor_value_info(squares(1000)(inner, x, dtype), g.nodes[0].attribute[0].i, ["n", 8])
    other = helper.make_graph([helper.make_node("Neg", [x], ["other"])], "else", [], [y])
    other.output[0].name = "other"
    return g.If(True, then_branch=helper.make_graph(inner.nodes, "then", [], [y], inner.constants), else_branch=other)


def product(g, x, dtype):
    return g.Mul(g.MatMul(g.Mul(x, dtype(300)), (weights(8, 8) * 500).astype(dtype)), dtype(2**-12))


def norm(g, x, dtype):
    return g.LayerNormalization(g.Mul(x, dtype(1000)), np.ones(8, dtype))


def verify(cli, tmp_path, body, *flags, original=np.float32, status):
    paths = write(tmp_path / "original.onnx", body, original), write(tmp_path / "fitted.onnx", body, np.float16)
    return cli.json("verify", *paths, *(flags or ["--minShapes=x:16x8", "--maxShapes=x:64x8"]), status=status)["checks"]


@pytest.mark.parametrize(
    "body", [squares(1000), squares(2**-13), product, in_branch], ids=["over", "under", "sum", "If"]
)
def test_leaving_the_range_is_a_fault(cli, tmp_path, body):
    widened, confined = verify(cli, tmp_path, body, status=1)
    assert widened["agrees"] and (confined["kind"], confined["label"]) == ("float16 range", "min")
    assert "--bf16" in confined["finding"]


def test_the_node_that_overflows_is_named(cli, tmp_path):
    assert verify(cli, tmp_path, squares(1000), status=1)[-1]["region"] == "squares"


@pytest.mark.parametrize("body", [squares(1), norm], ids=["in range", "wide inside an operator"])
def test_staying_in_range_agrees(cli, tmp_path, body):
    assert [check["kind"] for check in verify(cli, tmp_path, body, status=0)].count("float16 range") == 1


def test_an_overflow_that_the_original_has_too_is_no_fault(cli, tmp_path):
    checks = verify(cli, tmp_path, squares(1000), original=np.float16, status=0)
    assert [check["agrees"] for check in checks if check["kind"] == "float16 range"] == [True]


@pytest.mark.parametrize(("size", "status"), [(255, 0), (256, 1)])
def test_given_inputs_are_checked_to_the_last_float16(cli, tmp_path, size, status):
    np.savez(tmp_path / "in.npz", x=np.full((2, 8), size, np.float32))
    last = verify(cli, tmp_path, squares(1), "--inputs", tmp_path / "in.npz", status=status)[-1]
    assert (last["kind"], last["label"]) == ("float16 range", "given")


def test_generated_tokens_include_the_special_ones(cli, tmp_path):
    def embed(name, dtype):
        g, table = Graph(), np.ones((30_000, 2), dtype)
        table[2] = 300
        rows = g.Gather(table, g.input("ids", [1, 16], np.int64))
        return g.save(tmp_path / name, g.Cast(g.Sqrt(g.Mul(rows, rows)), to=TensorProto.FLOAT, out="y"))

    report = cli.json("verify", embed("original.onnx", np.float32), embed("fitted.onnx", np.float16), status=1)
    assert report["checks"][-1]["kind"] == "float16 range"
