"""From Python's objects to the words and bytes that the library reads."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from onnxfit import _native


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


File = str | os.PathLike[str]
Model = File | ModelProto
Shapes = str | Mapping[str, Sequence[int]]
Ranges = str | Mapping[str, int | Sequence[int]]
Names = str | Sequence[str]
Size = int | str
Arrays = Mapping[str, ArrayLike] | Sequence[ArrayLike] | ArrayLike


def path_or_bytes(model: Model) -> Path | bytes:
    if isinstance(model, str | os.PathLike):
        return Path(model)
    if not hasattr(model, "SerializeToString"):
        raise TypeError(f"a model is a path or an onnx.ModelProto, not {type(model).__name__}")
    return model.SerializeToString()


def shape_lists(shapes: Shapes | None) -> list[str]:
    if isinstance(shapes, Mapping):
        return [f"'{name}':{'x'.join(map(str, dims)) or 'scalar'}" for name, dims in shapes.items()]
    return [] if shapes is None else [shapes]


def range_lists(ranges: Ranges | None) -> list[str]:
    if isinstance(ranges, Mapping):
        return [f"{name}={':'.join(map(str, np.atleast_1d(sizes)))}" for name, sizes in ranges.items()]
    return [] if ranges is None else [ranges]


def name_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def job_of(
    profile: tuple[Shapes | None, ...],
    ranges: tuple[Ranges | None, Ranges | None],
    outputs: tuple[Names, Names],
    log: File | None,
    memory: Size | None,
    target: File | None = None,
    max_elements: int | None = None,
    max_bytes: Size | None = None,
    html: File | None = None,
    stream_weights: bool = False,
) -> _native.Job:
    sizes = (f"{size}B" if isinstance(size, int) else size for size in (max_bytes, memory))
    given = (log, target, max_elements, *sizes, html)
    words = tuple(
        None if item is None else os.fspath(item) if isinstance(item, os.PathLike) else str(item) for item in given
    )
    named = (*map(range_lists, ranges), *map(name_list, outputs))
    return _native.Job(tuple(map(shape_lists, profile)), named, words, stream_weights)


def packed(arrays: Arrays | None) -> dict[str, tuple[str, tuple[int, ...], bytes]]:
    if not isinstance(arrays, Mapping):
        listed = arrays if isinstance(arrays, list | tuple) else [] if arrays is None else [arrays]
        return packed({f"arr_{i}": np.asarray(array) for i, array in enumerate(listed)})
    plain = {name: np.asarray(array) for name, array in arrays.items()}
    native = {name: array.astype(array.dtype.newbyteorder("="), copy=False) for name, array in plain.items()}
    return {name: (array.dtype.str, array.shape, array.tobytes()) for name, array in native.items()}
