"""A sample must not leave a value out, as nothing else would notice."""

import itertools

import pytest
from matrix import sample, sampled

AXES = {"suite": list("abcdef"), "backend": ["shm", "gloo", "late"], "ranks": [1, 2, 3]}


@pytest.mark.parametrize(("together", "most"), [(1, 6), (2, 24)])
def test_few_rows_show_every_value_or_pair(together, most):
    for seed in range(10):
        rows = sample(AXES, together, seed=seed)
        assert len(rows) <= most
        for columns in itertools.combinations(enumerate(AXES.values()), together):
            shown = {tuple(values[row[at]] for at, values in columns) for row in rows}
            assert shown == set(itertools.product(*(values for _, values in columns)))


def test_the_seed_decides():
    assert sample(AXES, seed=1) == sample(AXES, seed=1) != sample(AXES, seed=2)


def test_the_rest_is_kept_for_the_full_run():
    rows = sampled(always=[{"suite": "f", "backend": "late", "ranks": 3}], **AXES).args[1]
    assert [row.values for row in rows] == list(itertools.product(*AXES.values()))
    by_default = [row.values for row in rows if not row.marks]
    assert len(by_default) == 6
    assert ("f", "late", 3) in by_default
