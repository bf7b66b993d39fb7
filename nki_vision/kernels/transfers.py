"""Plain DMA between a tensor in HBM and a tile."""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.views import ap_pairs


@dataclass(frozen=True)
class Transfer(nl.NKIObject):
    """One `dma_copy` to or from `partitions` partitions of a tile, from `first_partition` on.

    Those lie `partition_stride` apart in HBM: one dimension, as the chip requires. The patterns are
    (stride, count) pairs over what one partition holds, and everything is counted in elements.
    """

    first_partition: int
    partitions: int
    partition_stride: int
    hbm_offset: int
    hbm_pattern: tuple
    sbuf_offset: int
    sbuf_pattern: tuple


def load(
    tile_sb: nl.NkiTensor,
    src_hbm: nl.NkiTensor,
    base: int,
    transfers: tuple,
    static: bool,
    shift: int = 0,
) -> None:
    """Fill a whole 2-D tile from `base` elements into a whole tensor, `shift` partitions on."""
    for transfer in transfers:
        src = _in_hbm(src_hbm, base, transfer)
        nisa.dma_copy(dst=_in_sbuf(tile_sb, transfer, shift), src=src, dge_mode=descriptors(static))


def store(
    dst_hbm: nl.NkiTensor,
    base: int,
    tile_sb: nl.NkiTensor,
    transfers: tuple,
    static: bool,
    shift: int = 0,
) -> None:
    """Write a whole 2-D tile to `base` elements into a whole tensor."""
    for transfer in transfers:
        dst = _in_hbm(dst_hbm, base, transfer)
        nisa.dma_copy(dst=dst, src=_in_sbuf(tile_sb, transfer, shift), dge_mode=descriptors(static))


def descriptors(static: bool) -> object:
    """The `dge_mode` of a plain transfer. Static descriptors are built when the kernel loads."""
    return nisa.dge_mode.none if static else nisa.dge_mode.unknown


def _in_hbm(tensor_hbm: nl.NkiTensor, base: int, transfer: Transfer) -> nl.NkiTensor:
    pattern = ap_pairs(
        [[transfer.partition_stride, transfer.partitions]], list(transfer.hbm_pattern)
    )
    return tensor_hbm.ap(pattern=pattern, offset=base + transfer.hbm_offset)


def _in_sbuf(tile_sb: nl.NkiTensor, transfer: Transfer, shift: int) -> nl.NkiTensor:
    free_len = tile_sb.shape[1]
    pattern = ap_pairs([[free_len, transfer.partitions]], list(transfer.sbuf_pattern))
    offset = (transfer.first_partition + shift) * free_len + transfer.sbuf_offset
    return tile_sb.ap(pattern=pattern, offset=offset)
