"""The schedule, against figures worked by hand and against a literal reading of its rules."""

import random
from unittest import mock

import pytest

from nki_vision.emulator.machine.core import ACTIVE
from nki_vision.emulator.timing import dependencies
from nki_vision.emulator.timing.placement import place_tiles
from nki_vision.hardware import TRN1, TRN2, TRN3
from tests.emulator.harness import hbm, loaded, nisa, nl, price, psum, sbuf

# Every compute engine but Tensor runs at 1.2 GHz on trn3.
HOLD, RESULT = (1200 + 64) / 1.2, 100 / 1.2


def starts(body, chip=TRN3):
    return pytest.approx([event.start_ns for event in price(body, chip=chip).events])


def fill(tile, engine=nisa.engine.vector):
    nisa.memset(tile, 0.0, engine)


def on_scalar(dst, src):
    nisa.activation(dst, nl.copy, src)


def test_transfers_share_the_issue_port_and_overlap_on_different_engines():
    def body():
        tile = sbuf(24, 3300)
        for first, end in ((0, 8), (8, 12), (12, 24)):
            nisa.dma_copy(tile[first:end], hbm(end - first, 3300))

    assert starts(body) == [0, 750, 750 + 4 * 418]


def test_a_read_waits_for_the_result_and_a_write_on_the_same_engine_only_for_the_engine():
    def body():
        tile = sbuf(1, 1200)
        fill(tile)
        fill(tile)
        nisa.tensor_copy(tile, tile)
        fill(tile, nisa.engine.gpsimd)

    assert starts(body) == [0, HOLD, 2 * HOLD + RESULT, 3 * HOLD + 2 * RESULT]


@pytest.mark.parametrize(
    ("first", "second", "start"),
    [
        (lambda t: t[:, :1200], lambda t: t[:, 1200:], 0),
        (lambda t: t[:32, :1200], lambda t: t[32:, :1200], 0),
        (lambda t: t[:, 0::2], lambda t: t[:, 1::2], HOLD + RESULT),
    ],
)
def test_extents_decide_who_waits(first, second, start):
    def body():
        tile = sbuf(64, 2400)
        fill(first(tile))
        fill(second(tile), nisa.engine.gpsimd)

    assert starts(body) == [0, start]


def test_a_write_to_hbm_waits_for_no_use_of_it_and_a_read_for_every_write():
    def body():
        scratch, tile = hbm(1, 8), sbuf(1, 8)
        nisa.dma_copy(scratch, sbuf(1, 8))
        nisa.dma_copy(tile, scratch)
        nisa.dma_copy(scratch, sbuf(1, 8))
        nisa.dma_copy(tile, scratch)

    assert starts(body) == [0, 2050, 750, 4100]


def test_an_indirect_copy_waits_for_its_indices():
    def body():
        indices = loaded(hbm(2, 1, dtype=nl.int32))
        nisa.dma_copy(sbuf(2, 4), hbm(9, 4).ap([[4, 2], [1, 4]], vector_offset=indices))

    assert starts(body) == [0, 2050]


def test_a_tile_takes_fresh_room_and_then_the_room_that_has_been_dead_longest():
    def body():
        older, newer = psum(1, 1200), psum(1, 1200)  # three banks each
        fill(older)
        fill(newer)
        on_scalar(psum(1, 1024)[:, :120], sbuf(1, 120))
        on_scalar(psum(1, 1200)[:, :120], sbuf(1, 120))
        on_scalar(psum(1, 120), sbuf(1, 120))

    assert starts(body) == [0, HOLD, 0, HOLD + RESULT, 2 * HOLD + RESULT]


@pytest.mark.parametrize(
    ("other", "shares_a_port"),
    [
        (lambda: fill(sbuf(1, 64), nisa.engine.gpsimd), True),
        (lambda: on_scalar(sbuf(1, 64), psum(1, 64)), True),
        (lambda: on_scalar(sbuf(1, 64), sbuf(1, 64)), False),
    ],
)
def test_trn1s_engines_share_ports(other, shares_a_port):
    def body():
        fill(psum(1, 1120 - 32))
        other()

    assert starts(body, TRN1) == [0, 1000 if shares_a_port else 0]
    assert starts(body, TRN2) == [0, 0]


def test_the_slower_core_counts():
    timeline = price(lambda: fill(sbuf(1, 1200 * (1 + nl.program_id(0)) - 64)), chip=TRN3, cores=2)
    assert timeline.latency_us == pytest.approx(10 + (2000 + RESULT) / 1000)
    assert timeline.instructions == 2
    assert timeline.busy_us == {"dma": 0, "tensor": 0, "vector": 2, "scalar": 0, "gpsimd": 0}
    assert [event[:3] for event in timeline.events] == [(n, "vector", "memset") for n in (0, 1)]


def random_program(rng):
    """Copies among parts of a few tensors, which come and go so that room is reused."""
    makers = [lambda: sbuf(128, 9000)] * 3 + [lambda: psum(128, 1500), lambda: hbm(128, 2000)]
    tensors = [make() for make in makers]
    for _ in range(150):
        if rng.random() < 0.05:
            slot = rng.randrange(len(makers))
            tensors[slot] = makers[slot]()
        height, width = rng.choice((32, 64, 128)), rng.choice((8, 100, 700))
        dst, src = (
            tensor[nl.ds(rng.randrange(0, 128, height), height), nl.ds(rng.randrange(800), width)]
            for tensor in rng.sample(tensors, 2)
        )
        buffers = {dst.buffer, src.buffer}
        choices = [] if nl.psum in buffers else [nisa.dma_copy]
        if nl.shared_hbm not in buffers:
            choices += [nisa.tensor_copy, on_scalar, lambda d, s: nisa.tensor_copy(d, d)]
        if buffers == {nl.sbuf}:
            choices.append(lambda d, s: nisa.tensor_copy(d, s, nisa.engine.gpsimd))
        if choices:
            rng.choice(choices)(dst, src)


def reads(core, footprint):
    return [
        (node, extent)
        for node, (_, *inputs) in enumerate(core.operands)
        for source, extent in inputs
        if source is footprint
    ]


def literal_waits(core):
    """For each instruction, every (earlier one, whether its result is needed)."""
    engines = [instruction.engine for instruction in core.instructions]
    waits = [set() for _ in engines]
    for footprint in core.footprints:
        accesses = [(node, extent, False) for node, extent in reads(core, footprint)]
        accesses += [(node, extent, True) for node, extent, _ in footprint.writes]
        for node, mine, writes in accesses:
            for other, theirs, wrote in accesses:
                overlap = all(mine[i] < theirs[i + 1] and theirs[i] < mine[i + 1] for i in (0, 2))
                if other < node and overlap and (footprint.buffer.on_chip if writes else wrote):
                    in_order = writes and engines[node] == engines[other] != "dma"
                    waits[node].add((other, not in_order))
    for tile, previous in place_tiles(core).items():
        for node, _, _ in tile.accesses:
            waits[node] |= {(other, True) for dead in previous for other, _, _ in dead.accesses}
    return waits


def literal_starts(core):
    program, waits = core.instructions, literal_waits(core)
    began, ended, ready, freed = {}, {}, {}, []

    def clash(one, other, since):
        """Whether `other` still holds a resource of `one`'s, having begun at `since`."""
        if one.engine == other.engine == "dma":
            shared = one.dma_engines & other.dma_engines
            return since + other.issue_ns > now or (shared and since + other.engine_ns > now)
        engines = {one.engine, other.engine}
        ports = engines == {"vector", "gpsimd"} or (
            engines == {"vector", "scalar"} and one.touches_psum and other.touches_psum
        )
        return since + other.duration_ns > now and (
            len(engines) == 1 or (ports and core.chip is TRN1)
        )

    now = 0.0
    while len(began) < len(program):
        for node, this in enumerate(program):
            if node in began or any(
                (ready if result else ended).get(other, now + 1) > now
                for other, result in waits[node]
            ):
                continue
            if not any(clash(this, program[other], since) for other, since in began.items()):
                began[node], ended[node] = now, now + this.duration_ns
                is_dma = this.engine == "dma"
                lag = 1300 if is_dma else 100 / getattr(core.chip, f"{this.engine}_ghz")
                ready[node] = ended[node] + lag
                freed += now + this.issue_ns, now + this.engine_ns
        now = min(time for time in (*freed, *ready.values()) if time > now)
    return [began[node] for node in range(len(program))]


@pytest.mark.parametrize("chip", [TRN1, TRN2], ids=lambda chip: chip.name)
@pytest.mark.parametrize("seed", range(10))
def test_random_programs_start_as_the_rules_say(seed, chip):
    want = []

    def body():
        random_program(random.Random(seed))
        want.extend(literal_starts(ACTIVE.get()))

    assert starts(body, chip) == want


def pieces_then_sliding_windows(count):
    tile = sbuf(1, 2 * count)
    for start in range(count):
        fill(tile[:, nl.ds(2 * start, 2)])
    for start in range(count):
        on_scalar(sbuf(1, count), tile[:, nl.ds(start, count)])


def columns_then_rows_of_scratch(count):
    scratch = hbm(count, count)
    for start in range(count):
        nisa.dma_copy(scratch[:, start], sbuf(1, count))
    for start in range(count):
        nisa.dma_copy(sbuf(1, count), scratch[start])


def rereading_while_writing(count):
    tile = sbuf(1, count)
    for start in range(count):
        fill(tile[:, start])
        on_scalar(sbuf(1, count), tile)


@pytest.mark.parametrize(
    "program", [pieces_then_sliding_windows, columns_then_rows_of_scratch, rereading_while_writing]
)
def test_waits_do_not_grow_with_the_square_of_a_tensors_users(program):
    def comparisons(count):
        pairs, overlap = [], dependencies.overlap
        with mock.patch.object(
            dependencies, "overlap", lambda a, b: pairs.append(a) or overlap(a, b)
        ):
            price(program, count)
        return len(pairs)

    assert comparisons(1600) < 16 * comparisons(200)
