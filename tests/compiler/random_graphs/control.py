"""Steps with a subgraph, which holds a value that is wider than its operand."""

import numpy as np
from onnx import helper

from .graph import BETWEEN, require, type_code
from .spelling import extent, project, reduce


def widen_and_narrow(g, x, rank, width):
    if rank != 4:
        return project(g, g.Tanh(project(g, x, width, 48)), 48, width)
    wide = g.Conv(x, g.weight(24, width, 3, 3, scale=0.1), pads=[1] * 4)
    return g.Conv(g.Tanh(wide), g.weight(width, 24, 1, 1, scale=0.2))


def layout(g, x):
    rank = len(g.sizes(x))
    return rank, g.width(x, 1 if rank == 4 else 2)


def typed(name, dtype, shape=None):
    return helper.make_tensor_value_info(name, type_code(dtype), shape)


def branch(g, x):
    shape, bodies = layout(g, x), {}
    for name in ("then_branch", "else_branch"):
        with g.subgraph() as nodes:
            y = widen_and_narrow(g, x, *shape)
        bodies[name] = helper.make_graph(nodes, name, [], [typed(y, g.dtype)])
    return g.If(g.Less(g.Size(x), g.constant(g.values(x)[BETWEEN].size)), **bodies)


def loop(g, x):
    """Carries the value through two trips, or stacks a result for each item of the batch."""
    (rank, width), stacks = layout(g, x), g.chance(0.4)
    trip, going, carried = g.name("trip"), g.name("going"), g.name("carried")
    with g.subgraph() as nodes:
        y = project(g, g.Tanh(g.MatMul(g.Gather(x, trip), g.weight(width, 48, scale=0.2))), 48, width) if stacks else ""
        y = y or widen_and_narrow(g, carried, rank, width)
        outputs = [typed(g.Identity(going), bool, []), typed(y, g.dtype)]
    inputs = [typed(trip, np.int64, []), typed(going, bool, [])] + [typed(carried, g.dtype)] * (not stacks)
    body = helper.make_graph(nodes, "body", inputs, outputs)
    if not stacks:
        return g.Loop(g.constant(2), g.constant(True, bool), x, body=body)
    require(rank == 3 and g.opset > 10)
    return g.Loop(extent(g, x, 0), g.constant(True, bool), body=body)


def scan(g, x):
    """A recurrence along the batch of an image, or the tokens of a sequence."""
    require(g.opset > 8 and g.is_filled(x))
    rank, width = layout(g, x)
    axis = 0 if rank == 4 else 1
    state, item = g.name("state"), g.name("item")
    start = reduce(g, "ReduceMean", x, [axis], keepdims=0)
    with g.subgraph() as nodes:
        after = g.Tanh(g.Add(g.Mul(state, g.real(0.5)), item))
        y = g.Neg(after) if rank == 4 else widen_and_narrow(g, after, 2, width)
    dims = [None] * (rank - 1)
    inputs, outputs = ([typed(name, g.dtype, dims) for name in names] for names in ((state, item), (after, y)))
    attributes = {f"scan_{end}_axes": [axis] for end in ("input", "output")}
    attributes |= {f"scan_{end}_directions": g.pick(None, [1]) for end in ("input", "output")}
    body = helper.make_graph(nodes, "body", inputs, outputs)
    return g.Scan(start, x, body=body, num_scan_inputs=1, results=2, **attributes)[1]


STEPS = [branch, loop, scan]
