"""A graph under construction. Each step runs in ONNX Runtime as it is added, so no shape rule is written here."""

import contextlib
import functools
import math
import random

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .runtime import FAILURES, session

MICROSOFT = "com.microsoft"
OPSETS = [7, 8, 9, 10, 11, 12, 13, 13, 14, 17, 17, 18, 18, 19, 20, 21, 21, 22, 23, 23, 23]
MIN, BETWEEN, MAX, BEYOND = range(4)  # the points at which a graph runs; the last is outside its profile
MOST_ELEMENTS = 30_000
LARGEST_VALUE = 1000  # far from the end of float16's range
TOLERANCES = {"float32": 2e-4, "float16": 5e-3, "bfloat16": 2e-2}


class Unsuitable(Exception):
    """The step does not apply to this value, or at this opset."""


def require(condition):
    if not condition:
        raise Unsuitable


def type_code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@functools.cache
def is_standard(op, opset):
    return onnx.defs.has(op, opset) and not onnx.defs.get_schema(op, opset).deprecated


class Graph:
    """`g.Relu(x)` adds a node and gives its result's name. A *size* is a tuple, with an extent for each point."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.pick(*OPSETS)
        self.points = 4 if self.chance(0.3) else 3
        self.dtype = np.float32  # of the constants that steps make
        self.nodes, self.constants, self.inputs, self.chain = [], [], [], []
        self.arrays = {}  # of the inputs and of some results, at each point
        self.symbols = {}  # by size
        self.inexact = set()  # constants that may move a little without a change of meaning
        self.traits = set()  # for the oracle and the jobs: the types in use, "quantised", "swamped rows"
        self.tolerance = TOLERANCES["float32"]
        self.count = 0
        self.settled = 0  # the nodes before this one are never run again
        self.read = set()  # by the later ones

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, prefix):
        self.count += 1
        return f"{prefix}_{self.count}"

    def rounds_to(self, kind):
        self.traits.add(kind)
        self.tolerance = max(self.tolerance, TOLERANCES[kind])

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return functools.partial(self.op, op)

    def op(self, op, *inputs, results=1, domain=None, **attributes):
        """With a domain, even the default one, ONNX need not know the operator. Attributes of None are left out."""
        require(domain is not None or is_standard(op, self.opset))
        outputs = [self.name(op) for _ in range(results)]
        self.nodes.append(helper.make_node(op, inputs, outputs, domain=domain, **attributes))
        self.read.update(inputs)
        return outputs[0] if results == 1 else outputs

    def constant(self, values, dtype=np.int64):
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), self.name("k")))
        return self.constants[-1].name

    def real(self, values):
        return self.constant(values, self.dtype)

    def measured(self, values, dtype=None):
        name = self.constant(values, dtype or self.dtype)
        self.inexact.add(name)
        return name

    def weight(self, *shape, scale=1.0):
        return self.measured(self.numbers.normal(size=shape) * scale)

    def dimension(self, least, most):
        size = least, self.random.randint(least, most), most, most + (3 if least < most else 0)
        return size[: self.points]

    def ramp(self, shape):
        """Tiles of it have different means."""
        return (self.numbers.normal(size=shape) + np.linspace(-1, 1, math.prod(shape)).reshape(shape)).astype(
            self.dtype
        )

    def input(self, sizes, make=None):
        """Equal sizes share a name. `make` gives the array for a shape."""
        sizes = [(size,) * self.points if isinstance(size, int) else size for size in sizes]
        require(all(size[MIN] <= size[BETWEEN] <= size[MAX] for size in sizes))
        dims = [s[0] if len(set(s)) == 1 else self.symbols.setdefault(s, f"d{len(self.symbols)}") for s in sizes]
        name = self.name("x")
        self.arrays[name] = [(make or self.ramp)(shape) for shape in zip(*sizes, strict=True)]
        self.inputs.append(helper.make_tensor_value_info(name, type_code(self.arrays[name][0].dtype), dims))
        return name

    def feeds(self, point):
        return {value.name: self.arrays[value.name][point] for value in self.inputs}

    def values(self, x):
        """The arrays of `x` at each point."""
        if x not in self.arrays:
            nodes = self.nodes[self.settled :]
            known = sorted(self.read & self.arrays.keys() - {y for node in nodes for y in node.output})
            constants = [constant for constant in self.constants if constant.name in self.read]
            model = self.assemble(nodes, map(self.declaration, known), [onnx.ValueInfoProto(name=x)], constants)
            try:
                step = session(model)
                feeds = ({name: self.arrays[name][point] for name in known} for point in range(self.points))
                self.arrays[x] = [step.run(None, one)[0] for one in feeds]
            except FAILURES as error:
                raise Unsuitable(str(error)) from error
        return self.arrays[x]

    def sizes(self, x):
        return list(zip(*(array.shape for array in self.values(x)), strict=True))

    def width(self, x, axis):
        """The extent of an axis that must be static."""
        size = self.sizes(x)[axis]
        require(len(set(size)) == 1 and size[0] > 0)
        return size[0]

    def is_filled(self, x):
        """ONNX Runtime ends the process on empty operands of some kernels."""
        return all(array.size for array in self.values(x))

    def is_finite(self, x):
        return all(np.isfinite(array).all() for array in self.values(x))

    def attempt(self, step, x):
        """The step's result, or None, with the graph as it was, if it is unsuitable or ONNX Runtime refuses it."""
        before = {name: list(getattr(self, name)) for name in ("nodes", "constants", "inputs")}
        before |= {"traits": set(self.traits), "tolerance": self.tolerance, "dtype": self.dtype}
        self.settled, self.read = len(self.nodes), set()
        try:
            y = step(self, x)
            arrays = self.values(y)
            require(arrays[MAX].size in range(1, MOST_ELEMENTS) and len({array.ndim for array in arrays}) == 1)
            require(all(np.abs(array[np.isfinite(array)]).max(initial=0) < LARGEST_VALUE for array in arrays))
            return y
        except Unsuitable:
            vars(self).update(before)
            return None

    @contextlib.contextmanager
    def subgraph(self):
        """Collects the nodes that are added meanwhile. They cannot be asked for their sizes."""
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer

    def declaration(self, x):
        array = self.arrays[x][0]
        return helper.make_tensor_value_info(x, type_code(array.dtype), [None] * array.ndim)

    def assemble(self, nodes, inputs, outputs, constants):
        opsets = [helper.make_opsetid("", self.opset)]
        opsets += [helper.make_opsetid(MICROSOFT, 1)] * any(node.domain for node in nodes)
        graph = helper.make_graph(nodes, "random", list(inputs), list(outputs), constants)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def model(self, results):
        return self.assemble(self.nodes, self.inputs, map(self.declaration, results), self.constants)
