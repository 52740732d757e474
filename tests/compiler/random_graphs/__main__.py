"""A long run, from the project's root: python -m tests.compiler.random_graphs 0 20000"""

import argparse
import os
import sys
from collections import Counter
from pathlib import Path

from .runner import try_seeds
from .trial import OUTCOMES

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("first", type=int, help="the first seed")
parser.add_argument("count", type=int, nargs="?", default=1)
parser.add_argument("--processes", type=int, default=os.cpu_count())
parser.add_argument("--show", nargs="+", choices=OUTCOMES, default=[], help="print these seeds as well as the failed")
parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the last seed's models, inputs and job there")
parser.add_argument("--split", action="store_true", help="cut them into stages too")
arguments = parser.parse_args()
if arguments.keep:
    arguments.keep.mkdir(parents=True, exist_ok=True)

totals = Counter()
seeds = range(arguments.first, arguments.first + arguments.count)
for seed, outcome, reason in try_seeds(seeds, arguments.processes, arguments.keep, arguments.split):
    totals[outcome] += 1
    if outcome == "failed" or outcome in arguments.show or arguments.keep:
        print(f"seed {seed} {outcome}: {reason}", flush=True)
for outcome, meaning in OUTCOMES.items():
    print(f"{totals[outcome]:6} {outcome:9}  {meaning}")
sys.exit(1 if totals["failed"] else 0)
