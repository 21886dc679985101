"""Parameter matrices of which a seeded sample runs; `--full` runs every row.

    @sampled(backend=["shm", "gloo"], ranks=[1, 2, 3], sharding=SHARDINGS)
    def test_something(backend, ranks, sharding): ...

TEST_SEED picks another sample. To keep a whole test for `--full`, mark it `pytest.mark.full`.
"""

import itertools
import os
import random

import pytest

SEED = os.environ.get("TEST_SEED", "0")


def sample(axes, together=1, always=(), seed=SEED):
    """The indices of few rows of the product, in which each `together` axes show all their values.

    The first are the rows that `always` names, each by a dictionary of some of its values.
    """
    rows = list(itertools.product(*(range(len(values)) for values in axes.values())))
    random.Random(f"{seed} {list(axes)}").shuffle(rows)

    def shown(row):
        return set(itertools.combinations(zip(axes, row, strict=True), together))

    unseen, chosen = set().union(*map(shown, rows)), set()
    assert unseen, f"{together} axes cannot be chosen from {axes}"

    def take_best(candidates):
        row = max(candidates, key=lambda row: len(shown(row) & unseen))
        unseen.difference_update(shown(row))
        chosen.add(row)

    for wanted in always:
        indices = {(name, axes[name].index(value)) for name, value in wanted.items()}
        take_best(row for row in rows if indices <= set(zip(axes, row, strict=True)))
    while unseen:
        take_best(rows)
    return chosen


def sampled(*, together=1, always=(), **axes):
    """Parametrizes a test by the product of the axes, of which only `sample` runs by default."""
    chosen = sample(axes, together, always)
    rows = []
    for row in itertools.product(*map(enumerate, axes.values())):
        indices, values = zip(*row, strict=True)
        rows.append(pytest.param(*values, marks=() if indices in chosen else pytest.mark.full))
    return pytest.mark.parametrize(list(axes), rows)
