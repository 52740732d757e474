"""What to ask of `fit`: a profile, a target, options, and a limit that the model does not keep yet."""

import json

import onnxfit

from .graph import BETWEEN, MAX, MIN


def target_file(folder, name, has_budget):
    """`loops` makes a Loop of every pass that can be one. These graphs are far smaller than an arena's first
    region, so under a budget ONNX Runtime is taken to need nothing but their tensors."""
    patch = {"extends": "portable", "loops_from_nodes": 1, "sequences": True} if name == "loops" else {"extends": name}
    if has_budget and not name.startswith("tensorrt"):
        patch["runtime"] = None
    path = folder / "target.json"
    path.write_text(json.dumps({"format": 2} | patch))
    return str(path)


def options(g, target):
    is_plain = not g.traits & {"float16", "bfloat16"}
    chosen = g.pick(*[None] * 5, "kernels", "kernels", "exact_only", "fp16")
    # Fp16 for ort-cuda uses operators that a CPU lacks.
    if chosen == "fp16" and (not is_plain or target in ("ort-cuda", "ort-tensorrt")):
        chosen = None
    if chosen == "kernels" and target == "tensorrt-8.5":
        chosen = None
    flags = {chosen: True} if chosen else {}
    return flags | ({"attention_operator": True} if target == "tensorrt" and g.chance(0.7) else {})


def limit(g, model, report, share, has_budget):
    """Inputs and outputs exist whole, so the limit leaves room for them."""
    ends = [g.arrays[value.name][MAX] for value in (*model.graph.input, *model.graph.output)]
    if not has_budget:
        return {"max_elements": max(int(report["largest_elements"] / share), *(array.size for array in ends))}
    fixed = report["weight_bytes"] + 2 * sum(array.nbytes for array in ends) + 2048
    return {"memory": fixed + int(max(report["runtime_bytes"] - fixed, 0) / share)}


def choose_job(g, model, path):
    """The keywords of `fit`. Raises InputError if onnxfit does not take the model."""
    points = {"min_shapes": MIN, "opt_shapes": BETWEEN, "max_shapes": MAX}
    job = {key: {name: array.shape for name, array in g.feeds(point).items()} for key, point in points.items()}
    targets = ["portable", "loops", "ort-cpu"] * 3 + ["tensorrt-8.5", "tensorrt-10.3", "tensorrt"]
    target = g.pick(*targets, *([] if "float16" in g.traits else [g.pick("ort-cuda", "ort-tensorrt")]))
    share, has_budget = g.pick(1.5, 2, 2, 3, 4), not g.chance(0.75)
    job["target"] = target_file(path.parent, target, has_budget)
    return job | limit(g, model, onnxfit.inspect(path, **job).data, share, has_budget) | options(g, target)


def flags_of(job):
    """The same job for the command line."""
    words = []
    for key, value in job.items():
        if key.endswith("_shapes"):
            shapes = ",".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in value.items())
            words.append(f"--{key[:3]}Shapes={shapes}")
        else:
            unit = "B" if key == "memory" else ""
            words.append(f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}{unit}"))
    return words
