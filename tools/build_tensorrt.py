#!/usr/bin/env python3
"""Fit models for TensorRT, build them with it and, given a GPU, compare them with ONNX Runtime.

Each MODEL.onnx has its MODEL.json beside it, as `python -m workloads` writes them. It uses the `tensorrt`
package, or else `tensorrt-rtx`, which builds without a GPU. --compare also needs PyTorch with CUDA, and runs
each engine at its min shapes. The command is $ONNXFIT, or `onnxfit`; other flags are passed on to `fit`.
"""

import argparse
import importlib
import importlib.util
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from check_fit import Shapes, Shortfall, compare, fit, random_inputs, run
from dry_run import parse_shapes

trt: Any = importlib.import_module("tensorrt" if importlib.util.find_spec("tensorrt") else "tensorrt_rtx")


class Log(trt.ILogger):
    def __init__(self) -> None:
        super().__init__()
        self.errors: list[str] = []
        self.activation_bytes = 0

    def log(self, severity: Any, message: str) -> None:
        if severity in (trt.ILogger.ERROR, trt.ILogger.INTERNAL_ERROR):
            self.errors.append(message)
        elif message.startswith("Total Activation Memory"):
            self.activation_bytes = int(message.split()[3])


def build(model: Path, profile: list[Shapes], log: Log) -> Any:
    builder, flags = trt.Builder(log), trt.NetworkDefinitionCreationFlag
    typed = hasattr(flags, "STRONGLY_TYPED")
    network = builder.create_network(1 << int(flags.STRONGLY_TYPED if typed else flags.EXPLICIT_BATCH))
    parser = trt.OnnxParser(network, log)
    if not parser.parse_from_file(str(model)):
        raise Shortfall(f"the parser refuses it: {parser.get_error(0)}")
    config, ranges = builder.create_builder_config(), builder.create_optimization_profile()
    inputs = [network.get_input(i) for i in range(network.num_inputs)]
    if not typed and any(tensor.dtype == trt.float16 for tensor in inputs):
        config.set_flag(trt.BuilderFlag.FP16)
    for tensor in inputs:
        ranges.set_shape(tensor.name, *(shapes[tensor.name] for shapes in profile))
    config.add_optimization_profile(ranges)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise Shortfall(f"the build fails: {' '.join(log.errors[:2])}")
    return plan


def run_engine(plan: Any, feeds: dict[str, np.ndarray], log: Log) -> list[np.ndarray]:
    torch = importlib.import_module("torch")
    runtime = trt.Runtime(log)
    engine = runtime.deserialize_cuda_engine(plan)
    context, buffers = engine.create_execution_context(), {}
    for name, array in feeds.items():
        context.set_input_shape(name, array.shape)
    for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        array = feeds[name] if name in feeds else np.zeros(tuple(context.get_tensor_shape(name)))
        buffers[name] = torch.from_numpy(array.astype(trt.nptype(engine.get_tensor_dtype(name)))).cuda()
        context.set_tensor_address(name, buffers[name].data_ptr())
    if not context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
        raise Shortfall(f"the engine does not run: {' '.join(log.errors[:2])}")
    return [buffer.cpu().numpy() for name, buffer in buffers.items() if name not in feeds]


def check(model: Path, options: argparse.Namespace, flags: list[str], scratch: Path) -> str:
    case = json.loads(model.with_suffix(".json").read_text())
    profile, fitted = [parse_shapes(case[end]) for end in ("min", "opt", "max")], scratch / "fitted.onnx"
    if not options.unfitted:
        fit(model, fitted, profile, "--target", options.target, *flags)
    log, start = Log(), time.monotonic()
    plan = build(model if options.unfitted else fitted, profile, log)
    outcome = f"built in {time.monotonic() - start:.0f} s, activations {log.activation_bytes >> 20:,} MiB"
    if options.compare:
        feeds = random_inputs(model, profile[0], case.get("ranges", {}))
        compare(run(model, feeds), run_engine(plan, feeds, log), is_coarse=True)  # TF32 keeps as many digits
        outcome += ", agrees with the original"
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", default=f"tensorrt-{trt.__version__}" if trt.__name__ == "tensorrt" else "tensorrt")
    parser.add_argument("--compare", action="store_true")
    parser.add_argument("--unfitted", action="store_true", help="build the models as they are")
    options, flags = parser.parse_known_args()
    print(trt.__name__, trt.__version__)
    failed = 0
    for model in options.models:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                print(f"ok    {model}: {check(model, options, flags, Path(scratch))}", flush=True)
        except Shortfall as error:
            failed += 1
            print(f"FAIL  {model}: {' '.join(str(error).split())[:400]}", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
