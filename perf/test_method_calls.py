"""`doctor` and a device's default run have every method that a workload has.

This stands beside the budgets, which make the same plans.
"""

from nki_vision.bench import workloads
from nki_vision.bench.real_calls import METHOD_CALLS
from nki_vision.hardware import TRN1, Target
from tests.support.coverage import ADD_A_CALL, methods


def test_no_method_of_a_workload_is_missing():
    target = Target(TRN1)
    assert methods(workloads.load(), target) - methods(METHOD_CALLS, target) == set(), ADD_A_CALL
