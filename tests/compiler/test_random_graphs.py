import pytest
from random_graphs import check

BATCH = 25


@pytest.mark.parametrize("first", range(0, 300, BATCH))
def test_random_graphs_keep_their_limits_and_their_results(first, tmp_path):
    outcomes = [check(seed, tmp_path) for seed in range(first, first + BATCH)]
    assert outcomes.count("fitted") > BATCH / 2
    assert outcomes.count("missed") <= 1
