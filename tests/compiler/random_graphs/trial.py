"""One seed, from its model to a verdict."""

import shlex
import warnings

import numpy as np
import onnx
import onnxfit

from .jobs import choose_job, flags_of
from .models import generate
from .oracle import Oracle, Unsure, Wrong
from .runtime import FAILURES

OUTCOMES = {
    "fitted": "it was rewritten, and is right",
    "unchanged": "it needed no rewrite, and is right",
    "refused": "there is no plan, a size is unknown, or the target's parser would refuse it",
    "missed": "it was refused because its tiles passed what their plan promised",
    "rejected": "onnxfit does not take the model",
    "unsure": "ONNX Runtime fails on the original, or disagrees with itself",
    "failed": "it is wrong, invalid or does not load, or onnxfit broke",
}


def complaint(path):
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error)
    return None


def keep_job(g, job, folder):
    command, output = ("split", "stages") if "devices" in job else ("fit", "fitted.onnx")
    words = ["onnxfit", command, folder / "original.onnx", "-o", folder / output, *flags_of(job)]
    (folder / "job.sh").write_text(shlex.join(map(str, words)) + "\n")
    for point in range(g.points):
        np.savez(folder / f"inputs{point}.npz", **g.feeds(point))


def judge(oracle, fitted, job):
    for kernels in (False, True) if job.get("kernels") else (False,):
        try:
            oracle.check(fitted, kernels=kernels)
        except Wrong as wrong:
            notes = "with the kernels, " if kernels else ""
            try:
                oracle.check(fitted, optimized=False, kernels=kernels)
                notes += "only when optimised, "
            except (Wrong, Unsure):
                pass
            raise Wrong(f"{notes}{wrong}") from wrong


def try_seed(seed, folder, keep=False, is_wary=False, on_trust=lambda: None, splits=False):
    """Returns one of OUTCOMES and the reason.

    `on_trust` is called once the original is known to run: under the optimizer too, if `is_wary`.
    """
    g, model = generate(seed)
    original, fitted = folder / "original.onnx", folder / ("stages" if splits else "fitted.onnx")
    onnx.save(model, original)
    try:
        oracle = Oracle(g, model)
        for point in range(g.points if is_wary else 0):
            oracle.second_opinion(point)
    except (*FAILURES, Unsure) as error:
        return "unsure", f"the original fails: {error}"
    on_trust()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # budgets this small leave no room
            job = choose_job(g, model, original)
            if splits:
                job.pop("attention_operator", None)
                job["devices"] = g.pick(2, 3, 5, 12)
            if keep:
                keep_job(g, job, folder)
            result = (onnxfit.split if splits else onnxfit.fit)(original, fitted, **job)
    except onnxfit.InputError as error:
        return "rejected", str(error).replace(f"'{original}': ", "")
    except onnxfit.DoesNotFit as error:
        reason = str(error)
        # The plan does not count the copies that the kernel's fallback makes; the check of the written file does.
        if "the peak is still" in reason and job.get("kernels"):
            return "missed", reason
        # No plan covers the scores inside an Attention that cannot be spelled out.
        if "after rewriting" in reason and "(scores)'" not in reason:
            return "failed", reason
        return "missed" if "constants that place them" in reason else "refused", reason
    asked = " ".join([job["target"].rpartition("/")[2], *(key for key, value in job.items() if value is True)])
    files = sorted(fitted.glob("*.onnx")) if splits else [fitted]
    if (invalid := next(filter(None, map(complaint, files)), None)) and not complaint(original):
        return "failed", f"[{asked}] it is not valid: {invalid}"
    try:
        oracle.allow_for(job)
        judge(oracle, fitted, job)
    except Unsure as unsure:
        return "unsure", str(unsure)
    except Wrong as wrong:
        return "failed", f"[{asked}] {wrong}"
    return "fitted" if result.rewrites or len(files) > 1 else "unchanged", ""
