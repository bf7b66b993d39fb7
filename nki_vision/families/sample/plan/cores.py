"""Sharing a call between two cores, which cannot exchange sums.

So the image's gradient is never split along the queries, nor the points' along the channels.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, reduce

from nki_vision.families.sample import records
from nki_vision.families.sample.plan.jobs import plan_job
from nki_vision.families.sample.plan.planned import Offer, Planned, best_offer
from nki_vision.families.sample.plan.problem import SampleProblem, SampleWork
from nki_vision.families.sample.plan.sources import fits_by_channel
from nki_vision.families.sample.plan.splat import plan_splat
from nki_vision.hardware import Chip, Target
from nki_vision.planning.cores import spans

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

    def at_origin(parts: tuple[SampleWork, ...]) -> Planned:
        """A part costs the same wherever it starts, so equal halves are planned once."""
        origin = records.Index(0, 0, 0, 0)
        return in_turn(tuple(part._replace(box=replace(part.box, start=origin)) for part in parts))

    splits = list(_splits(work) if problem.rois is None else _splits_of_boxes(work))
    best = best_offer(problem, work, (Offer(list(map(at_origin, split))) for split in splits))
    return [in_turn(parts) for parts in splits[best]]


def _on_one_core(problem: SampleProblem, work: SampleWork, chip: Chip) -> Planned:
    options = [plan_job(problem, work, chip)]
    splat = plan_splat(problem, work.box, chip) if work.of_image else None
    if splat is not None and work.of_points:
        options.append(plan_job(problem, work._replace(of_image=False), chip).then(splat))
    elif splat is not None:
        options.append(splat)
    if work.is_forward and fits_by_channel(problem, work.box, chip):
        channels = (
            _part(work, "channel", range(at, at + 1)) for at in range(work.box.size.channel)
        )
        options.append(reduce(Planned.then, (plan_job(problem, part, chip) for part in channels)))
    return options[best_offer(problem, work, (Offer([option]) for option in options))]


def _splits(work: SampleWork) -> Iterator[Split]:
    size = work.box.size
    if size.batch % 2 == 0 or size.batch > _ODD_BATCH_MAX:  # The cores then repeat no work.
        yield _halves(work, "batch")
        return
    yield (work,), ()
    axes = ["batch", "head"]
    if not work.of_image:
        axes.append("position")
    if not work.of_points:
        axes.append("channel")
    yield from (_halves(work, axis) for axis in axes if getattr(size, axis) > 1)
    if size.batch > 1:
        first, second = _halves(_part(work, "batch", range(size.batch - 1)), "batch")
        for last in _splits(_part(work, "batch", range(size.batch - 1, size.batch))):
            yield first + last[0], second + last[1]
    elif work.of_image and work.of_points and size.head % 2:
        of_image, of_points = work._replace(of_points=False), work._replace(of_image=False)
        yield (of_image,), (of_points,)
        if size.channel > 1 and size.position > 1:
            channels, queries = _halves(of_image, "channel"), _halves(of_points, "position")
            yield channels[0] + queries[0], channels[1] + queries[1]


def _splits_of_boxes(work: SampleWork) -> Iterator[Split]:
    """Any box may lie in any image, so the images' gradient is split along the channels alone."""
    yield (work,), ()
    axes = ["channel"] if work.of_image else ["batch", "position", "channel"]
    yield from (_halves(work, axis) for axis in axes if getattr(work.box.size, axis) > 1)


def _halves(work: SampleWork, axis: str) -> Split:
    first, second = spans(getattr(work.box.size, axis), 2)
    return (_part(work, axis, first),), (_part(work, axis, second),)


def _part(work: SampleWork, axis: str, span: range) -> SampleWork:
    start, size = work.box.start, work.box.size
    start = replace(start, **{axis: getattr(start, axis) + span.start})
    return work._replace(box=records.IndexBox(start, replace(size, **{axis: len(span)})))
