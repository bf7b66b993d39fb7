"""How modelled latency changes with a second core and with ten times the batch."""

from dataclasses import replace

import pytest

from nki_vision.bench import workloads
from nki_vision.hardware import CHIPS, Target
from perf.parameters import each_of
from perf.pricing import price
from perf.unlisted import POOLS, RESIZES

pytestmark = pytest.mark.perf

# These gain less than 1.7 times, and are held to what they reach.
HELD_SPEEDUPS = {
    "trn2-vgg_pool-float32-cl-fwd": 1.68,
    "trn2-dense_264-float32-cl-bwd": 1.69,
    "trn3-resnet_stem-bfloat16-cf-step": 1.66,
    "trn2-unet_up-bilinear-bfloat16-cf-fwd": 1.68,
    # The cores split the channels, so each still makes every scatter-add.
    "trn2-rcnn_boxes-bfloat16-cl-bwd": 1.46,
    "trn2-rcnn_masks-bfloat16-cl-bwd": 1.36,
    "trn3-rcnn_boxes-bfloat16-cl-bwd": 1.45,
    "trn3-rcnn_masks-bfloat16-cl-bwd": 1.19,
}
# At ten times the batch, the fastest guarded plan would have too many instructions.
HELD_GROWTH = {
    "nearly_the_same-channels_last-forward": 11.4,
    "nearly_the_same-channels_last-backward": 12,
}


def floor_us(workload, chip):
    return Target(CHIPS[chip]).floor_us(workload.nbytes)


@pytest.mark.parametrize(
    ("workload", "chip"),
    [
        pytest.param(each, chip, id=name)
        for chip in ("trn2", "trn3")
        for each in workloads.load()
        if each.suite != "attention"  # These take long to price, and test_attention.py has them.
        if floor_us(each, chip) > 100 and (name := f"{chip}-{each.name}")
    ],
)
def test_two_cores_are_faster_where_the_floor_is_over_100_us(workload, chip):
    one, two = price(workload, chip), price(workload, chip, cores=2)
    assert one.floor_us > 100
    assert one.latency_us / two.latency_us >= HELD_SPEEDUPS.get(f"{chip}-{workload.name}", 1.7)


@each_of([each for each in (*POOLS, *RESIZES) if each.nbytes < 2**23])
def test_ten_times_the_batch_takes_at_most_ten_times_as_long(workload):
    larger = replace(workload, shape=(10 * workload.shape[0], *workload.shape[1:]))
    assert (
        price(larger).latency_us <= HELD_GROWTH.get(workload.name, 10) * price(workload).latency_us
    )
