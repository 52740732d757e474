"""What the commands return. Each prints as the command line does, and holds its JSON object as `data`."""

import json
from dataclasses import dataclass, fields
from typing import Any, TypeVar

R = TypeVar("R", bound="Result")
Entry = dict[str, Any]


@dataclass(frozen=True, repr=False)
class Result:
    text: str
    data: dict[str, Any]

    def __repr__(self) -> str:
        return self.text.rstrip()


def result_of(kind: type[R], report: tuple[str, str]) -> R:
    data = json.loads(report[1])
    return kind(report[0], data, *(data[field.name] for field in fields(kind)[2:]))


@dataclass(frozen=True, repr=False)
class Inspection(Result):
    """True if the model fits."""

    fits: bool
    peak_bytes: int
    runtime_bytes: int
    weight_bytes: int
    oversize: list[Entry]
    unknown: list[str]

    def __bool__(self) -> bool:
        return self.fits


@dataclass(frozen=True, repr=False)
class FitResult(Result):
    """The sizes are those of the written model."""

    files: list[str]
    peak_bytes: int
    runtime_bytes: int
    weight_bytes: int
    rewrites: list[Entry]


@dataclass(frozen=True, repr=False)
class SplitResult(Result):
    """`runtime_bytes` are those of the largest stage."""

    files: list[str]
    runtime_bytes: int
    stages: list[Entry]
    rewrites: list[Entry]


@dataclass(frozen=True, repr=False)
class Verification(Result):
    """True if the models agree."""

    agrees: bool
    checks: list[Entry]
    not_checked: list[str]

    def __bool__(self) -> bool:
        return self.agrees
