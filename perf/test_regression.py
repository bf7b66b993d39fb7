"""Modelled latency, on one trn1 core, against the recorded figures."""

import pytest

from nki_vision.cli import workloads
from perf import budgets
from perf.pricing import price

pytestmark = pytest.mark.perf

RECORD = "run `python -m perf.budgets`"


def test_every_workload_has_a_record_and_a_device_budget():
    recorded = budgets.recorded()
    assert list(recorded) == [workload.name for workload in workloads.load()], RECORD
    for workload in workloads.load():
        budget = recorded[workload.name]
        assert budget == budgets.budget_for(workload, budget.modelled_us), RECORD


def test_only_the_published_device_budgets_are_firm():
    firm = {
        name: budget.device_p99_us
        for name, budget in budgets.recorded().items()
        if not budget.provisional
    }
    assert firm == {
        "resnet_stem-float32-cf-bwd": 4500,
        "aws_sample_resize-nearest-float32-cl-fwd": 1740,
    }


@pytest.mark.parametrize("workload", workloads.load(), ids=lambda workload: workload.name)
def test_modelled_latency_has_not_grown_by_5_percent(workload):
    before, now = budgets.recorded()[workload.name].modelled_us, price(workload).latency_us
    assert now < 1.05 * before, (
        f"modelled latency went from {before:.1f} to {now:.1f} us; if that is meant, {RECORD}"
    )
