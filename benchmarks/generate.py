"""Does a fitted language model generate the same tokens, and decode as fast?

The model is a decoder from `python -m workloads.published`. It is fitted for its whole profile and budget, with the
logits of the last position alone. It reads the start of its prompt, and then picks the likeliest token again and again.
The two models take turns, on one thread, and times are the processor's.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.command import onnxfit

TOKENS = 32


def generate(model: Path, inputs: Path, prompt: int) -> Iterator[tuple[int, float]]:
    """Each token, and the time of the run that gave it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, feeds = onnxruntime.InferenceSession(model, options), dict(np.load(inputs))
    names, ids, seen = [output.name for output in session.get_outputs()], feeds["input_ids"][:, :prompt], 0
    for _ in range(TOKENS):
        positions = np.arange(seen, seen := seen + ids.shape[1], dtype=np.int64)[None]
        feeds |= {"input_ids": ids, "position_ids": positions, "attention_mask": np.ones((1, seen), np.int64)}
        start = time.process_time()
        logits, *cache = session.run(None, feeds)
        seconds, ids = time.process_time() - start, logits[:, -1:].argmax(2)
        feeds |= {name.replace("present", "past_key_values"): one for name, one in zip(names[1:], cache, strict=True)}
        yield int(ids.item()), seconds


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.generate", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--prompts", nargs="+", type=int, default=[64, 2048], help="their lengths, in tokens")
    options, differ = parser.parse_args(), False
    job, inputs = json.loads(options.model.with_suffix(".json").read_text()), options.model.with_suffix(".npz")
    with tempfile.TemporaryDirectory() as scratch:
        fitted = Path(scratch) / "fitted.onnx"
        profile = f"--minShapes={job['min_shapes']}", f"--maxShapes={job['max_shapes']}"
        flags = "--memory", job["memory"], "--slice-output", "logits[:,-1:]"
        onnxfit("fit", options.model, "-o", fitted, *profile, "--target", "ort-cpu", *flags)
        for prompt in options.prompts:
            turns = zip(*(generate(model, inputs, prompt) for model in (options.model, fitted)), strict=True)
            runs = list(zip(*turns, strict=True))
            same = [token for token, _ in runs[0]] == [token for token, _ in runs[1]]
            before, after = (statistics.median(seconds for _, seconds in run[1:]) for run in runs)
            print(
                f"{prompt:5} tokens: {'the same' if same else 'OTHER'} {TOKENS} follow; prefill {runs[0][0][1]:.2f} s "
                f"became {runs[1][0][1]:.2f}, a step {before * 1e3:.1f} ms became {after * 1e3:.1f}",
                flush=True,
            )
            differ |= not same
    return 1 if differ else 0


if __name__ == "__main__":
    sys.exit(main())
