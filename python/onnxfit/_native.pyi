from pathlib import Path

_Arrays = dict[str, tuple[str, tuple[int, ...], bytes]]

class InputError(ValueError): ...
class DoesNotFit(RuntimeError): ...

class Job:
    def __init__(
        self,
        shapes: tuple[list[str], ...],
        named: tuple[list[str], ...],
        words: tuple[str | None, ...],
        stream_weights: bool,
        /,
    ) -> None: ...

def inspect(model: Path | bytes, job: Job, inputs: _Arrays, /) -> tuple[str, str]: ...
def fit(
    model: Path | bytes,
    output: Path,
    job: Job,
    flags: dict[str, bool],
    keep_nodes: list[str],
    keep_ops: list[str],
    inputs: _Arrays,
    dump_after: list[str],
    stop_after: int,
    /,
) -> tuple[str, str]: ...
def split(
    model: Path | bytes,
    folder: Path,
    job: Job,
    flags: dict[str, bool],
    keep_nodes: list[str],
    keep_ops: list[str],
    inputs: _Arrays,
    devices: int | None,
    /,
) -> tuple[str, str]: ...
def manifest(folder: Path, /) -> tuple[list[str], list[str], list[tuple[str, bool]], str]: ...
def verify(
    original: Path, fitted: Path, job: Job, inputs: _Arrays, expected: _Arrays, provider: str, /
) -> tuple[str, str]: ...
def set_libraries(onnxruntime: Path | None, kernels: Path | None, /) -> None: ...
