"""One stage in ONNX Runtime, in whichever process runs it."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from onnxfit._commands import kernels_library

# ONNX Runtime is imported only by a process that runs a stage.
if TYPE_CHECKING:
    import onnxruntime

Provider = str | tuple[str, dict[str, Any]]
Values = Mapping[str, Any]
BFLOAT16 = 16  # in ONNX's TensorProto


class PipelineError(RuntimeError):
    """A stage could not be loaded or run. Other requests are not affected by a failed one."""

    __module__ = "onnxfit"


class Port(NamedTuple):
    """An input or output, with the members of onnxruntime.NodeArg."""

    name: str
    type: str
    shape: list[int | str | None]


class Ports(NamedTuple):
    inputs: list[Port]
    optional_inputs: list[Port]
    outputs: list[Port]


@dataclass(frozen=True)
class Bfloat16:
    """NumPy has no such type, so it passes between stages as its bits."""

    bits: np.ndarray


def _to_runtime(value: Any) -> onnxruntime.OrtValue:
    import onnxruntime

    if isinstance(value, Bfloat16):
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(value.bits, BFLOAT16)
    return value if isinstance(value, onnxruntime.OrtValue) else onnxruntime.OrtValue.ortvalue_from_numpy(value)


def _from_runtime(value: onnxruntime.OrtValue) -> Any:
    if value.element_type() != BFLOAT16:
        return value.numpy()
    bits = np.empty(value.shape(), np.uint16)
    ctypes.memmove(bits.ctypes.data, value.data_ptr(), bits.nbytes)
    return Bfloat16(bits)


@dataclass
class Stage:
    """Loads its file on first use, so it can be sent to another process before that."""

    file: str
    providers: Sequence[Provider]
    threads: int | None
    calls_kernels: bool

    @property
    def provider(self) -> str:
        first = self.providers[0]
        return first if isinstance(first, str) else first[0]

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads or 0
        # Idle threads would take the cores from the next stage.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if self.calls_kernels:
            options.register_custom_ops_library(kernels_library())
        try:
            session = onnxruntime.InferenceSession(self.file, options, self.providers, enable_fallback=False)
        except Exception as error:
            raise PipelineError(f"cannot load '{self.file}': {error}") from None
        if self.provider not in session.get_providers():
            raise PipelineError(
                f"'{self.file}' is to run on {self.provider}, but ONNX Runtime has only {session.get_providers()}; "
                "install onnxruntime-gpu, or give providers=['CPUExecutionProvider']"
            )
        return session

    def ports(self) -> Ports:
        session = self._session
        sides = session.get_inputs(), session.get_overridable_initializers(), session.get_outputs()
        return Ports(*([Port(port.name, port.type, port.shape) for port in side] for side in sides))

    def run(self, feeds: Values) -> Values:
        session = self._session
        outputs = session.get_outputs()
        try:
            if any(port.type == "tensor(bfloat16)" for port in (*session.get_inputs(), *outputs)):
                values = session.run_with_ort_values(None, {name: _to_runtime(feeds[name]) for name in feeds})
                results = [_from_runtime(value) for value in values]
            else:
                results = session.run(None, feeds)
        except Exception as error:
            raise PipelineError(f"in '{self.file}': {error}") from None
        return {port.name: result for port, result in zip(outputs, results, strict=True)}
