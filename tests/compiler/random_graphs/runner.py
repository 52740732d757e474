"""Tries seeds in worker processes, so that a crash or a hang costs one seed and is put down to it."""

import multiprocessing
import multiprocessing.connection
import re
import signal
import tempfile
from collections import deque
from pathlib import Path

from .trial import try_seed

PATIENCE = 120  # seconds for one seed
NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:|Non-zero status code returned |/\S+/"
)


def work(pipe, folder, keep, splits):
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    for seed, is_wary in iter(pipe.recv, (None, False)):
        signal.alarm(PATIENCE)
        try:
            outcome, reason = try_seed(seed, folder, keep, is_wary, lambda: pipe.send(None), splits)
        except Exception as error:
            outcome, reason = "failed", f"{type(error).__name__}: {error}"
        signal.alarm(0)
        pipe.send((outcome, " ".join(NOISE.sub("", reason).split())[:240]))


class Worker:
    def __init__(self, folder, keep, splits):
        self.arguments = folder, keep, splits
        self.start()

    def start(self):
        self.pipe, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")
        self.process = context.Process(target=work, args=(theirs, *self.arguments), daemon=True)
        self.process.start()
        theirs.close()

    def give(self, seed, is_wary=False):
        self.seed, self.is_wary, self.original_runs = seed, is_wary, False
        self.pipe.send((seed, is_wary))

    def verdict(self):
        """None while the seed is under way."""
        try:
            message = self.pipe.recv()
        except EOFError:
            self.process.join()
            ending = f"the process ended with status {self.process.exitcode}"
            self.start()
            if self.original_runs and not self.is_wary:  # the optimizer may crash on the original as well
                return self.give(self.seed, is_wary=True)
            return ("failed", ending) if self.original_runs else ("unsure", f"on the original, {ending}")
        self.original_runs = True
        return message


def try_seeds(seeds, processes=1, keep=None, splits=False):
    """Yields each seed with its outcome and the reason. `keep` is a folder for the files of the last one."""
    left = deque(seeds)
    with tempfile.TemporaryDirectory() as scratch:
        folders = [keep] if keep else [Path(tempfile.mkdtemp(dir=scratch)) for _ in range(processes)]
        busy = [Worker(folder, bool(keep), splits) for folder in folders[: len(left)]]
        for worker in busy:
            worker.give(left.popleft())
        while busy:
            ready = multiprocessing.connection.wait([worker.pipe for worker in busy])
            for worker in [worker for worker in busy if worker.pipe in ready]:
                if verdict := worker.verdict():
                    yield worker.seed, *verdict
                    worker.give(left.popleft() if left else None)
                    if worker.seed is None:
                        worker.process.join()
                        busy.remove(worker)
