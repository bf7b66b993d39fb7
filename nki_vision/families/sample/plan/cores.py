"""Sharing a call between two cores, which cannot exchange sums.

So the image's gradient is never split along the queries, nor the points' along the channels.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, reduce

from nki_vision.families.sample import records
from nki_vision.families.sample.plan.jobs import Planned, plan_job, rank
from nki_vision.families.sample.plan.problem import SampleProblem, SampleWork
from nki_vision.families.sample.plan.sources import fits_by_channel
from nki_vision.families.sample.plan.splat import plan_splat
from nki_vision.hardware import Chip, Target

Split = tuple[tuple[SampleWork, ...], tuple[SampleWork, ...]]  # what each core does

# In a larger batch, one item more on one core costs under 4%, and no other split is tried.
_ODD_BATCH_MAX = 25


def plan_cores(problem: SampleProblem, work: SampleWork, target: Target) -> list[Planned]:
    chip = target.chip
    if target.cores == 1:
        return [_on_one_core(problem, work, chip)]

    @cache
    def planned(part: SampleWork) -> Planned:
        return _on_one_core(problem, part, chip)

    def in_turn(parts: tuple[SampleWork, ...]) -> Planned:
        return reduce(Planned.then, map(planned, parts), Planned())

    def slower_core(split: Split) -> tuple[float, float]:
        # A part costs the same wherever it starts, so equal halves are planned once.
        origin = records.Index(0, 0, 0, 0)
        moved = (
            tuple(part._replace(box=replace(part.box, start=origin)) for part in parts)
            for parts in split
        )
        first, second = (in_turn(parts).cost for parts in moved)
        ns, scratch = max(first.ns, second.ns), max(first.scratch, second.scratch)
        return rank(problem, work, first.plus(second)._replace(ns=ns, scratch=scratch))

    return [in_turn(parts) for parts in min(_splits(work), key=slower_core)]


def _on_one_core(problem: SampleProblem, work: SampleWork, chip: Chip) -> Planned:
    options = [plan_job(problem, work, chip)]
    splat = plan_splat(problem, work.box, chip) if work.of_image else None
    if splat is not None and work.of_points:
        options.append(plan_job(problem, work._replace(of_image=False), chip).then(splat))
    elif splat is not None:
        options.append(splat)
    if work.is_forward and fits_by_channel(problem, work.box, chip):
        channels = (_part(work, "channel", at, 1) for at in range(work.box.size.channel))
        options.append(reduce(Planned.then, (plan_job(problem, each, chip) for each in channels)))
    return min(options, key=lambda option: rank(problem, work, option.cost))


def _splits(work: SampleWork) -> Iterator[Split]:
    size = work.box.size
    if size.batch % 2 == 0 or size.batch > _ODD_BATCH_MAX:  # The cores then repeat no work.
        yield _halves(work, "batch")
        return
    yield (work,), ()
    axes = (
        ["batch", "head"] + ["position"] * (not work.of_image) + ["channel"] * (not work.of_points)
    )
    yield from (_halves(work, axis) for axis in axes if getattr(size, axis) > 1)
    if size.batch > 1:
        first, second = _halves(_part(work, "batch", 0, size.batch - 1), "batch")
        for last in _splits(_part(work, "batch", size.batch - 1, 1)):
            yield first + last[0], second + last[1]
    elif work.of_image and work.of_points and size.head % 2:
        of_image, of_points = work._replace(of_points=False), work._replace(of_image=False)
        yield (of_image,), (of_points,)
        if size.channel > 1 and size.position > 1:
            channels, queries = _halves(of_image, "channel"), _halves(of_points, "position")
            yield channels[0] + queries[0], channels[1] + queries[1]


def _halves(work: SampleWork, axis: str) -> Split:
    length = getattr(work.box.size, axis)
    half = length - length // 2
    return (_part(work, axis, 0, half),), (_part(work, axis, half, length - half),)


def _part(work: SampleWork, axis: str, first: int, length: int) -> SampleWork:
    start, size = work.box.start, work.box.size
    start = replace(start, **{axis: getattr(start, axis) + first})
    return work._replace(box=records.IndexBox(start, replace(size, **{axis: length})))
