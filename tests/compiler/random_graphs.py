"""Seeded random graphs, fitted under random limits and compared with the original in ONNX Runtime.

For a long run: python tests/compiler/random_graphs.py FIRST_SEED COUNT [PROCESSES]
"""

import json
import math
import multiprocessing
import random
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx.reference
import onnxfit
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

TOLERANCE = 2e-4
POINTS = 4  # min, two shapes between, max


class Graph:
    """Every value is [batch, channels, height, width], with its sizes known at each point."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.random.choice([11, 13, 17, 18, 21])
        self.nodes, self.weights, self.shapes = [], [], {}
        ranges = [self.random.choice([(1, 1), (1, 3), (2, 2)]), (2, 2), self.extent(), self.extent()]
        axes = [[a, *(self.random.randint(a, b) for _ in range(POINTS - 2)), b] for a, b in ranges]
        self.shapes["x"] = list(zip(*axes, strict=True))
        self.declared = [a if a == b else f"d{i}" for i, (a, b) in enumerate(ranges)]

    def extent(self):
        most = self.random.randint(12, 48)
        return self.random.choice([most, self.random.randint(1, 9)]), most

    def constant(self, values, dtype=np.int64):
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), f"k{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape, scale=1.0):
        return self.constant(self.numbers.normal(size=shape) * scale, np.float32)

    def op(self, name, *inputs, **attributes):
        self.nodes.append(helper.make_node(name, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def like(self, value, source, changes=None):
        """Gives `value` the shape of `source`, with a function or number for each axis that changes."""
        rules = [(changes or {}).get(axis, lambda n: n) for axis in range(4)]
        self.shapes[value] = [
            tuple(rule(n) if callable(rule) else rule for rule, n in zip(rules, shape, strict=True))
            for shape in self.shapes[source]
        ]
        return value

    def channels(self, x):
        return self.shapes[x][0][1]

    def least(self, x, axis):
        return min(shape[axis] for shape in self.shapes[x])

    def reduce(self, name, x, axes):
        if self.opset < (13 if name == "ReduceSum" else 18):
            return self.op(name, x, axes=axes)
        return self.op(name, x, self.constant(axes))

    def conv(self, x, channels=None):
        c, out = self.channels(x), channels or self.random.choice([4, 8, 12, 16])
        kernel, strides, dilations, pads, changes = [], [], [], [0] * 4, {1: out}
        for i in (0, 1):
            k, s, d = (self.random.choice(one) for one in ([1, 2, 3, 3, 5], [1, 1, 1, 1, 2, 3], [1, 1, 1, 2]))
            reach = (k - 1) * d
            pads[i] = self.random.choice([reach // 2, self.random.randint(0, reach)])
            pads[i + 2] = reach - pads[i]
            kernel, strides, dilations = [*kernel, k], [*strides, s], [*dilations, d]
            changes[i + 2] = lambda n, s=s: (n - 1) // s + 1
        group = self.random.choice([1, 1, math.gcd(c, out)])
        w = self.weight(out, c // group, *kernel, scale=(c // group * math.prod(kernel)) ** -0.5)
        y = self.op("Conv", x, w, self.weight(out), strides=strides, dilations=dilations, pads=pads, group=group)
        return self.like(y, x, changes)

    def deconv(self, x):
        k, s, p = self.random.choice([(2, 2, 0), (4, 2, 1), (3, 1, 1), (3, 2, 0)])
        w = self.weight(self.channels(x), 4, k, k, scale=(self.channels(x) * k) ** -0.5)
        y = self.op("ConvTranspose", x, w, strides=[s, s], pads=[p] * 4)
        return self.like(y, x, {1: 4} | dict.fromkeys((2, 3), lambda n: (n - 1) * s + k - 2 * p))

    def pool(self, x):
        s = self.random.choice([1, 2])
        y = self.op(
            self.random.choice(["MaxPool", "AveragePool"]), x, kernel_shape=[3, 3], strides=[s, s], pads=[1] * 4
        )
        return self.like(y, x, dict.fromkeys((2, 3), lambda n: (n - 1) // s + 1))

    def resize(self, x):
        scale = self.random.choice([2, 2, 1.5, 0.5 if min(self.least(x, 2), self.least(x, 3)) > 3 else 2])
        mode = self.random.choice(["half_pixel", "asymmetric", "align_corners"])
        scales = self.constant([1, 1, scale, scale], np.float32)
        kind = self.random.choice(["linear", "cubic" if mode == "align_corners" else "nearest"])
        y = self.op("Resize", x, self.constant([], np.float32), scales, mode=kind, coordinate_transformation_mode=mode)
        return self.like(y, x, dict.fromkeys((2, 3), lambda n: int(n * scale)))

    def shuffle(self, x):
        if self.channels(x) % 4:
            return self.unary(x)
        y = self.op("DepthToSpace", x, blocksize=2, mode=self.random.choice(["DCR", "CRD"]))
        return self.like(y, x, {1: self.channels(x) // 4, 2: lambda n: 2 * n, 3: lambda n: 2 * n})

    def pad(self, x):
        mode, axis = self.random.choice(["constant", "edge", "reflect"]), self.random.choice([2, 3])
        most = min(3, self.least(x, axis) - 1) if mode == "reflect" else 3
        pads = [0] * 8
        pads[axis], pads[axis + 4] = self.random.randint(0, most), self.random.randint(0, most)
        return self.like(self.op("Pad", x, self.constant(pads), mode=mode), x, {axis: lambda n: n + sum(pads)})

    def slice(self, x):
        axis = self.random.choice([1, 2, 3])
        start = self.random.randint(0, min(3, self.least(x, axis) - 1))
        end, step = self.random.choice([2**63 - 1, 2**63 - 1, start + 5]), self.random.choice([1, 1, 2])
        if self.random.random() < 0.2:
            start, end, step = -1, -(2**63) + 1, -1
        y = self.op("Slice", x, *(self.constant([one]) for one in (start, end, axis, step)))
        return self.like(y, x, {axis: lambda n: len(range(n)[start:end:step])})

    def gate(self, x):
        axis = self.random.choice([1, 2, 3])
        if any(shape[axis] % 2 for shape in self.shapes[x]) or (
            axis > 1 and len({s[axis] for s in self.shapes[x]}) > 1
        ):
            return self.unary(x)
        halves = [f"v{len(self.nodes)}", f"gate{len(self.nodes)}"]
        self.nodes.append(
            helper.make_node("Split", [x], halves, axis=axis, **{"num_outputs": 2} if self.opset >= 18 else {})
        )
        return self.like(self.op("Mul", halves[0], self.op("Sigmoid", halves[1])), x, {axis: lambda n: n // 2})

    def unary(self, x):
        return self.like(self.op(self.random.choice(["Relu", "Tanh", "Sigmoid", "Neg", "Erf", "Softplus"]), x), x)

    def swap(self, x):
        y = self.op("Transpose", x, perm=[0, 1, 3, 2])
        self.shapes[y] = [(b, c, w, h) for b, c, h, w in self.shapes[x]]
        return y

    def cropped_like(self, x, other):
        ends = self.op("Slice", self.op("Shape", other), self.constant([2]), self.constant([4]))
        return self.like(
            self.op("Slice", x, self.constant([0, 0]), ends, self.constant([2, 3])), other, {1: self.channels(x)}
        )

    def join(self, x):
        """A skip connection from any value that is at least as large, cropped as a U-Net does."""

        def covers(value):
            return all(a[2] >= b[2] and a[3] >= b[3] for a, b in zip(self.shapes[value], self.shapes[x], strict=True))

        other = self.random.choice([value for value in self.shapes if covers(value)])
        if [s[2:] for s in self.shapes[other]] != [s[2:] for s in self.shapes[x]] or self.random.random() < 0.3:
            other = self.cropped_like(other, x)
        if self.channels(other) == self.channels(x):
            return self.like(self.op(self.random.choice(["Add", "Sub", "Max"]), x, other), x)
        return self.like(self.op("Concat", x, other, axis=1), x, {1: self.channels(x) + self.channels(other)})

    def stack(self, x):
        axis = self.random.choice([2, 3])
        return self.like(self.op("Concat", x, self.unary(x), axis=axis), x, {axis: lambda n: 2 * n})

    def norm(self, x):
        c = self.channels(x)
        groups = self.random.choice([g for g in (1, 2, 4, c) if c % g == 0])
        scale, bias = self.weight(groups), self.weight(groups)
        if groups == c:
            return self.like(self.op("InstanceNormalization", x, scale, bias, epsilon=0.1), x)
        flat = self.op("Reshape", x, self.constant([0, groups, -1]))
        y = self.op("InstanceNormalization", flat, scale, bias, epsilon=0.1)
        return self.like(self.op("Reshape", y, self.op("Shape", x)), x)

    def softmax(self, x):
        return self.like(self.op(self.random.choice(["Softmax", "LogSoftmax"]), x, axis=self.random.randint(1, 3)), x)

    def centre(self, x):
        axes = self.random.sample(range(4), self.random.randint(1, 3))
        name = self.random.choice(["ReduceMean", "ReduceMax", "ReduceMin", "ReduceLogSumExp"])
        return self.like(self.op("Add", x, self.op("Tanh", self.reduce(name, x, axes))), x)

    def linear(self, x):
        c, out = self.channels(x), self.random.choice([4, 16])
        y = self.op("MatMul", self.op("Transpose", x, perm=[0, 2, 3, 1]), self.weight(c, out, scale=c**-0.5))
        return self.like(self.op("Transpose", y, perm=[0, 3, 1, 2]), x, {1: out})

    def attend(self, x):
        c, (_, _, h, w) = self.channels(x), self.shapes[x][-1]
        if h * w > 600:
            return self.pool(x)
        heads = self.random.choice([g for g in (1, 2) if c % g == 0])
        keys = self.op("Reshape", self.op("Tanh", x), self.constant([0, heads, c // heads, -1]))
        queries = self.op("Transpose", keys, perm=[0, 1, 3, 2])
        scores = self.op("Mul", self.op("MatMul", queries, keys), self.constant(0.7, np.float32))
        if self.opset > 13 and self.random.random() < 0.4:
            hidden = self.op("Expand", self.constant(-np.inf, np.float32), self.op("Shape", scores))
            scores = self.op("Add", scores, self.op("Trilu", hidden, self.constant(1)))
        mixed = self.op("MatMul", self.op("Softmax", scores, axis=3), queries)
        return self.like(self.op("Reshape", self.op("Transpose", mixed, perm=[0, 1, 3, 2]), self.op("Shape", x)), x)

    def outer(self, x):
        """A broadcast product of the tensor with itself, summed again."""
        if math.prod(self.shapes[x][-1]) * self.shapes[x][-1][3] > 500_000:
            return self.unary(x)
        soft = self.op("Tanh", x)
        a, b = (self.op("Reshape", soft, self.constant(shape)) for shape in ([0, 0, 0, -1, 1], [0, 0, 0, 1, -1]))
        pairs = self.op(self.random.choice(["Sub", "Add", "Mul"]), a, b)
        pairs = self.op("Mul", pairs, self.random.choice([a, b, pairs]))
        total = self.reduce("ReduceMean", pairs, [self.random.choice([3, 4])])
        return self.like(self.op("Reshape", total, self.op("Shape", x)), x)

    def branch(self, x):
        """The same few nodes in both branches of an If, or as the body of a Loop."""
        outer, is_loop = self.nodes, self.random.random() < 0.5
        known, bodies = dict(self.shapes), []
        for _ in range(1 if is_loop else 2):
            first = len(outer)
            carried = f"carried{first}" if is_loop else x
            self.shapes[carried] = self.shapes[x]
            wide = self.op("Conv", carried, self.weight(24, self.channels(x), 3, 3, scale=0.1), pads=[1] * 4)
            y = self.op("Conv", self.op("Tanh", wide), self.weight(self.channels(x), 24, 1, 1, scale=0.2))
            inputs, outputs = [], [helper.make_tensor_value_info(y, TensorProto.FLOAT, None)]
            if is_loop:
                names = [
                    (f"trip{first}", TensorProto.INT64, []),
                    (f"go{first}", TensorProto.BOOL, []),
                    (carried, TensorProto.FLOAT, None),
                ]
                inputs = [helper.make_tensor_value_info(*one) for one in names]
                outputs.insert(
                    0, helper.make_tensor_value_info(self.op("Identity", f"go{first}"), TensorProto.BOOL, [])
                )
            bodies.append(helper.make_graph(outer[first:], "body", inputs, outputs))
            outer[first:] = [None] * len(outer[first:])  # keeps later names distinct
        self.shapes = known
        if is_loop:
            return self.like(self.op("Loop", self.constant(2), self.constant(True, bool), x, body=bodies[0]), x)
        is_small = self.op("Less", self.op("Size", "x"), self.constant(math.prod(self.shapes["x"][1])))
        return self.like(self.op("If", is_small, then_branch=bodies[0], else_branch=bodies[1]), x)

    def end(self, x):
        if self.random.random() < 0.6:
            return self.conv(x, 1)
        name = self.random.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2", "ReduceL1"])
        return self.reduce(name, x, self.random.sample(range(1, 4), self.random.randint(1, 3)))

    def model(self):
        steps = [self.conv, self.unary, self.join, self.norm] * 3 + [
            self.deconv,
            self.pool,
            self.resize,
            self.shuffle,
            self.pad,
            self.slice,
            self.gate,
            self.swap,
            self.stack,
            self.softmax,
            self.centre,
            self.linear,
            self.attend,
            self.outer,
            self.branch,
        ]
        chain = [self.conv("x", 16)]
        for _ in range(self.random.randint(1, 12)):
            is_large = math.prod(self.shapes[chain[-1]][-1]) > 100_000
            chain.append(self.pool(chain[-1]) if is_large else self.random.choice(steps)(chain[-1]))
        self.results = [self.end(x) for x in (chain[-1], *self.random.sample(chain, self.random.choice([0, 0, 1, 2])))]
        graph = helper.make_graph(
            [node for node in self.nodes if node is not None],
            "random",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, self.declared)],
            [helper.make_tensor_value_info(y, TensorProto.FLOAT, [None] * 4) for y in self.results],
            self.weights,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)


def session(path, optimized):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def in_float64(model, x):
    """ONNX's own evaluator on a widened copy. It is slow, so it only settles disagreements."""
    scales = {node.input[2] for node in model.graph.node if node.op_type == "Resize"}
    for weight in model.graph.initializer:
        if weight.data_type == TensorProto.FLOAT and weight.name not in scales:
            weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight).astype(float), weight.name))
    return onnx.reference.ReferenceEvaluator(model).run(None, {"x": x.astype(float)})


def error_of(got, want):
    return np.abs(want - got).max() / max(np.abs(want).max(), 1)


def eager_loops(folder):
    """A target that makes a Loop of every pass that can be one."""
    path = folder / "loops.json"
    path.write_text(json.dumps({"format": 1, "extends": "portable", "loops_from_nodes": 1}))
    return str(path)


def check(seed, folder):
    """Returns "fitted", "refused" if there is no plan, or "missed" if the tiles passed what their plan promised."""
    graph = Graph(seed)
    original, fitted = folder / f"{seed}.onnx", folder / f"{seed}.fitted.onnx"
    onnx.save(graph.model(), original)
    points = graph.shapes["x"]
    job = {f"{end}_shapes": {"x": points[i]} for end, i in (("min", 0), ("opt", 1), ("max", -1))}
    job["target"] = graph.random.choice(["portable", eager_loops(folder), "ort-cpu"])
    before = onnxfit.inspect(original, **job).data
    share = graph.random.choice([2, 3, 4, 6, 10])
    # Inputs and outputs exist whole, so the limits leave room for them.
    ends = [4 * math.prod(points[-1]), *(t["bytes"] for t in before["tensors"] if t["name"] in graph.results)]
    if graph.random.random() < 0.6:
        job["max_elements"] = max(before["tensors"][0]["elements"] // share, max(ends) // 4)
    else:
        fixed = before["weight_bytes"] + 2 * sum(ends)
        job["memory"] = fixed + max(before["peak_bytes"] - fixed, 0) // share
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # budgets this small leave no room
            onnxfit.fit(original, fitted, **job)
    except onnxfit.DoesNotFit as error:
        assert "after rewriting" not in str(error), f"{job}: {error}"
        return "missed" if "constants that place them" in str(error) else "refused"
    onnx.checker.check_model(fitted)
    # ONNX Runtime's optimizer takes longer than all the rest.
    whole, tiled = session(original, False), session(fitted, seed % 4 == 0)
    beyond = [n if isinstance(name, int) else n + 3 for n, name in zip(points[-1], graph.declared, strict=True)]
    for shape in [*points, beyond]:
        x = graph.numbers.normal(size=shape) + np.linspace(-1, 1, math.prod(shape)).reshape(shape)
        feeds = {"x": x.astype(np.float32)}
        try:
            results = zip(whole.run(None, feeds), tiled.run(None, feeds), strict=True)
        except Exception:
            if shape is beyond:  # outside the profile, failing loudly is allowed
                continue
            raise
        for output, (want, got) in enumerate(results):
            assert want.shape == got.shape, f"{job}: at {shape}, {got.shape} is not {want.shape}"
            if error_of(got, want) < TOLERANCE:
                continue
            # ONNX Runtime's long sums of like terms drift. The fitted model may not be the one that is further off.
            exact = in_float64(onnx.load(original), feeds["x"])[output]
            assert error_of(want, exact) < 10 * TOLERANCE, f"{job}: the references disagree at {shape}"
            assert error_of(got, exact) <= error_of(want, exact), f"{job}: off by {error_of(got, exact)} at {shape}"
    return "fitted"


def outcome(seed):
    with tempfile.TemporaryDirectory() as folder:
        try:
            return check(seed, Path(folder))
        except Exception as error:
            print(f"seed {seed}: {type(error).__name__} {' '.join(str(error).split())[:420]}", flush=True)
            return "failed"


if __name__ == "__main__":
    first, count, *processes = map(int, sys.argv[1:])
    with multiprocessing.Pool(*processes) as pool:
        outcomes = Counter(pool.imap_unordered(outcome, range(first, first + count)))
    print(dict(outcomes))
    sys.exit(1 if outcomes["failed"] else 0)
