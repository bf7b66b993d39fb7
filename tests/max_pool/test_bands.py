"""Gradients in bands, which pass their halos between partitions."""

import numpy as np
import pytest

import nki_vision as nv
from nki_vision import golden
from nki_vision.families.max_pool.plan import schedules
from nki_vision.families.max_pool.plan.planner import plan_max_pool
from tests.max_pool.checks import assert_one_winner_each, gradient, pool, signs, spoiled, values
from tests.support.compare import assert_exact
from tests.support.data import fill
from tests.support.layouts import LAST
from tests.support.strategies import label
from tests.support.targets import emulating, with_sbuf

pytestmark = pytest.mark.numeric


@pytest.fixture
def only_bands(monkeypatch):
    """The other methods are taken away, as bands win only on large tensors."""
    best = schedules.best_tiling
    monkeypatch.setattr(schedules, "best_tiling", lambda job: job.is_banded and best(job))
    monkeypatch.setattr(
        "nki_vision.families.max_pool.operators.plan_max_pool", plan_max_pool.__wrapped__
    )


@pytest.mark.parametrize(
    "problem",
    [
        pool((3, 16, 24, 30), 3, 2, 1),
        pool((3, 16, 23, 29), 3, 2, 1),
        pool((2, 15, 27, 27), 3, 2),
        pool((2, 16, 28, 28), 3, 2, ceil_mode=True),
        pool((1, 16, 301, 9), (3, 5), 2, (1, 2)),
        pool((2, 8, 21, 40), (5, 2), (3, 2), (2, 0)),
        pool((1, 3, 17, 50), 3, 1, 1),
        pool((2, 8, 11, 12, 13), 3, 2, 1),
    ],
    ids=label,
)
@pytest.mark.parametrize(
    ("chip", "cores", "dtype"),
    [
        ("trn1", 1, "float32"),
        ("trn1", 1, "bfloat16"),
        ("trn2", 2, "bfloat16"),
        ("trn3", 1, "float16"),
    ],
)
def test_bands_give_goldens_gradient(chip, cores, dtype, problem, only_bands):
    """So much is -inf that whole windows are, where the first row must win over the padding."""
    x = spoiled(fill("ties", problem.shape, dtype), 0.7, [-np.inf])
    dy = signs(values(golden, problem, x).shape, dtype)
    bad_dy = spoiled(dy.copy(), 0.01)
    with emulating(chip, cores) as plans, with_sbuf(16384):
        assert_exact(gradient(nv, problem, bad_dy, x, LAST), gradient(golden, problem, bad_dy, x))
        x = spoiled(x, 0.02, [np.nan])
        assert_one_winner_each(problem, gradient(nv, problem, dy, x, LAST), dy, x)
    assert plans[0].strategy == "bands"


def test_a_channels_last_stem_takes_bands():
    x, dy = np.zeros((8, 112, 112, 64), np.float32), np.zeros((8, 56, 56, 64), np.float32)
    profile = nv.profile(nv.select_and_scatter, x, dy, data_format=LAST, target="trn1")
    assert profile.methods == ("bands",)
