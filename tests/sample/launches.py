"""Sampling calls planned for a chosen chip and method, run on the emulator, and held to golden."""

import math
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np

from nki_vision import golden
from nki_vision.families.sample import tiles
from nki_vision.families.sample.plan import accumulators, cores, jobs, planner
from nki_vision.families.sample.plan.problem import SampleProblem
from nki_vision.hardware import CHIPS, Target
from nki_vision.runtime.backends import emulate
from tests.support.compare import assert_close


def target_of(chip="trn1", cores=1, sbuf_bytes=None):
    chip = CHIPS[chip]
    return Target(replace(chip, sbuf_bytes=sbuf_bytes or chip.sbuf_bytes), cores)


@contextmanager
def forcing(source=None, held=None, copies=None, splat=None, dense=None, halved=0):
    """Leave the planner one choice, wherever that one applies. Plans are then not to be cached.

    `dense` is the most levels that matmuls sample, and the most whose gradient they sum. With
    it, forward takes at most `halved` levels in halves.
    """
    dense_choices = jobs.dense_choices
    gatherings, holding, plan_splat = jobs.gatherings, accumulators._holding, cores.plan_splat

    def some_gatherings(*arguments):
        options = list(gatherings(*arguments))
        return [option for option in options if option.name == source] or options

    def some_accumulators(work, level, offered):
        options = holding(work, level, offered if held is None else min(held, work.problem.rank))
        return [option for option in options if copies in (None, option.accumulator.copies)]

    def free_splat(*arguments):
        planned = plan_splat(*arguments) if splat else None
        return planned and planned._replace(ns=-1e12)

    def most_dense(*arguments):
        options = [option for option in dense_choices(*arguments) if option.halved <= halved]
        return [o for o in options if o.sampled <= dense[0] and o.summed <= dense[1]][-1:]

    with ExitStack() as stack:
        if dense is not None:
            stack.enter_context(mock.patch.object(jobs, "dense_choices", most_dense))
        stack.enter_context(mock.patch.object(jobs, "gatherings", some_gatherings))
        stack.enter_context(mock.patch.object(accumulators, "_holding", some_accumulators))
        if splat is not None:
            stack.enter_context(mock.patch.object(cores, "plan_splat", free_splat))
        yield


def grid_problem(shape, points, dtype="float32", grid_dtype="float32", **options):
    return SampleProblem(
        size=tiles.Index(shape[0], points, 1, shape[1]),
        shapes=(tuple(shape[2:]),),
        dtypes=(np.dtype(dtype), np.dtype(grid_dtype)),
        units="grid",
        guarded=True,
        mode=options.get("mode", "bilinear"),
        padding=options.get("padding_mode", "zeros"),
        aligned=options.get("align_corners", False),
    )


def attention_problem(batch, queries, heads, channels, levels, points, dtypes=("float32",) * 3):
    size, shapes = tiles.Index(batch, queries, heads, channels), tuple(map(tuple, levels))
    return SampleProblem(size, shapes, tuple(map(np.dtype, dtypes)), "fraction", True, points)


def plan_of(problem, needs=None, target=None, last=False):
    """A fresh plan: of the result, or of the gradients that `needs` names."""
    return planner.plan_sampling.__wrapped__(problem, last, target or target_of(), needs or ())


def run_grid(call, needs=None, target=None, last=False):
    """The plan, and its channels-first results."""
    x, grid, dy, options = call
    points = math.prod(grid.shape[1:-1])
    plan = plan_of(
        grid_problem(x.shape, points, x.dtype, grid.dtype, **options), needs, target, last
    )
    axis = -1 if last else 1
    x, dy = np.moveaxis(x, 1, axis), np.moveaxis(dy, 1, axis)
    results = iter(emulate(plan, (x, grid) if needs is None else (dy, x, grid)))
    images = [dy] if needs is None else [x] * needs[0]
    images = [np.moveaxis(next(results).reshape(like.shape), axis, 1) for like in images]
    return plan, [*images, *(result.reshape(grid.shape) for result in results)]


def run_attention(call, needs=None, target=None, assume_finite=False):
    value, levels, locations, weights, dy = call
    arrays = value, locations, weights
    batch, queries, heads, _, points = weights.shape
    dtypes = [array.dtype for array in arrays]
    problem = attention_problem(batch, queries, heads, value.shape[-1], levels, points, dtypes)
    plan = plan_of(replace(problem, guarded=not assume_finite), needs, target)
    results = emulate(plan, arrays if needs is None else (dy, *arrays))
    shapes = [dy] if needs is None else needed(arrays, needs)
    return plan, [result.reshape(like.shape) for result, like in zip(results, shapes, strict=True)]


def needed(arrays, needs):
    return [array for array, need in zip(arrays, needs, strict=True) if need]


def golden_grid(call, needs=None):
    if needs is None:
        return [golden.grid_sample(call.input, call.grid, **call.options)]
    gradients = golden.grid_sample_backward(call.grad_output, *call[:2], **call.options)
    return needed(gradients, needs)


def golden_attention(call, needs=None):
    if needs is None:
        return [golden.ms_deform_attn(*call[:4])]
    return needed(golden.ms_deform_attn_backward(call.grad_output, *call[:4]), needs)


def assert_all_close(results, expected):
    """Golden has the kernels' float32 positions, so the tolerance need not grow with an axis."""
    for got, want in zip(results, expected, strict=True):
        if abs(want.astype(np.float32)).max() < 1e-3:  # The terms of a flat image's slope cancel.
            got, want = got + np.ones_like(got), want + np.ones_like(want)
        assert_close(got, want, 1)


def check_grid(call, needs=None, target=None, last=False):
    plan, results = run_grid(call, needs, target, last)
    assert_all_close(results, golden_grid(call, needs))
    return plan


def check_attention(call, needs=None, target=None):
    plan, results = run_attention(call, needs, target)
    assert_all_close(results, golden_attention(call, needs))
    return plan
