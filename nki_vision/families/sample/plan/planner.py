"""From a request to its launch. A plan holds loops, so it is small for any call."""

from dataclasses import replace

from nki_vision.families.sample import records
from nki_vision.families.sample.plan.cores import plan_cores
from nki_vision.families.sample.plan.planned import Planned
from nki_vision.families.sample.plan.problem import (
    DeformableAttention,
    DeformSample,
    GridSample,
    SampleProblem,
    SampleWork,
)
from nki_vision.families.sample.plan.rois import RoiAlign, bins_table, from_roi_align
from nki_vision.families.sample.plan.sources import MAX_SCRATCH_BYTES
from nki_vision.hardware import INT32, Target, TensorSpec
from nki_vision.planning import transfers
from nki_vision.planning.cache import cached_plans
from nki_vision.planning.estimate import launch_us
from nki_vision.planning.limits import SizeLimitError, check_instructions
from nki_vision.planning.plan import Plan

_FORWARD = records.Needs(image=False, coordinates=False, attention=False)
# Runs are estimated, so a launch is static only if it is this far below the limit on them.
_RUNS_MARGIN = 1.25


@cached_plans
def plan_points(
    request: GridSample | DeformableAttention | DeformSample,
    needs: tuple[bool, ...] | None,
    target: Target,
) -> Plan:
    """From the image, the coordinates and any weights to the result. With `needs`, from the
    result's gradient and those to the gradients that it names."""
    if needs is None:
        return _plan("sample", request.problem(), _FORWARD, target)
    wanted = records.Needs(needs[0], needs[1], any(needs[2:]))
    return _plan("sample_backward", request.problem(), wanted, target)


@cached_plans
def plan_roi_align(request: RoiAlign, backward: bool, target: Target) -> Plan:
    """From the input and the boxes to the result, or from its gradient to the input's."""
    kernel = "roi_align_backward" if backward else "roi_align"
    plan = _plan(kernel, from_roi_align(request), replace(_FORWARD, image=backward), target)
    inputs = plan.inputs[0], TensorSpec((request.boxes, 5), request.boxes_dtype)
    bins, levels = bins_table(request), TensorSpec((request.boxes, 1), INT32)
    if request.names_levels:
        return replace(plan, inputs=(*inputs, levels), tables=(bins,), unread=())
    return replace(plan, inputs=inputs, tables=(None, bins), unread=())


def _plan(kernel: str, problem: SampleProblem, needs: records.Needs, target: Target) -> Plan:
    box = records.IndexBox(records.Index(0, 0, 0, 0), problem.size)
    work = SampleWork(box, needs.image, needs.coordinates or needs.attention)
    cores = plan_cores(problem, work, target)
    check_instructions(sum(core.usage.instructions for core in cores))
    _check_scratch(max(core.scratch_bytes for core in cores))

    operands = problem.image, problem.coordinates, problem.attention
    inputs = tuple(operand.spec for operand in operands if operand is not None)
    outputs: tuple[TensorSpec, ...] = (problem.result.spec,)
    unread: tuple[int, ...] = ()
    if not work.is_forward:
        wanted = needs.image, needs.coordinates, needs.attention
        outputs = tuple(spec for spec, needed in zip(inputs, wanted) if needed)
        inputs = (problem.result.spec, *inputs)
        if not any(job.sources for core in cores for job in core.jobs):
            unread = (1,) if needs.image else (0, 1)
    return Plan(
        kernel=f"sample.kernel.{kernel}",
        target=target,
        inputs=inputs,
        outputs=outputs,
        tables=() if problem.attention else (None,),  # in the place of the weights
        program=_program(problem, needs, cores),
        strategy="+".join(sorted({method for core in cores for method in core.methods})),
        estimate_us=launch_us(core.ns for core in cores),
        unread=unread,
    )


def _program(
    problem: SampleProblem, needs: records.Needs, cores: list[Planned]
) -> records.SampleProgram:
    return records.SampleProgram(
        levels=problem.levels,
        points=problem.points,
        sweeps=problem.sweeps,
        filter=problem.filter,
        rois=problem.rois,  # type: ignore[arg-type]
        x_first=problem.units != "pixels",
        unit_range=problem.units == "fraction",
        reach=problem.reach,  # type: ignore[arg-type]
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
    )


def _check_scratch(nbytes: float) -> None:
    if nbytes > MAX_SCRATCH_BYTES:
        raise SizeLimitError(
            f"the image's gradient needs {nbytes / 2**30:.1f} GiB of scratch memory, and a core "
            f"may use {MAX_SCRATCH_BYTES >> 30} GiB; split the batch or the channels over several "
            "calls, or do not ask for that gradient."
        )
