"""Golden's grid_sample and deformable attention against PyTorch."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nki_vision import golden
from tests.support.compare import assert_close, assert_exact
from tests.support.layouts import LAYOUTS, data_format_of, from_layout, to_layout
from tests.support.sampling import MODES, PADDINGS, attention_calls, grid_call, grid_calls
from tests.support.strategies import examples

torch = pytest.importorskip("torch")


def with_gradients(function, arrays, grad_output):
    """PyTorch's float32 result and gradients, each rounded once to its dtype."""
    leaves = [torch.tensor(array.astype(np.float32), requires_grad=True) for array in arrays]
    result = function(*leaves)
    result.backward(torch.tensor(grad_output.astype(np.float32)))
    gradients = [leaf.grad.numpy().astype(array.dtype) for leaf, array in zip(leaves, arrays)]
    return result.detach().numpy().astype(arrays[0].dtype), *gradients


@examples(300)
@given(grid_calls(), st.sampled_from(LAYOUTS))
def test_grid_sample(call, layout):
    rank, longest = call.grid.shape[-1], max(call.input.shape[2:])
    want = with_gradients(
        lambda *leaves: torch.nn.functional.grid_sample(*leaves, **call.options),
        call[:2],
        call.grad_output,
    )
    x, dy = to_layout(call.input, layout, rank), to_layout(call.grad_output, layout, rank)
    options = {**call.options, "data_format": data_format_of(layout)}
    y = golden.grid_sample(x, call.grid, **options)
    dx, dgrid = golden.grid_sample_backward(dy, x, call.grid, **options)
    assert_close(from_layout(y, layout, rank), want[0], longest)
    assert_close(from_layout(dx, layout, rank), want[1], longest)
    # Where the padding makes an image flat, PyTorch's gradient is rounding error alone.
    np.testing.assert_allclose(
        dgrid.astype(np.float32),
        want[2].astype(np.float32),
        rtol=1e-4 if dgrid.dtype == np.float32 else 2**-7,
        atol=1e-4 * longest,
    )


@examples(60)
@given(attention_calls())
def test_ms_deform_attn(call):
    def from_grid_sample(value, locations, weights):
        batch, _, heads, channels = value.shape
        images = value.split([height * width for height, width in call.spatial_shapes], dim=1)
        total = 0
        for level, (image, sizes) in enumerate(zip(images, call.spatial_shapes)):
            image = image.permute(0, 2, 3, 1).reshape(batch * heads, channels, *sizes)
            grid = (2 * locations[:, :, :, level] - 1).transpose(1, 2).flatten(0, 1)
            samples = torch.nn.functional.grid_sample(image, grid, align_corners=False)
            samples = samples.unflatten(0, (batch, heads))
            total = total + torch.einsum("nhcqp,nqhp->nqhc", samples, weights[:, :, :, level])
        return total.flatten(2)

    arrays = call.value, call.sampling_locations, call.attention_weights
    want = with_gradients(from_grid_sample, arrays, call.grad_output)
    gradients = golden.ms_deform_attn_backward(call.grad_output, *call[:4])
    for got, expected in zip((golden.ms_deform_attn(*call[:4]), *gradients), want, strict=True):
        assert_close(got, expected, 9)


@pytest.mark.parametrize("align_corners", [False, True])
def test_a_coordinate_within_an_ulp_of_a_tie_picks_pytorchs_pixel(align_corners):
    """In 3-D, where PyTorch does not fuse the multiplication with the subtraction."""
    options = {"mode": "nearest", "align_corners": align_corners}
    for n in range(2, 60):
        ties = np.arange(n - 1) + 0.5
        g = (2 * ties / (n - 1) - 1 if align_corners else (2 * ties + 1) / n - 1).astype(np.float32)
        grid = np.zeros((1, 1, 3, n - 1, 3), np.float32)
        grid[..., 0] = [np.nextafter(g, np.float32(-2)), g, np.nextafter(g, np.float32(2))]
        x = np.arange(n, dtype=np.float32).reshape(1, 1, 1, 1, n)
        want = torch.nn.functional.grid_sample(torch.tensor(x), torch.tensor(grid), **options)
        assert_exact(golden.grid_sample(x, grid, **options), want.numpy())


@pytest.mark.parametrize("padding_mode", PADDINGS)
@pytest.mark.parametrize("mode", MODES)
def test_a_point_that_is_nan_gives_nan_and_harms_no_other(mode, padding_mode):
    x, grid, dy, options = grid_call((1, 2, 4, 5), (1, 6), mode=mode, padding_mode=padding_mode)
    grid[0, 0, :3, 0] = np.nan
    y = golden.grid_sample(x, grid, **options)
    dx, dgrid = golden.grid_sample_backward(dy, x, grid, **options)
    others = golden.grid_sample_backward(dy[..., 3:], x, grid[:, :, 3:], **options)
    assert np.isnan(y[..., :3]).all()
    assert_exact(y[..., 3:], golden.grid_sample(x, grid[:, :, 3:], **options))
    assert_exact(dx, others[0])
    assert_exact(dgrid[:, :, 3:], others[1])


@pytest.mark.parametrize("name", ["input", "grad_output"])
@pytest.mark.parametrize("padding_mode", PADDINGS)
@pytest.mark.parametrize(("mode", "rank"), [*((mode, 2) for mode in MODES), ("bilinear", 3)])
def test_infinities_and_nan_go_where_they_do_in_pytorch(mode, rank, padding_mode, name):
    """No tap has a weight of 0, as those of a point that is clamped to the border would."""
    shape, points = (2, 2, *(4, 9, 11)[-rank:]), (1, 6, 20)[-rank:]
    call = grid_call(shape, points, mode=mode, padding_mode=padding_mode)
    rng, reach = (
        np.random.default_rng(0),
        1.2 if padding_mode == "zeros" or mode == "bicubic" else 0.7,
    )
    call.grid[...] = rng.uniform(-reach, reach, call.grid.shape)
    spoilt = getattr(call, name).reshape(-1)
    spoilt[rng.choice(spoilt.size, 9, replace=False)] = 3 * (np.inf, -np.inf, np.nan)
    x, grid, dy, options = call
    want = with_gradients(partial(torch.nn.functional.grid_sample, **options), (x, grid), dy)
    got = (
        golden.grid_sample(x, grid, **options),
        *golden.grid_sample_backward(dy, x, grid, **options),
    )
    for result, expected in zip(got, want):
        assert_close(result, expected, 11)


@pytest.mark.parametrize("padding_mode", ["zeros", "border"])
@pytest.mark.parametrize(("mode", "rank"), [*((mode, 2) for mode in MODES), ("bilinear", 3)])
def test_an_infinite_coordinate_gives_pytorchs_result(mode, rank, padding_mode):
    shape, points = (1, 2, *(3, 4, 5)[-rank:]), (1, 1, 6)[-rank:]
    x, grid, _, options = grid_call(shape, points, mode=mode, padding_mode=padding_mode)
    grid.reshape(-1)[:8:2] = np.inf, -np.inf, -np.inf, np.inf
    want = torch.nn.functional.grid_sample(torch.tensor(x), torch.tensor(grid), **options)
    assert_close(golden.grid_sample(x, grid, **options), want.numpy(), 5)


def test_an_infinite_bicubic_point_at_a_border_has_pytorchs_gradients():
    x, grid, dy, options = grid_call((1, 2, 9, 8), (1, 6), mode="bicubic", padding_mode="border")
    grid[0, 0, :3] = (np.inf, 0), (0.3, -np.inf), (-np.inf, np.inf)
    _, *want = with_gradients(partial(torch.nn.functional.grid_sample, **options), (x, grid), dy)
    assert np.isnan(want[0]).sum() == 2 * (4 + 4 + 1)
    for got, expected in zip(golden.grid_sample_backward(dy, x, grid, **options), want):
        assert_close(got, expected, 9)
