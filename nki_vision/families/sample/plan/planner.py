"""From a problem to its launch. A plan holds loops, so it is small for any call."""

from dataclasses import replace
from itertools import compress

import numpy as np

from nki_vision.families.sample import records
from nki_vision.families.sample.plan.cores import plan_cores
from nki_vision.families.sample.plan.planned import MAX_SCRATCH_BYTES, Planned
from nki_vision.families.sample.plan.problem import ORIGIN, SampleProblem, SampleWork
from nki_vision.hardware import FLOAT32, Chip, Target, TensorSpec
from nki_vision.planning import transfers
from nki_vision.planning.cache import cached_plans
from nki_vision.planning.estimate import launch_us
from nki_vision.planning.limits import SizeLimitError, check_instructions
from nki_vision.planning.plan import Plan

_MAX_AXIS = 2**24  # Positions are float32, which holds every integer up to here.
# Runs are estimated, so a launch is static only if it is this far below the limit on them.
_RUNS_MARGIN = 1.25


@cached_plans
def plan_sampling(
    problem: SampleProblem, channels_last: bool, target: Target, needs: tuple[bool, ...] = ()
) -> Plan:
    """From the operator's inputs to its result. With `needs`, from the result's gradient and those
    to the gradients that it marks."""
    if (longest := max(map(max, problem.shapes))) > _MAX_AXIS:
        raise SizeLimitError(
            f"an axis of the image has {longest:,} pixels, and float32 coordinates tell at most "
            f"{_MAX_AXIS:,} apart; sample a crop of it."
        )
    problem = replace(problem, planar=not channels_last and problem.units != "fraction")
    wanted = records.Needs(any(needs[:1]), any(needs[1:2]), any(needs[2:]))
    work = SampleWork(problem, target.chip, ORIGIN, problem.size, wanted.image, any(needs[1:]))
    cores = plan_cores(work, target.cores)
    check_instructions(sum(core.usage.instructions for core in cores))
    if (nbytes := max(core.scratch_bytes for core in cores)) > MAX_SCRATCH_BYTES:
        raise SizeLimitError(
            f"the image's gradient needs {nbytes / 2**30:.1f} GiB of scratch memory, and a core "
            f"may use {MAX_SCRATCH_BYTES >> 30} GiB; split the batch or the channels over several "
            "calls, or do not ask for that gradient."
        )

    operands = problem.image, problem.coordinates, problem.attention
    kernel, inputs = "sample", [operand.spec for operand in operands if operand]
    # None stands for weights or levels that the operator lacks.
    tables: list[np.ndarray | None] = [] if len(problem.dtypes) == 3 else [None]
    outputs, unread = [problem.result.spec], []
    if problem.rois:
        boxes, bins = problem.size.batch, [axis.bins for axis in problem.rois.axes]
        kernel = "roi_align"
        inputs[1:] = map(TensorSpec, [(boxes, 5), (boxes, 1)], problem.dtypes[1:])
        tables.append(np.indices(bins, FLOAT32).reshape(2, -1).T.copy())
    if needs:
        kernel, outputs = f"{kernel}_backward", list(compress(inputs, needs))
        inputs = [problem.result.spec, *(inputs[1:] if problem.rois else inputs)]
        if not work.reads_image and not problem.rois:
            unread = [1] if work.of_image else [0, 1]
    return Plan(
        kernel=f"sample.kernel.{kernel}",
        target=target,
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        tables=tuple(tables),
        program=_program(problem, wanted, cores, target.chip),
        strategy="+".join(sorted({method for core in cores for method in core.methods})),
        estimate_us=launch_us(core.ns for core in cores),
        unread=tuple(unread),
    )


def _program(
    problem: SampleProblem, needs: records.Needs, cores: list[Planned], chip: Chip
) -> records.SampleProgram:
    return records.SampleProgram(
        levels=problem.levels,
        sweeps=problem.sweeps,
        filter=problem.filter,
        rois=problem.rois,  # type: ignore[arg-type]
        unit_range=problem.units == "fraction",
        reach=problem.reach,  # type: ignore[arg-type]
        spoils_taps=problem.spoils_taps,
        guarded=problem.guarded,
        attends_apart=problem.attends_apart,
        pixels_first=problem.pixels_first,
        image_shape=problem.image.spec.shape,
        result_shape=problem.result.spec.shape,
        result=problem.result.layout,
        coordinates=problem.coordinates.layout,
        attention=(problem.attention or problem.coordinates).layout,
        needs=needs,
        shares=tuple(records.SampleShare(core.jobs, core.splats) for core in cores),
        static=transfers.is_static(_RUNS_MARGIN * sum(core.usage.runs for core in cores)),
        transposes_bits=chip.is_trn1,
    )
