"""Sharing a call between two cores, which cannot exchange sums.

So the image's gradient is never split along the queries, nor the points' along the channels.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, reduce

from nki_vision.families.sample.plan.jobs import plan_job
from nki_vision.families.sample.plan.planned import Planned, score_of
from nki_vision.families.sample.plan.problem import ORIGIN, SampleWork
from nki_vision.families.sample.plan.sources import fits_by_channel
from nki_vision.families.sample.plan.splat import plan_splat
from nki_vision.planning.cores import spans

Split = tuple[tuple[SampleWork, ...], tuple[SampleWork, ...]]  # what each core does

# In a larger batch, one item more on one core costs under 4%, and no other split is tried.
_ODD_BATCH_MAX = 25


def plan_cores(work: SampleWork, cores: int) -> list[Planned]:
    if cores == 1:
        return [_on_one_core(work)]
    planned = cache(_on_one_core)

    def in_turn(parts: Iterable[SampleWork]) -> Planned:
        return reduce(Planned.then, map(planned, parts), Planned())

    def score(split: Split) -> float:
        """A part costs the same wherever it starts, so equal halves are planned once."""
        at_origin = ([part._replace(start=ORIGIN) for part in parts] for parts in split)
        return score_of(work, list(map(in_turn, at_origin)))

    return list(map(in_turn, min(_splits(work), key=score)))


def _on_one_core(work: SampleWork) -> Planned:
    options = [plan_job(work)]
    if work.of_image and (splat := plan_splat(work)):
        of_points = plan_job(work._replace(of_image=False)) if work.of_points else Planned()
        options.append(of_points.then(splat))
    if work.is_forward and fits_by_channel(work):
        channels = (_part(work, "channel", range(at, at + 1)) for at in range(work.size.channel))
        options.append(reduce(Planned.then, map(plan_job, channels)))
    return min(options, key=lambda option: score_of(work, [option]))


def _splits(work: SampleWork) -> Iterator[Split]:
    size, has_boxes = work.size, work.problem.rois is not None
    if not has_boxes and (size.batch % 2 == 0 or size.batch > _ODD_BATCH_MAX):
        yield _halves(work, "batch")  # The cores then repeat no work.
        return
    yield (work,), ()
    may_split = {
        "batch": not (work.of_image and has_boxes),  # Any box may lie in any image.
        "head": True,
        "position": not work.of_image,
        "channel": not work.of_points,
    }
    axes = [axis for axis in may_split if may_split[axis] and getattr(size, axis) > 1]
    yield from (_halves(work, axis) for axis in axes)
    if size.batch > 1 and not has_boxes:
        first, second = _halves(_part(work, "batch", range(size.batch - 1)), "batch")
        for last in _splits(_part(work, "batch", range(size.batch - 1, size.batch))):
            yield first + last[0], second + last[1]
    elif work.of_image and work.of_points and size.head % 2:
        of_image, of_points = work._replace(of_points=False), work._replace(of_image=False)
        yield (of_image,), (of_points,)
        if size.channel > 1 and size.position > 1:
            channels, queries = _halves(of_image, "channel"), _halves(of_points, "position")
            yield channels[0] + queries[0], channels[1] + queries[1]


def _halves(work: SampleWork, axis: str) -> Split:
    first, second = spans(getattr(work.size, axis), 2)
    return (_part(work, axis, first),), (_part(work, axis, second),)


def _part(work: SampleWork, axis: str, span: range) -> SampleWork:
    start = replace(work.start, **{axis: getattr(work.start, axis) + span.start})
    return work._replace(start=start, size=replace(work.size, **{axis: len(span)}))
