"""What `--target ort-cuda` makes of fp16. On a CPU, `verify` runs standard operators in place of CUDA's."""

from collections import Counter

import onnx
import pytest
from graphs import Graph, weights

CHANNELS, WIDTH = 16, 2560
PROFILE = ["--minShapes=x:1x16x2x2", "--maxShapes=x:3x16x30x22"]
FLAGS = ["--target", "ort-cuda", "--fp16"]


def group_norm(g, x, groups=4, rank=4, activates=True):
    view = g.InstanceNormalization(g.Reshape(x, [0, groups, -1]), 1 + weights(groups) / 4, weights(groups))
    column = weights(CHANNELS, *[1] * (rank - 2))
    y = g.Add(g.Mul(g.Reshape(view, g.Shape(x)), 1 + column / 4), column)
    return g.Mul(y, g.Sigmoid(y)) if activates else y


def conv(g, x, *kernel, channels=CHANNELS, **attributes):
    attributes.setdefault("pads", [k // 2 for k in kernel] * 2)
    return g.Conv(x, weights(CHANNELS, channels, *kernel), weights(CHANNELS), **attributes)


def gated(g, tokens, gelu, swapped=False):
    wide = g.Add(weights(WIDTH), g.MatMul(tokens, weights(CHANNELS, WIDTH) * 10))
    halves = [g.Slice(wide, [start], [start + WIDTH // 2], [-1]) for start in (0, WIDTH // 2)]
    value, gate = halves[::-1] if swapped else halves
    return g.MatMul(g.Mul(value, gelu(g, gate)), weights(WIDTH // 2, CHANNELS) / 10)


def spelled_gelu(g, x, half=0.5):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)), half)


def on_tokens(g, x, block):
    tokens = g.Transpose(g.Reshape(x, [0, CHANNELS, -1]), perm=[0, 2, 1])
    return g.Add(x, g.Reshape(g.Transpose(block(tokens), perm=[0, 2, 1]), g.Shape(x)))


def unet(g, x):
    skip = conv(g, group_norm(g, conv(g, x, 3, 3)), 1, 1)
    coarse = conv(g, skip, 3, 3, strides=[2, 2])
    coarse = on_tokens(g, group_norm(g, coarse, activates=False), lambda tokens: gated(g, tokens, spelled_gelu))
    both = g.Concat(g.Resize(coarse, None, [1.0, 1, 2, 2], mode="nearest"), skip, axis=1)
    return conv(g, both, 3, 3, channels=2 * CHANNELS)


def across_frames(g, x):
    clip = g.Unsqueeze(g.Transpose(conv(g, x, 3, 3), perm=[1, 0, 2, 3]), [0])
    clip = conv(g, group_norm(g, clip, rank=5), 3, 1, 1)
    return conv(g, g.Transpose(g.Squeeze(clip, [0]), perm=[1, 0, 2, 3]), 3, 3)


def gelu_of_images(g, x):
    rows = g.Transpose(conv(g, x, 3, 3, channels=1, group=CHANNELS), perm=[0, 2, 3, 1])
    return gated(g, rows, lambda g, gate: g.Gelu(gate))


def near_misses(g, x):
    """Odd groups, uneven padding, halves in the other order, another constant and the other GELU."""
    x = conv(g, group_norm(g, x, groups=CHANNELS), 3, 3, pads=[2, 1, 0, 1])
    x = on_tokens(g, x, lambda tokens: gated(g, tokens, spelled_gelu, swapped=True))
    x = on_tokens(g, x, lambda tokens: gated(g, tokens, lambda g, gate: spelled_gelu(g, gate, 0.4)))
    return on_tokens(g, x, lambda tokens: gated(g, tokens, lambda g, gate: g.Gelu(gate, approximate="tanh")))


FUSED = {
    unet: {"NhwcConv": 3, "GroupNorm": 2, "BiasSplitGelu": 1},
    across_frames: {"NhwcConv": 3, "GroupNorm": 1},
    gelu_of_images: {"NhwcConv": 1, "BiasSplitGelu": 1},
    near_misses: {},
}


def fitted(cli, folder, body, *flags):
    g = Graph(opset=20)
    original = g.save(folder / "original.onnx", g.Identity(body(g, g.input("x", ["n", CHANNELS, "h", "w"])), out="y"))
    cli("fit", original, "-o", folder / "fitted.onnx", *PROFILE, *FLAGS, *flags)
    return original, folder / "fitted.onnx"


def verified(cli, *arguments, provider, status=0):
    done = cli("verify", *arguments, *PROFILE, "--provider", provider, status=None)
    if "cannot use CUDA" in done.stderr:
        pytest.skip("needs ONNX Runtime's CUDA provider and a GPU")
    assert done.returncode == status, done.stdout + done.stderr
    return " ".join(done.stdout.split())


@pytest.mark.parametrize("provider", ["cpu", "cuda"])
@pytest.mark.parametrize("body", FUSED, ids=lambda body: body.__name__)
def test_fused_operators_keep_the_results(cli, tmp_path, body, provider):
    original, path = fitted(cli, tmp_path, body)
    assert Counter(node.op_type for node in onnx.load(path).graph.node if node.domain) == FUSED[body]
    report = verified(cli, original, path, provider=provider)
    assert ("--provider cuda" in report) == (provider == "cpu" and bool(FUSED[body]))


@pytest.mark.parametrize("body", [unet, across_frames], ids=lambda body: body.__name__)
def test_activations_are_transposed_only_at_the_ends(cli, tmp_path, body):
    graph = onnx.load(fitted(cli, tmp_path, body)[1]).graph
    constants = {weight.name for weight in graph.initializer}
    for node in graph.node:
        if constants.issuperset(node.input):
            constants.update(node.output)
    assert sum(node.op_type == "Transpose" and node.input[0] not in constants for node in graph.node) == 2


@pytest.mark.parametrize("provider", ["cpu", "cuda"])
def test_convolutions_with_their_channels_last_are_cut_too(cli, tmp_path, provider):
    def enlarge(g, x):
        large = conv(g, g.Resize(conv(g, x, 3, 3), None, [1.0, 1, 4, 4], mode="nearest"), 3, 3)
        return conv(g, g.LeakyRelu(large), 5, 5, strides=[4, 4])

    original, path = fitted(cli, tmp_path, enlarge, "--max-elements", 60_000)
    graph = onnx.load(path).graph
    while loops := [node for node in graph.node if node.op_type == "Loop"]:
        graph = loops[0].attribute[0].g
    assert [node.op_type for node in graph.node if "Conv" in node.op_type] == ["NhwcConv"] * 2
    verified(cli, original, path, provider=provider)


def test_verify_finds_a_fault_among_the_moved_channels(cli, tmp_path):
    original, path = fitted(cli, tmp_path, unet)
    model = onnx.load(path)
    norm = next(node for node in model.graph.node if node.op_type == "GroupNorm")
    next(attribute for attribute in norm.attribute if attribute.name == "activation").i = 0
    onnx.save(model, path)
    sigmoid = next(node for node in onnx.load(original).graph.node if node.op_type == "Sigmoid")
    activated = next(node for node in onnx.load(original).graph.node if sigmoid.output[0] in node.input)
    assert f"ends in '{activated.output[0]}'" in verified(cli, original, path, provider="cpu", status=1)
