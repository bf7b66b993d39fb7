"""A plan's record as the SDK takes it: by its class, its `__dict__`, its hash and its `repr`."""

import numpy as np
import pytest

import nki_vision as nv
from nki_vision import runtime
from nki_vision.runtime.backends import kernel_results, tensor_arguments
from tests.support.compare import assert_exact
from tests.support.data import noise

IMAGE = noise((2, 3, 9, 9), np.float32)


class Tensor:
    """A framework's tensor, on which nki keeps what it has compiled."""

    def __init__(self, array):
        self.array = array


def on_tensors(plan, launch=None):
    import nki

    nki.fake.on_tensors = lambda run, args: run(*[getattr(arg, "array", arg) for arg in args])
    tensors = [
        None if array is None else Tensor(array) for array in tensor_arguments(plan, [IMAGE])
    ]
    with runtime.launching(plan):
        returned = runtime.sdk_kernel(plan)(*tensors, launch or runtime.sdk_launch(plan))
    return kernel_results(plan, returned)[0]


def planned(*window):
    with runtime.dry_run(runtime.current_target()) as plans:
        nv.max_pool2d(IMAGE, *window)
    return plans[0]


def test_plans_that_differ_only_in_their_records_get_a_binary_each(fake_sdk):
    sdk = fake_sdk(chip="trn2")
    for window in [(3, 3), (5, 2), (3, 3)]:
        want = nv.golden.max_pool2d(IMAGE, *window)
        assert_exact(on_tensors(planned(*window)).reshape(want.shape), want)
    assert [(event["chip"], event["cores"]) for event in sdk.events("compile")] == [("trn2", 2)] * 2
    assert not sdk.events("neuron-ls")


def test_what_is_done_at_every_call_does_not_grow_with_the_plan(fake_sdk):
    fake_sdk()
    plan = planned(3, 2)
    assert runtime.sdk_launch(plan) is runtime.sdk_launch(plan)
    assert len(repr(runtime.sdk_launch(plan))) <= 64


def test_the_sdk_does_not_take_the_emulators_classes(fake_sdk):
    fake_sdk()
    plan = planned(3, 2)
    with pytest.raises(runtime.NeuronError, match="a foreign class"):
        on_tensors(plan, plan.launch)
