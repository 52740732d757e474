import contextlib
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from random_graphs.models import generate
from random_graphs.oracle import Oracle, Unsure, Wrong
from random_graphs.runner import try_seeds
from random_graphs.runtime import FAILURES

SEEDS, BATCH = 300, 100


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_random_graphs_keep_their_limits_and_their_results(first):
    verdicts = list(try_seeds(range(first, first + BATCH)))
    assert [f"seed {seed}: {reason}" for seed, outcome, reason in verdicts if outcome == "failed"] == []
    totals = Counter(outcome for _, outcome, _ in verdicts)
    assert totals["fitted"] >= 0.75 * BATCH, totals
    assert totals["missed"] + totals["rejected"] + totals["unsure"] <= 0.04 * BATCH, totals


def test_random_graphs_keep_them_in_stages():
    verdicts = list(try_seeds(range(BATCH), splits=True))
    assert [f"seed {seed}: {reason}" for seed, outcome, reason in verdicts if outcome == "failed"] == []
    assert Counter(outcome for _, outcome, _ in verdicts)["fitted"] >= 0.75 * BATCH


def test_seeds_that_meet_quirks_of_onnx_and_its_runtime():
    """One for each row of the table in docs/passes.md, and for masks, empty scales and tiles for TensorRT."""
    verdicts = list(try_seeds([17, 15861, 4758, 4910, 19622, 11415, 722, 15593, 1946, 5027, 7701, 12223, 20112, 25692]))
    assert [verdict for verdict in verdicts if verdict[1] != "fitted"] == []


@pytest.fixture(scope="module")
def graphs():
    return [generate(seed) for seed in range(SEEDS)]


def test_no_kind_of_step_is_always_dropped(graphs):
    """A step that ONNX Runtime refuses is dropped in silence, as one with a mistake in it would be."""
    seen = set()
    for g, model in graphs:
        seen |= g.traits | {g.opset} | ({"empty"} if not all(map(g.is_filled, g.chain)) else set())
        seen |= {word for node in model.graph.node for word in (node.op_type, *(a.name for a in node.attribute))}
    wanted = """Attention MultiHeadAttention Trilu LessOrEqual IsNaN RotaryEmbedding SkipLayerNormalization BiasGelu
        FastGelu LayerNormalization InstanceNormalization Scan Loop If Upsample auto_pad ceil_mode dilations
        count_include_pad output_padding output_shape antialias nearest_mode float16 bfloat16 quantised empty"""
    assert {*wanted.split(), "swamped rows", 7, 10, 23} - seen == set()


def with_factor(model, factor):
    """The model with its first output multiplied."""
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    output = changed.graph.output[0]
    dtype = helper.tensor_dtype_to_np_dtype(output.type.tensor_type.elem_type)
    changed.graph.initializer.append(numpy_helper.from_array(np.asarray(factor, dtype), "factor"))
    changed.graph.node.append(helper.make_node("Mul", [output.name, "factor"], ["changed"]))
    output.name = "changed"
    return changed


@pytest.mark.parametrize(
    ("traits", "factor"), [(set(), 1.002), ({"quantised"}, 1.002), ({"float16"}, 1.1), (set(), np.nan)]
)
def test_the_oracle_finds_a_small_fault(graphs, traits, factor):
    found = []
    for g, model in graphs:
        if len(found) == 10 or g.traits != traits or not g.is_finite(model.graph.output[0].name):
            continue
        with contextlib.suppress(Unsure, *FAILURES):
            oracle = Oracle(g, model)
            oracle.check(with_factor(model, 1))
            try:
                oracle.check(with_factor(model, factor))
                found.append(False)
            except Wrong:
                found.append(True)
    assert sum(found) >= 9
