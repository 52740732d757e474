from collections import Counter

import pytest
from random_graphs.runner import try_seeds

BATCH = 100


@pytest.mark.parametrize("first", range(0, 300, BATCH))
def test_random_graphs_keep_their_limits_and_their_results(first):
    verdicts = list(try_seeds(range(first, first + BATCH)))
    assert [f"seed {seed}: {reason}" for seed, outcome, reason in verdicts if outcome == "failed"] == []
    totals = Counter(outcome for _, outcome, _ in verdicts)
    assert totals["fitted"] >= 0.75 * BATCH, totals
    assert totals["missed"] + totals["rejected"] + totals["unsure"] <= 0.04 * BATCH, totals
