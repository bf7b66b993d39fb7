"""Modelled latency, on one trn1 core, against the recorded figures."""

import pytest

from nki_vision.bench import workloads
from perf import budgets
from perf.pricing import price

pytestmark = pytest.mark.perf

RECORD = "run `python -m perf.budgets`"


@pytest.mark.parametrize("workload", workloads.load(), ids=lambda workload: workload.name)
def test_modelled_latency_has_not_grown_by_5_percent(workload):
    assert workload.name in budgets.recorded(), RECORD
    before, now = budgets.recorded()[workload.name].modelled_us, price(workload).latency_us
    assert now < 1.05 * before, (
        f"modelled latency went from {before:.1f} to {now:.1f} us; if that is meant, {RECORD}"
    )
