"""The planners choose tilings by formula. This holds their formulas to the cost model."""

from statistics import geometric_mean

import pytest

from nki_vision.hardware import TRN1, Target
from perf.pricing import price
from perf.unlisted import POOLS, RESIZES

pytestmark = pytest.mark.perf


def estimate_over_model(workload):
    return workload.plans(Target(TRN1))[0].estimate_us / price(workload).latency_us


@pytest.mark.parametrize("some", [POOLS, RESIZES], ids=["max-pool", "resize"])
def test_estimates_are_within_a_fifth_of_the_model(some):
    ratios = {each.name: estimate_over_model(each) for each in some}
    assert {name: ratio for name, ratio in ratios.items() if not 0.8 < ratio < 1.2} == {}
    assert 0.95 < geometric_mean(ratios.values()) < 1.05
