"""Running a max-pool on the kernels and on golden. Arrays come and go channels-first."""

from unittest import mock

import numpy as np

import nki_vision as nv
from nki_vision import golden, runtime
from nki_vision.bench.cases import Case
from nki_vision.families.max_pool.plan.passes import Kind
from nki_vision.families.max_pool.plan.planner import plan_max_pool
from nki_vision.planning.limits import SizeLimitError
from tests.support.compare import assert_close, assert_exact
from tests.support.data import noise
from tests.support.layouts import FIRST, data_format_of, from_layout, to_layout
from tests.support.strategies import Problem


def pool(shape, kernel_size, stride=None, padding=0, **kwargs):
    """A batched max-pool of the rank that `shape` implies."""
    kwargs = {"kernel_size": kernel_size, "stride": stride, "padding": padding, **kwargs}
    return Problem(f"max_pool{len(shape) - 2}d", shape, kwargs)


def _call(function, problem, arrays, layout, **extra):
    kwargs = {key: value for key, value in problem.kwargs.items() if key != "return_indices"}
    arrays = [to_layout(array, layout, problem.rank) for array in arrays]
    results = function(*arrays, **kwargs, **extra, data_format=data_format_of(layout))
    if isinstance(results, tuple):
        return tuple(from_layout(result, layout, problem.rank) for result in results)
    return from_layout(results, layout, problem.rank)


def values(module, problem, x, layout=FIRST, **options):
    return _call(getattr(module, problem.op), problem, [x], layout, **options)


def values_and_indices(module, problem, x, layout=FIRST, **options):
    return _call(getattr(module, problem.op), problem, [x], layout, return_indices=True, **options)


def gradient(module, problem, dy, x, layout=FIRST, **options):
    return _call(getattr(module, f"{problem.op}_backward"), problem, [dy, x], layout, **options)


def step(problem, dy, x, layout=FIRST, assume_finite=False):
    """`(y, dx)` by saving the winners and replaying them, whether or not that is faster."""
    case = Case(
        problem.op, [x.shape], x.dtype.name, layout, "step", problem.kwargs, None, assume_finite
    )
    arrays = {"input": x, "grad_output": dy}
    with mock.patch("nki_vision.families.max_pool.operators.winner_bytes", _saved_bytes):
        got = case.run({name: to_layout(a, layout, problem.rank) for name, a in arrays.items()})
    return [from_layout(got[name], layout, problem.rank) for name in ("output", "grad_input")]


def check_step(problem, x, layout=FIRST, **options):
    """Returns the two plans."""
    want = values(golden, problem, x)
    dy = noise(want.shape, x.dtype, seed=1)
    with runtime.recording() as plans:
        y, dx = step(problem, dy, x, layout, **options)
    assert_exact(y, want)
    assert_close(dx, gradient(golden, problem, dy, x), 1)
    return plans


def _saved_bytes(call):
    try:
        return plan_max_pool(Kind.RECORD, call).outputs[1].size
    except SizeLimitError:  # Some window is wholly in padding.
        return 0


def instructions(plan):
    """The ops of a plan, each with its engine, and the memory and dtype of its result."""
    groups = [group for share in plan.program.shares for group in share]
    sweeps = [sweep for group in groups for sweep in group.sweeps]
    return {
        (op.name, op.engine, op.dst.memory, op.dst.dtype) for sweep in sweeps for op in sweep.ops
    }


def check(problem, x, layout=FIRST, **options):
    """Values, indices and, where the dtype has one, the gradient. Returns their three plans."""
    want, want_indices = values_and_indices(golden, problem, x)
    with runtime.recording() as plans:
        assert_exact(values(nv, problem, x, layout, **options), want)
        got, indices = values_and_indices(nv, problem, x, layout, **options)
        assert_exact(got, want)
        assert_exact(indices, want_indices)
        if x.dtype != np.uint8:
            dy = noise(want.shape, x.dtype, seed=1)
            dx = gradient(nv, problem, dy, x, layout, **options)
            assert_close(dx, gradient(golden, problem, dy, x), 1)
    assert len(plans) == (2 + (x.dtype != np.uint8) if x.size else 0)
    return plans


def spoiled(array, share, bad=(np.nan, -np.nan, np.inf, -np.inf)):
    rng = np.random.default_rng(2)
    where = rng.random(array.shape) < share
    array[where] = rng.choice(bad, where.sum())
    return array


def signs(shape, dtype):
    """A gradient that adds exactly in any dtype and order."""
    return np.random.default_rng(1).choice([-1, 1], shape).astype(dtype)


def assert_one_winner_each(problem, dx, dy, x):
    """A window without NaN has golden's. The rest add up, and stay within their windows."""
    has_nan = np.isnan(values(golden, problem, x))
    rest = dx.astype(np.float32) - gradient(golden, problem, np.where(has_nan, 0, dy), x)
    planes = tuple(range(2, x.ndim))
    assert_exact(rest.sum(planes), np.where(has_nan, dy, 0).astype(np.float32).sum(planes))
    # A position is in a window that holds NaN if, marked alone, it is seen in one.
    for at in np.argwhere(rest)[:: max(1, np.count_nonzero(rest) // 10)]:
        marked = np.zeros((1, 1, *x.shape[2:]), np.float32)
        marked[(0, 0, *at[2:])] = 1
        assert (values(golden, problem, marked)[0, 0] == 1)[has_nan[at[0], at[1]]].any()
