"""Random graphs of what `--kernels` fuses. Each can be built again in float64, as its own reference."""

import numpy as np
from graphs import Graph
from onnx import TensorProto, helper

END = 2**62
LEAST, MOST = {"b": 1, "n": 1, "m": 1}, {"b": 8, "n": 4096, "m": 4096}
LOW = -65504.0


class Blocks(Graph):
    """Independent blocks with an output each. A dimension is a number, or a name for a dynamic one."""

    def __init__(self, seed, dtype, computes_in=None):
        self.is_bfloat16 = np.dtype(dtype).name == "bfloat16"
        super().__init__(opset=22 if self.is_bfloat16 else 20)
        self.random, self.dtype, self.computes_in = np.random.default_rng(seed), dtype, computes_in or dtype
        self.dims, self.outputs = {}, []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def constant(self, value):
        if value is None or isinstance(value, str) or np.asarray(value).dtype != float:
            return super().constant(value)
        name = f"real_{len(self.constants)}"
        array = np.asarray(value).astype(self.dtype).astype(self.computes_in)
        self.constants.append(helper.make_tensor(name, self.real_type(), array.shape, array.tobytes(), raw=True))
        return name

    def real_type(self):
        return helper.np_dtype_to_tensor_dtype(np.dtype(self.computes_in))

    def real(self, value):
        return self.Cast(value, to=self.real_type())

    def noise(self, *dims):
        return self.random.normal(size=dims)

    def new(self, dims, dtype=None):
        """NumPy's files hold no bfloat16, so such an input is cast."""
        name = f"x{len(self.inputs)}"
        stored = dtype or (np.float32 if self.is_bfloat16 else self.dtype)
        self.dims[name] = dims, stored
        self.input(name, dims, stored)
        return name if dtype or stored == self.computes_in else self.real(name)

    def give(self, value):
        self.outputs.append(value if self.computes_in == np.float16 else self.Cast(value, to=TensorProto.FLOAT))

    def shapes(self, sizes):
        sized = {name: [sizes.get(dim, dim) for dim in dims] for name, (dims, _) in self.dims.items()}
        return {name: tuple(dims) for name, dims in sized.items()}

    def profile(self):
        ends = {"min": LEAST, "max": MOST}
        texts = {end: [f"{n}:{'x'.join(map(str, s))}" for n, s in self.shapes(at).items()] for end, at in ends.items()}
        return [f"--{end}Shapes={','.join(text)}" for end, text in texts.items()]

    def feeds(self, sizes):
        """Integers rise along the last axis, from 0 to 3. Truths are mostly true."""
        random, feeds = np.random.default_rng(list(sizes.values())), {}
        for name, shape in self.shapes(sizes).items():
            dtype = self.dims[name][1]
            if dtype == np.int64:
                feeds[name] = np.sort(random.integers(4, size=shape))
            elif dtype is bool:
                feeds[name] = np.arange(shape[-1]) <= random.integers(shape[-1], size=(*shape[:-1], 1))
            else:
                feeds[name] = random.normal(size=shape).astype(self.dtype).astype(dtype)
        return feeds

    def positions(self, value, axis):
        return self.Range(np.int64(0), self.Gather(self.Shape(value), np.int64(axis)), np.int64(1))


def unary(g, x, dims):
    name = g.pick("Tanh", "Sigmoid", "Relu", "Erf", "Neg", "Abs", "Sin", "HardSwish", "LeakyRelu", "Gelu")
    return getattr(g, name)(x, **({"approximate": g.pick("tanh", "none")} if name == "Gelu" else {})), dims


def binary(g, x, dims):
    other = g.new([g.pick(dim, dim, 1) for dim in dims][g.pick(0, 0, 1, len(dims) - 1) :])
    return g.pick(g.Add, g.Mul, g.Sub, g.Max, g.Min)(*g.pick((x, other), (other, x))), dims


def quotient(g, x, dims):
    return g.Div(x, g.Sqrt(g.Add(g.Pow(g.new(dims), 2.0), 1.0))), dims


def choice(g, x, dims):
    other = g.new(dims)
    condition = g.pick(g.Less, g.GreaterOrEqual)(other, 0.25)
    return g.Where(g.Or(condition, g.Not(g.new(dims[-1:], bool))), x, g.Clip(other, -0.5, 0.5)), dims


def norm(g, x, dims):
    if isinstance(dims[-1], str):
        return x, dims
    if g.pick(True, False):
        return g.LayerNormalization(x, 1 + g.noise(dims[-1]) / 4, g.noise(dims[-1]), epsilon=0.25), dims
    return g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [-1]), 0.25))), dims


def softmax(g, x, dims):
    return g.Add(g.Softmax(x, axis=-1), x), dims


def statistic(g, x, dims):
    g.give(g.Add(g.pick(g.ReduceMax, g.ReduceL2, g.ReduceSumSquare)(g.Abs(x), [-1], keepdims=g.pick(0, 1)), 1.0))
    return x, dims


def transpose(g, x, dims):
    order = [int(axis) for axis in g.random.permutation(len(dims) - g.pick(0, 1, 1))]
    order += range(len(order), len(dims))
    return g.Transpose(x, perm=order), [dims[axis] for axis in order]


def reshape(g, x, dims):
    if len(dims) > 3 and not any(isinstance(dim, str) for dim in dims[-2:]):
        tail, kept = [dims[-2] * dims[-1]], dims[:-2]
    elif len(dims) < 5 and not isinstance(dims[-1], str):
        first = g.pick(*[part for part in (1, 2, 3, 4, 5, 8) if dims[-1] % part == 0])
        tail, kept = [first, dims[-1] // first], dims[:-1]
    else:
        return x, dims
    return g.Reshape(x, [0] * len(kept) + tail), kept + tail


def on_a_fixed_axis(change):
    def step(g, x, dims):
        axis = g.pick(*[axis for axis, dim in enumerate(dims) if not isinstance(dim, str)])
        x, size = change(g, x, dims, axis)
        return x, [*dims[:axis], size, *dims[axis + 1 :]]

    return step


@on_a_fixed_axis
def sliced(g, x, dims, axis):
    start, step = min(g.pick(0, 1, 8, dims[axis] - 1), dims[axis] - 1), g.pick(1, 1, 2, 3, -1)
    size = len(range(start, dims[axis] if step > 0 else -1, step))
    return g.Slice(x, [start], [END if step > 0 else -END], [axis], [step]), size


@on_a_fixed_axis
def joined(g, x, dims, axis):
    more = g.pick(1, 3, 8) if axis == len(dims) - 1 else 1
    other = g.Tanh(g.new([*dims[:axis], more, *dims[axis + 1 :]]))
    return g.Concat(*g.pick((x, other), (other, x)), axis=axis), dims[axis] + more


@on_a_fixed_axis
def padded(g, x, dims, axis):
    pads = [g.pick(0, 1, 8 if axis == len(dims) - 1 else 1) for _ in range(2)]
    return g.Pad(x, pads, g.pick(None, 0.5), [axis]), dims[axis] + sum(pads)


@on_a_fixed_axis
def gathered(g, x, dims, axis):
    places = g.random.integers(-dims[axis], dims[axis], size=dims[axis])
    return g.Gather(x, places, axis=axis), dims[axis]


def with_more_tokens(g, x, dims):
    """Joined along a dynamic axis, and cut back to the same length."""
    axis = dims.index("n")
    both = g.Concat(g.new([dim if dim != "n" else "m" for dim in dims]), x, axis=axis)
    return g.Slice(g.Sin(both), [0], g.Shape(x, start=axis, end=axis + 1), [axis]), dims


def rotary(g, x, dims):
    if isinstance(dims[-1], str) or dims[-1] % 2:
        return x, dims
    if g.pick(True, False):
        first, second = g.Split(x, axis=-1, num_outputs=2, results=2)
        turned = g.Concat(g.Neg(second), first, axis=-1)
    else:
        first, second = (g.Unsqueeze(g.Slice(x, [start], [END], [-1], [2]), [-1]) for start in (0, 1))
        turned = g.Reshape(g.Concat(g.Neg(second), first, axis=-1), g.Shape(x))
    angles = g.new([dim if dim == "n" else 1 for dim in dims[:-1]] + dims[-1:])
    return g.Add(g.Mul(x, g.Cos(angles)), g.Mul(turned, g.Sin(angles))), dims


def product(g, x, dims):
    if isinstance(dims[-1], str) or (g.is_bfloat16 and dims[-1] % 8):
        return x, dims
    width = g.pick(8, 24, 64)
    y = g.Add(g.MatMul(x, g.noise(dims[-1], width) / dims[-1] ** 0.5), g.noise(width))
    return g.pick(lambda y: y, g.Relu, lambda y: g.Gelu(y, approximate="tanh"))(y), [*dims[:-1], width]


def residual(g, x, dims):
    y = g.Add(x, g.new(dims))
    z, _ = norm(g, y, dims)
    return g.Add(g.CumSum(g.Mul(z, 0.5), np.int64(dims.index("b"))) if g.dtype == np.float32 else z, y), dims


# These are always fused. ONNX Runtime could run few others in bfloat16.
FUSED = [unary, binary, quotient, choice, norm, sliced, joined, padded, gathered, rotary, product, residual]
STEPS = [*FUSED, norm, softmax, statistic, transpose, reshape, reshape, with_more_tokens]


def add_region(g):
    dims = ["b", "n", g.pick(6, 7, 20, 48, 64, 128, 320, 1030, 2048)]
    x = g.new(dims)
    for _ in range(g.random.integers(2, 8)):
        x, dims = g.pick(*FUSED if g.is_bfloat16 else STEPS)(g, x, dims)
    g.give(g.Add(x, 0.5))


def distances(g, q, k):
    """From each query to each key, where the last query stands at the last key."""
    rows, columns = g.positions(q, 2), g.positions(k, 2)
    offset = g.Sub(g.Gather(g.Shape(k), np.int64(2)), g.Gather(g.Shape(q), np.int64(2)))
    return g.Sub(g.Unsqueeze(g.Add(rows, offset), [1]), g.Unsqueeze(columns, [0]))


def padding(g, q, k, keys, heads):
    return g.Unsqueeze(g.new(["b", keys], bool), [1, 2])


def causal(g, q, k, keys, heads):
    return g.GreaterOrEqual(distances(g, q, k), np.int64(0))


def window(g, q, k, keys, heads):
    return g.LessOrEqual(g.Abs(distances(g, q, k)), np.int64(g.pick(3, 70)))


def segments(g, q, k, keys, heads):
    return g.Equal(g.Unsqueeze(g.new(["b", "n"], np.int64), [1, 3]), g.Unsqueeze(g.new(["b", keys], np.int64), [1, 2]))


def slopes(g, q, k, keys, heads):
    return g.Mul(g.real(g.Min(g.Abs(distances(g, q, k)), np.int64(64))), -(0.5 ** np.arange(3, heads + 3))[:, None, None])


def row_and_column(g, q, k, keys, heads):
    return g.Mul(g.new(["b", heads, "n", 1]), g.new(["b", 1, 1, keys]))


def table(g, q, k, keys, heads):
    apart = distances(g, q, k)
    near = g.Where(g.Less(g.Abs(apart), np.int64(4)), g.Abs(apart), g.Add(g.Div(g.Abs(apart), np.int64(9)), np.int64(4)))
    side = g.Mul(g.Cast(g.Greater(apart, np.int64(0)), to=TensorProto.INT64), np.int64(16))
    return g.Transpose(g.Gather(g.noise(32, heads), g.Add(g.Min(near, np.int64(15)), side)), perm=[2, 0, 1])


def stored(g, q, k, keys, heads):
    return g.new(["b", 1, "n", keys])


HIDING = [padding, causal, window, segments]
BIASES = [slopes, row_and_column, table, stored]


def add_attention(g):
    size, kv_heads, group = g.pick(16, 40, 64, 64, 128, 160), g.pick(1, 2), g.pick(1, 1, 3)
    heads, keys = kv_heads * group, g.pick("n", "m")
    sources = {length: g.new(["b", length, 16]) for length in sorted({"n", keys})}

    def project(length, count, repeats):
        y = g.Add(g.MatMul(sources[length], g.noise(16, count * size) / 4), g.noise(count * size) / 4)
        y = g.Transpose(g.Reshape(y, [0, 0, count, size]), perm=[0, 2, 1, 3])
        if repeats == 1:
            return y
        return g.Reshape(g.Expand(g.Unsqueeze(y, [2]), [1, 1, repeats, 1, 1]), [0, heads, -1, size])

    q, k, v = project("n", heads, 1), project(keys, kv_heads, group), project(keys, kv_heads, group)
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), size**-0.5)
    if bias := g.pick(None, None, None, *BIASES):
        scores = g.Add(scores, bias(g, q, k, keys, heads))
    kept = [g.pick(*HIDING)(g, q, k, keys, heads) for _ in range(g.pick(0, 1, 1, 2))]
    keep = g.And(*kept) if len(kept) == 2 else kept and kept[0]
    style = g.pick("added", "filled", "hidden") if kept else None
    if style == "added":
        # The first key stays clear, since 16 bits cannot tell scores apart beside so low a number.
        scores = g.Add(scores, g.Where(g.Or(keep, g.Equal(g.positions(k, 2), np.int64(0))), 0.0, LOW))
    elif style:
        scores = g.Where(keep, scores, LOW if style == "filled" else -np.inf)
    weights = g.Softmax(scores, axis=-1)
    if style == "hidden":
        weights = g.Where(g.IsNaN(weights), 0.0, weights)
    g.give(g.Add(g.Transpose(g.MatMul(weights, v), perm=[0, 2, 1, 3]), 0.5))
