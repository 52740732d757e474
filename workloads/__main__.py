"""Export workloads as NAME.onnx, each with its shapes in NAME.json."""

import argparse
from pathlib import Path

from workloads import field, jobs


def main() -> None:
    known = [*jobs.WORKLOADS, *field.CASES]
    parser = argparse.ArgumentParser("python -m workloads", description=__doc__)
    parser.add_argument("outdir", type=Path)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(known)}")
    group = parser.add_argument_group(f"for {', '.join(jobs.WORKLOADS)}")
    group.add_argument("--size", choices=("small", "full"), default="small")
    group.add_argument("--exporter", choices=("torchscript", "dynamo"), default="torchscript")
    group.add_argument("--fp16", action="store_true", help="half-precision weights and inputs")
    group.add_argument("--static", action="store_true", help="fix the inputs at their max shape")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"unknown workload: {' '.join(unknown)}")
    args.outdir.mkdir(parents=True, exist_ok=True)
    for name in args.names or known:
        if name in field.CASES:
            field.export(name, field.CASES[name], args.outdir)
        else:
            workload = jobs.build(jobs.WORKLOADS[name], args.size == "full", args.fp16)
            jobs.export(workload, args.outdir / f"{name}.onnx", args.exporter == "dynamo", args.static)


if __name__ == "__main__":
    main()
