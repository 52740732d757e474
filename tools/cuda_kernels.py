#!/usr/bin/env python3
"""Print a target's "device_gaps", from the names inside a libonnxruntime_providers_cuda.so.

A kernel that serves several types under one name shows none of them.
"""

import argparse
import json
import mmap
import re
from collections import defaultdict

from onnx import defs

NEWEST_OPSET = 26
TYPES = {
    "float": "float32",
    "double": "float64",
    "MLFloat16": "float16",
    "BFloat16": "bfloat16",
    "bool": "bool",
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
# From ONNX Runtime's docs/OperatorKernels.md.
UNNAMED_TYPES = {"Einsum": {"float16", "float32", "float64"}}
# The types that float32 can stand in for.
NARROW = {"float16", "bfloat16", "bool", "int8", "uint8", "int16", "uint16"}
NAME = (
    rb"kCudaExecutionProvider_([A-Za-z0-9]+)_kOnnxDomain_ver(\d+)(?:_(\d+))?(?:_(" + "|".join(TYPES).encode() + rb"))?"
)


def gaps(library: mmap.mmap) -> dict[str, object]:
    kernels: dict[str, list[tuple[int, int, str]]] = defaultdict(list)
    for op, first, last, element in set(re.findall(NAME, library)):
        kernels[op.decode()].append((int(first), int(last or first), TYPES.get(element.decode(), "")))
    versions = defaultdict(list)
    for schema in defs.get_all_schemas_with_history():
        if not schema.domain and schema.since_version <= NEWEST_OPSET:
            versions[schema.name].append(schema)
    del versions["Constant"]
    absent, max_opset, lacking = [], {}, defaultdict(list)
    for op, schemas in sorted(versions.items()):
        covered = [s for s in schemas if any(first <= s.since_version <= last for first, last, _ in kernels[op])]
        if not covered:
            absent.append(op)
            continue
        newest = max(covered, key=lambda schema: schema.since_version)
        if later := [s.since_version for s in schemas if s.since_version > newest.since_version]:
            max_opset[op] = min(later) - 1
        types = UNNAMED_TYPES.get(op) or {t for first, last, t in kernels[op] if first <= newest.since_version <= last}
        allowed = {text[7:-1] for constraint in newest.type_constraints for text in constraint.allowed_type_strs}
        for element in sorted((NARROW & allowed) - types) if "float32" in types else ():
            lacking[element].append(op)
    return {"absent": absent, "max_opset": max_opset, "types": dict(sorted(lacking.items()))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=argparse.FileType("rb"))
    with parser.parse_args().library as file:
        print(json.dumps(gaps(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))))
