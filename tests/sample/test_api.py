"""The NumPy functions against golden: the traps, their kinds, layouts, dtypes and empty calls."""

import itertools

import numpy as np
import pytest

import nki_vision as nv
from nki_vision import golden, runtime
from tests.sample.traps import TRAPS, assert_matches, with_gradients
from tests.support.compare import assert_exact
from tests.support.data import noise
from tests.support.layouts import LAYOUTS, data_format_of, from_layout, to_layout
from tests.support.sampling import MODES, PADDINGS, attention_call, grid_call

pytestmark = pytest.mark.numeric

LEVELS = (3, 5), (2, 1)
FILTERS = [
    pytest.param(
        rank,
        {"mode": mode, "padding_mode": padding, "align_corners": aligned},
        id=f"{rank}d-{mode}-{padding}-{aligned}",
    )
    for rank, mode, padding, aligned in itertools.product((2, 3), MODES, PADDINGS, (False, True))
    if (rank, mode) != (3, "bicubic")
]
# Every mode with every padding, and `align_corners` in turn.
HALF_THE_FILTERS = FILTERS[::4] + FILTERS[3::4]


def check(op, arrays, **kwargs):
    got, want = (with_gradients(module, op, arrays, **kwargs) for module in (nv, golden))
    assert_matches(got, want)
    if kwargs.get("mode") == "nearest":
        assert_exact(got[0], want[0])
    return got


def attention_arrays(call):
    names = "value", "sampling_locations", "attention_weights"
    return {name: getattr(call, name) for name in names}


@pytest.mark.parametrize("trap", TRAPS, ids=str)
def test_trap(trap):
    arrays = trap.arrays()
    if trap.raises:
        with pytest.raises(ValueError, match=trap.op):
            getattr(nv, trap.op)(**arrays, **trap.kwargs)
    elif trap.is_finite:
        check(trap.op, arrays, **trap.kwargs)
    else:
        check_wild_points(arrays["input"], arrays["grid"], trap.kwargs)


@pytest.mark.parametrize(("rank", "options"), FILTERS)
def test_centres_ties_edges_and_mirrors_on_even_odd_and_unit_axes(rank, options):
    """Multiples of 1/16 are exact, so each lands on its side of a tie in any arithmetic."""
    steps = np.arange(-72, 73, dtype=np.float32) / 16
    rng = np.random.default_rng(0)
    points = np.stack([rng.permutation(np.tile(steps, 2)) for _ in range(rank)], axis=-1)
    points[::2, 1:] /= 8  # or few would be inside along every axis
    for sizes in ((1, 5, 4), (4, 1, 8)):
        image = noise((1, 2, *sizes[-rank:]), "float32")
        grid = points.reshape(1, *[1] * (rank - 1), -1, rank)
        check("grid_sample", {"input": image, "grid": grid}, **options)


def check_wild_points(image, grid, options):
    """A NaN point gives NaN, and no point that is NaN, infinite or huge harms another."""
    result, _, of_grid = with_gradients(
        nv, "grid_sample", {"input": image, "grid": grid}, **options
    )
    tame = (abs(grid) < 10).all(axis=-1)
    calm = {"input": image, "grid": np.where(tame[..., None], grid, np.float32(0))}
    want, _, want_of_grid = with_gradients(golden, "grid_sample", calm, **options)
    result, want = np.moveaxis(result, 1, -1), np.moveaxis(want, 1, -1)
    assert_matches((result[tame], of_grid[tame]), (want[tame], want_of_grid[tame]))
    assert np.isnan(result[np.isnan(grid).any(axis=-1)]).all()
    wild = result[~tame][~np.isnan(result[~tame])]
    assert (abs(wild) <= (options["padding_mode"] != "zeros") * 2 * abs(image).max()).all()


@pytest.mark.parametrize(("rank", "options"), HALF_THE_FILTERS)
def test_wild_points_along_each_axis(rank, options):
    wild = np.array([np.nan, np.inf, -np.inf, 3e38, -1e20, 2.0**31, 2.0**63], np.float32)
    image, grid, _, _ = grid_call((2, 3, *(3, 4, 5)[-rank:]), (2, rank, 2 * len(wild))[-rank:])
    for axis in range(rank):
        grid[..., axis, ::2, axis] = wild
    check_wild_points(image, grid, options)


def test_a_wild_location_harms_only_its_own_query_and_head():
    call = attention_call(1, 6, 2, 3, LEVELS, 2)
    want = golden.ms_deform_attn(*call[:4]).reshape(6, 2, 3)
    call.sampling_locations[0, :4, 1, 0, 1, 0] = np.nan, np.inf, 3e38, -1e20
    got = nv.ms_deform_attn(*call[:4]).reshape(6, 2, 3)
    assert np.isnan(got[0, 1]).all()
    assert_matches((got[:, 0], got[4:]), (want[:, 0], want[4:]))


@pytest.mark.parametrize(("rank", "options"), HALF_THE_FILTERS)
def test_an_infinite_pixel_reaches_only_the_points_that_have_it_as_a_tap(rank, options):
    image, grid, _, _ = grid_call((1, 2, *(3, 6, 5)[-rank:]), (5, 11, 13)[-rank:], reach=1.6)
    image[(0, 0, *[0] * rank)] = image[(0, 1, *[-1] * rank)] = np.inf
    got, want = (each.grid_sample(image, grid, **options) for each in (nv, golden))
    finite = np.isfinite(want)
    assert not finite.all()
    assert_exact(np.isfinite(got), finite)
    assert_matches([got[finite]], [want[finite]])


@pytest.mark.parametrize("mode", MODES)
def test_an_infinite_gradient_is_not_lost(mode):
    image, grid, upstream, _ = grid_call((2, 3, 6, 7), (9, 11), reach=0.7)
    upstream[0, 1, 4, 5] = np.inf
    got, want = (each.grid_sample_backward(upstream, image, grid, mode) for each in (nv, golden))
    assert not np.isfinite(want[0]).all()
    assert not np.isfinite(got[0][~np.isfinite(want[0])]).any()
    finite = np.isfinite(want[1])
    assert_exact(np.isfinite(got[1]), finite)
    assert_matches([got[1][finite]], [want[1][finite]])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "points", "dtypes"),
    [
        ((2, 3, 5, 300), (4, 7), ("bfloat16", "float32")),
        ((2, 5, 3, 4, 90), (2, 3, 4), ("float16", "float16")),
    ],
)
def test_layouts_run_with_no_copy(layout, shape, points, dtypes, launched):
    image, grid, upstream, _ = grid_call(shape, points, *dtypes)
    rank, options = len(points), {"data_format": data_format_of(layout)}
    x, dy = to_layout(image, layout, rank), to_layout(upstream, layout, rank)
    result = nv.grid_sample(x, grid, **options)
    of_input, of_grid = nv.grid_sample_backward(dy, x, grid, **options)
    assert all(each.flags.c_contiguous for each in launched)
    assert result.strides == dy.strides and of_input.strides == x.strides
    assert_matches(
        (from_layout(result, layout, rank), from_layout(of_input, layout, rank), of_grid),
        (golden.grid_sample(image, grid), *golden.grid_sample_backward(upstream, image, grid)),
    )


@pytest.mark.parametrize(
    "dtypes",
    [
        ("bfloat16", "bfloat16", "float32"),
        ("float16", "float32", "float16"),
        ("float16", "float16", "float16"),
    ],
    ids="-".join,
)
def test_each_gradient_of_attention_has_its_arguments_dtype(dtypes):
    arrays = attention_arrays(attention_call(2, 5, 3, 4, LEVELS, 2, dtypes))
    results = check("ms_deform_attn", arrays, spatial_shapes=np.array(LEVELS))
    assert [each.dtype.name for each in results] == [dtypes[0], *dtypes]


@pytest.mark.parametrize(
    "mask", [*itertools.product((False, True), repeat=2), *np.eye(3, dtype=bool).tolist()], ids=str
)
def test_only_the_gradients_in_the_mask_are_computed(mask):
    image, grid, upstream, _ = grid_call((2, 3, 4, 5), (3, 2))
    name, args = "grid_sample_backward", (upstream, image, grid)
    if len(mask) == 3:
        call = attention_call(1, 5, 2, 3, LEVELS, 2)
        name, args = "ms_deform_attn_backward", (call.grad_output, *call[:4])
    with runtime.recording() as plans:
        got, want = (getattr(each, name)(*args, output_mask=mask) for each in (nv, golden))
    assert [each is not None for each in got] == [each is not None for each in want] == list(mask)
    got, want = ([each for each in results if each is not None] for results in (got, want))
    assert [spec.size for plan in plans for spec in plan.outputs] == [each.size for each in want]
    assert_matches(got, want)


@pytest.mark.parametrize(
    ("shape", "points"),
    [((0, 3, 4, 5), (2, 3)), ((2, 0, 4, 5), (2, 3)), ((2, 3, 2, 4, 5), (2, 3, 0))],
)
def test_an_empty_grid_sample_launches_nothing(shape, points, no_launch):
    image, grid, _, _ = grid_call(shape, points, "float16")
    check("grid_sample", {"input": image, "grid": grid})


@pytest.mark.parametrize("empty", ["batch", "queries", "heads", "channels", "points"])
def test_empty_attention_launches_nothing(empty, no_launch):
    sizes = {"batch": 2, "queries": 3, "heads": 2, "channels": 4, "points": 2, empty: 0}
    arrays = attention_arrays(attention_call(levels=LEVELS, **sizes))
    check("ms_deform_attn", arrays, spatial_shapes=LEVELS)
