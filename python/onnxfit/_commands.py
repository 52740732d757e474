"""The commands. Their keywords are the command line's flags; docs/reference.md describes them."""

import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import _onnxfit_libraries as libraries

from onnxfit import _native
from onnxfit._arguments import (
    Arrays,
    File,
    Model,
    Names,
    Ranges,
    Shapes,
    Size,
    job_of,
    name_list,
    packed,
    path_or_bytes,
)
from onnxfit._results import FitResult, Inspection, R, SplitResult, Verification, result_of

_native.set_libraries(libraries.onnxruntime(), libraries.kernels())


def _warned(result: R) -> R:
    for message in result.data["warnings"]:
        warnings.warn(message, stacklevel=3)
    return result


def inspect(
    model: Model,
    *,
    min_shapes: Shapes | None = None,
    opt_shapes: Shapes | None = None,
    max_shapes: Shapes | None = None,
    shapes: Shapes | None = None,
    dims: Ranges | None = None,
    bounds: Ranges | None = None,
    slice_outputs: Names = (),
    drop_outputs: Names = (),
    from_log: File | None = None,
    target: File | None = None,
    max_elements: int | None = None,
    max_bytes: Size | None = None,
    memory: Size | None = None,
    html: File | None = None,
    inputs: Arrays | None = None,
    stream_weights: bool = False,
) -> Inspection:
    """Find the tensors that are too large, and the peak memory, of a model or a folder of stages. Raises InputError."""
    profile = min_shapes, opt_shapes, max_shapes, shapes
    outputs = slice_outputs, drop_outputs
    job = job_of(
        profile, (dims, bounds), outputs, from_log, memory, target, max_elements, max_bytes, html, stream_weights
    )
    return _warned(result_of(Inspection, _native.inspect(path_or_bytes(model), job, packed(inputs))))


def _precision(fp16: bool, bf16: bool, convert_io: bool, keep_nodes: Names, keep_ops: Names) -> dict[str, bool]:
    if fp16 and bf16:
        raise _native.InputError("fp16 excludes bf16; drop one")
    if (convert_io or keep_nodes or keep_ops) and not (fp16 or bf16):
        raise _native.InputError("convert_io, keep_nodes and keep_ops need fp16 or bf16")
    return dict(fp16=fp16, bf16=bf16, convert_io=convert_io)


def fit(
    model: Model,
    output: File,
    *,
    min_shapes: Shapes | None = None,
    opt_shapes: Shapes | None = None,
    max_shapes: Shapes | None = None,
    shapes: Shapes | None = None,
    dims: Ranges | None = None,
    bounds: Ranges | None = None,
    slice_outputs: Names = (),
    drop_outputs: Names = (),
    from_log: File | None = None,
    target: File | None = None,
    max_elements: int | None = None,
    max_bytes: Size | None = None,
    memory: Size | None = None,
    html: File | None = None,
    fp16: bool = False,
    bf16: bool = False,
    convert_io: bool = False,
    keep_nodes: Sequence[str] = (),
    keep_ops: Sequence[str] = (),
    inputs: Arrays | None = None,
    kernels: bool = False,
    attention_operator: bool = False,
    exact_only: bool = False,
    reuse_data: bool = False,
    external_data: bool = False,
    dump_after: Sequence[str] = (),
    stop_after: int | None = None,
    stream_weights: bool = False,
) -> FitResult:
    """Write a model that keeps the limits. Raises DoesNotFit or InputError, and then has written nothing."""
    flags = _precision(fp16, bf16, convert_io, keep_nodes, keep_ops) | dict(kernels=kernels, exact_only=exact_only)
    profile = min_shapes, opt_shapes, max_shapes, shapes
    outputs = slice_outputs, drop_outputs
    job = job_of(
        profile, (dims, bounds), outputs, from_log, memory, target, max_elements, max_bytes, html, stream_weights
    )
    flags |= dict(attention_operator=attention_operator, reuse_data=reuse_data, external_data=external_data)
    if stop_after is not None and stop_after < 0:
        raise _native.InputError(f"stop_after is {stop_after}, but must be 0 or more")
    nodes, ops, dumps = map(name_list, (keep_nodes, keep_ops, dump_after))
    most = -1 if stop_after is None else stop_after
    report = _native.fit(path_or_bytes(model), Path(output), job, flags, nodes, ops, packed(inputs), dumps, most)
    return _warned(result_of(FitResult, report))


def split(
    model: Model,
    folder: File,
    *,
    memory: Size | None = None,
    devices: int | None = None,
    triton: bool = False,
    target: File | None = None,
    max_elements: int | None = None,
    max_bytes: Size | None = None,
    min_shapes: Shapes | None = None,
    opt_shapes: Shapes | None = None,
    max_shapes: Shapes | None = None,
    shapes: Shapes | None = None,
    dims: Ranges | None = None,
    bounds: Ranges | None = None,
    inputs: Arrays | None = None,
    from_log: File | None = None,
    slice_outputs: Names = (),
    drop_outputs: Names = (),
    kernels: bool = False,
    exact_only: bool = False,
    fp16: bool = False,
    bf16: bool = False,
    convert_io: bool = False,
    keep_nodes: Names = (),
    keep_ops: Names = (),
) -> SplitResult:
    """Write stages that each keep the limits. Raises DoesNotFit or InputError, and then has written nothing."""
    flags = _precision(fp16, bf16, convert_io, keep_nodes, keep_ops)
    flags |= dict(kernels=kernels, exact_only=exact_only, triton=triton)
    profile = min_shapes, opt_shapes, max_shapes, shapes
    job = job_of(
        profile, (dims, bounds), (slice_outputs, drop_outputs), from_log, memory, target, max_elements, max_bytes
    )
    nodes, ops = map(name_list, (keep_nodes, keep_ops))
    report = _native.split(path_or_bytes(model), Path(folder), job, flags, nodes, ops, packed(inputs), devices)
    return _warned(result_of(SplitResult, report))


def _on_disk(model: Model, spare: Path) -> Path:
    source = path_or_bytes(model)
    if isinstance(source, Path):
        return source
    spare.write_bytes(source)
    return spare


def verify(
    original: Model,
    fitted: Model,
    *,
    min_shapes: Shapes | None = None,
    opt_shapes: Shapes | None = None,
    max_shapes: Shapes | None = None,
    shapes: Shapes | None = None,
    dims: Ranges | None = None,
    bounds: Ranges | None = None,
    slice_outputs: Names = (),
    drop_outputs: Names = (),
    from_log: File | None = None,
    memory: Size | None = None,
    inputs: Arrays | None = None,
    expect: Arrays | None = None,
    provider: str = "cpu",
) -> Verification:
    """Check a fitted model against its original. Arrays go by name in a dict, or by position in a list."""
    profile = min_shapes, opt_shapes, max_shapes, shapes
    job = job_of(profile, (dims, bounds), (slice_outputs, drop_outputs), from_log, memory)
    with tempfile.TemporaryDirectory() as folder:
        first, second = _on_disk(original, Path(folder, "original.onnx")), _on_disk(fitted, Path(folder, "fitted.onnx"))
        return result_of(Verification, _native.verify(first, second, job, packed(inputs), packed(expect), provider))


def kernels_library() -> str:
    """The path to pass to onnxruntime.SessionOptions.register_custom_ops_library."""
    path = libraries.kernels()
    if path is None:
        raise FileNotFoundError("this onnxfit was built without its kernels; build it on Linux with ONNXFIT_KERNELS=ON")
    return str(path)
