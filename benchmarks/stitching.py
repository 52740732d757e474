"""What each way of joining tiles into an output of 256 MiB takes in ONNX Runtime on a CPU."""

import tempfile
from pathlib import Path

import onnx

from benchmarks.command import onnxfit

TILES, ROWS, WIDTH = 32, 512, 4096
WHOLE, STACK = f"[1, {TILES * ROWS}, {WIDTH}]", f"[{TILES}, 1, {ROWS}, {WIDTH}]"
CONSTANTS = f"""<int64 n = {{{TILES}}}, int64 zero = {{0}}, int64[1] first = {{0}},
    int64[3] part = {{1, {ROWS}, {WIDTH}}}, int64[3] all = {{1, {TILES * ROWS}, {WIDTH}}},
    int64[4] stack = {{{TILES}, 1, {ROWS}, {WIDTH}}}, int64[2] index = {{1, 1}}>"""
TILE = "v = Gather(x, i) t = Expand(v, part)"
SCAN = """Scan(x) <num_scan_inputs = 1, body = b (float v) => (float[?, ?, ?] t) { t = Expand(v, part) }>"""

# The shape of the output, and the nodes that give it.
WAYS = {
    "Concat of unrolled tiles": (
        WHOLE,
        " ".join(
            f"i{i} = Constant<value_int = {i}>() v{i} = Gather(x, i{i}) t{i} = Expand(v{i}, part)" for i in range(TILES)
        )
        + f" y = Concat<axis = 1>({', '.join(f't{i}' for i in range(TILES))})",
    ),
    "A Loop's sequence": (
        WHOLE,
        f"""e = SequenceEmpty() s = Loop(n, "", e) <body = b (int64 i, bool c, seq(float[?, ?, ?]) a)
            => (bool d, seq(float[?, ?, ?]) z) {{ d = Identity(c) {TILE} z = SequenceInsert(a, t) }}>
            y = ConcatFromSequence<axis = 1>(s)""",
    ),
    "A Loop's stack": (
        STACK,
        f"""y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[?, ?, ?] t) {{ d = Identity(c) {TILE} }}>""",
    ),
    "ScatterND into a carried value": (
        STACK,
        f"""x0 = Gather(x, zero) e = Expand(x0, stack)
            y = Loop(n, "", e) <body = b (int64 i, bool c, float[?, ?, ?, ?] a)
            => (bool d, float[?, ?, ?, ?] z) {{ d = Identity(c) {TILE} u = Unsqueeze(t, first) k = Reshape(i, index)
            z = ScatterND(a, k, u) }}>""",
    ),
    "Scan": (STACK, f"y = {SCAN}"),
    "Scan, then a Reshape": (WHOLE, f"s = {SCAN} y = Reshape(s, all)"),
}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "model.onnx"
        for name, (shape, nodes) in WAYS.items():
            graph = f"g (float[{TILES}] x) => (float{shape} y) {CONSTANTS} {{ {nodes} }}"
            onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}'), model)
            (row,) = onnxfit("bench", model, "--runs", 2)["models"]
            print(f"{name:32} {row['peak_bytes'] / (4 * TILES * ROWS * WIDTH):.2f} times the output", flush=True)


if __name__ == "__main__":
    main()
