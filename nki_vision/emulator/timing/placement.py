"""Room on the chip: tiles live from first use to last, and inherit the room of dead ones."""

from collections import deque

from nki_vision.emulator.machine.core import Core
from nki_vision.emulator.machine.errors import KernelError
from nki_vision.emulator.machine.names import PSUM, SBUF, Buffer
from nki_vision.emulator.machine.storage import Footprint
from nki_vision.hardware import PSUM_BANK_BYTES


def place_tiles(core: Core) -> dict[Footprint, list[Footprint]]:
    """For each tile, the dead tiles whose room it takes, from the longest dead."""
    return {**_place(core, SBUF), **_place(core, PSUM)}


def _place(core: Core, buffer: Buffer) -> dict[Footprint, list[Footprint]]:
    births = [footprint for footprint in core.footprints if footprint.buffer is buffer]
    deaths = deque(sorted(births, key=lambda footprint: footprint.accesses[-1][0]))
    room = capacity = core.capacity(buffer)
    free: deque[tuple[int, Footprint | None]] = deque([(room, None)])  # oldest first
    previous: dict[Footprint, list[Footprint]] = {tile: [] for tile in births}
    for tile in births:
        born = tile.accesses[0][0]
        while deaths[0].accesses[-1][0] < born:
            dead = deaths.popleft()
            free.append((_room(dead), dead))
            room += _room(dead)
        room -= _room(tile)
        if room < 0:
            raise KernelError(
                f"{core.instructions[born].name}: {buffer.name} overflows at instruction {born}, "
                f"the first use of a tile of shape {tile.shape}; live tiles need "
                f"{capacity - room:,} bytes a partition, and {core.chip.name} has {capacity:,}"
            )
        wanted = _room(tile)
        while wanted > 0:
            size, owner = free.popleft()
            if size > wanted:
                free.appendleft((size - wanted, owner))
            if owner is not None:
                previous[tile].append(owner)
            wanted -= size
    return previous


def _room(tile: Footprint) -> int:
    if tile.buffer is PSUM:
        return -(-tile.row_bytes // PSUM_BANK_BYTES) * PSUM_BANK_BYTES
    return tile.row_bytes
