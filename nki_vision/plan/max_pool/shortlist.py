"""Thinning out the combinations of cuts, by measures that are products over the dimensions."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from nki_vision.hardware import DMA_RUN_MIN_NS, PARTITIONS
from nki_vision.plan.max_pool.cuts import Cut
from nki_vision.plan.max_pool.job import Job

_SIZE_CLASSES = 12  # half an octave each
_GEOMETRIES_PER_CLASS = 1000
_TILE_OVERHEAD = 400  # in elements


def _longest(cut: Cut) -> int:
    return max(run.block.in_len for run in cut)


def shortlist(job: Job, options: Sequence[Sequence[Cut]], room: int) -> np.ndarray:
    """Rows of indices into `options`: for each size of block, the combinations that waste least.

    Which size is best depends on the whole estimate, so all sizes go through.
    """

    def measure(of: Callable[[Cut], float]) -> np.ndarray:
        factors = (np.array([of(cut) for cut in each], np.float32) for each in options)
        return reduce(np.multiply.outer, factors).ravel()

    size = measure(_longest)
    fitting = np.flatnonzero(size <= room)
    choices = np.array(np.unravel_index(fitting, [len(each) for each in options]))
    geometries = measure(len)[fitting]
    loaded = measure(lambda cut: sum(run.count * run.block.in_len for run in cut))[fitting]
    tiles = measure(lambda cut: sum(run.count for run in cut))[fitting] / PARTITIONS
    # Every geometry takes a tile at least, and leaves its last one part empty.
    one_each = measure(lambda cut: sum(run.block.in_len for run in cut))[fitting]
    work = np.maximum(loaded / PARTITIONS + one_each / 4, one_each)
    waste = work * _slowdown(job, options, choices) + (tiles + geometries) * _TILE_OVERHEAD

    size_class = np.minimum(2 * np.log2(room / size[fitting]), _SIZE_CLASSES - 1).astype(np.int8)
    kept = []
    for each in range(_SIZE_CLASSES):
        members = np.flatnonzero(size_class == each)
        members = members[np.argsort(waste[members], kind="stable")]
        before = np.cumsum(geometries[members]) - geometries[members]
        kept.append(members[before < _GEOMETRIES_PER_CLASS])
    return choices[:, np.concatenate(kept)].T


def _slowdown(job: Job, options: Sequence[Sequence[Cut]], choices: np.ndarray) -> np.ndarray:
    """What short DMA runs cost, if DMA is half of the work."""
    run, whole = np.ones(choices.shape[1]), np.ones(choices.shape[1], bool)
    for dim, each, choice in reversed(list(zip(job.dims, options, choices))):
        length = np.array([_longest(cut) for cut in each])[choice]
        run, whole = np.where(whole, run * length, run), whole & (length == dim.length)
    full_speed = DMA_RUN_MIN_NS * job.chip.dma_engine_bytes_per_ns / job.dtype.itemsize
    return (1 + np.maximum(1, full_speed / run)) / 2
