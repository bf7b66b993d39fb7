"""Thinning out the combinations of cuts, by measures that are products over the dimensions."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from nki_vision.cost import DMA_RUN_NS
from nki_vision.hardware import PARTITIONS
from nki_vision.plan.max_pool.cuts import Cut, longest_block
from nki_vision.plan.max_pool.passes import Pass

_SIZE_CLASSES = (
    12  # Half an octave each. Smaller blocks only suit small tensors, and share the last.
)
_GEOMETRIES_PER_CLASS = 1000  # Estimating them all takes about 10 ms.
_TILE_OVERHEAD = 400  # The starts of a tile's instructions and transfers, as elements of work.


def shortlist(job: Pass, options: Sequence[Sequence[Cut]], room: int) -> np.ndarray:
    """Rows of indices into `options`: for each size of block, the combinations that waste least.

    Which size is best depends on the whole estimate, so all sizes go through.
    """

    def measure(of: Callable[[Cut], float]) -> np.ndarray:
        factors = (np.array([of(cut) for cut in each], np.float32) for each in options)
        return reduce(np.multiply.outer, factors).ravel()

    size = measure(longest_block)
    fitting = np.flatnonzero(size <= room)
    choices = np.array(np.unravel_index(fitting, [len(each) for each in options]))
    geometries = measure(len)[fitting]
    loaded = measure(lambda cut: sum(each.count * each.block.in_len for each in cut))[fitting]
    tiles = measure(lambda cut: sum(each.count for each in cut))[fitting] / PARTITIONS
    # Every geometry takes a tile at least, and leaves its last one part empty.
    one_each = measure(lambda cut: sum(each.block.in_len for each in cut))[fitting]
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


def _slowdown(job: Pass, options: Sequence[Sequence[Cut]], choices: np.ndarray) -> np.ndarray:
    """What short DMA runs cost, if DMA is half of the work."""
    run, whole = np.ones(choices.shape[1]), np.ones(choices.shape[1], bool)
    for dim, each, choice in reversed(list(zip(job.dims, options, choices))):
        length = np.array([longest_block(cut) for cut in each])[choice]
        run, whole = np.where(whole, run * length, run), whole & (length == dim.length)
    method = job.method
    half_speed = DMA_RUN_NS * method.chip.dma_engine_bytes_per_ns / method.dtype.itemsize
    return 1 + half_speed / run / 2
