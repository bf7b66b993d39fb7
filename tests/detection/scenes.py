"""Boxes, pyramids and deformable convolutions for the tests, and a way to differentiate them."""

import torch

from tests.torch.helpers import noise

IMAGE_SHAPES = [(90, 128), (96, 120)]


def boxes(count, height, width, seed=0):
    """`[count, 4]`, from tiny to the image's size. Some hang over its edge."""
    corner, side = torch.rand(2, count, 2, generator=torch.Generator().manual_seed(seed))
    size = torch.tensor([width, height])
    return torch.cat([corner * 0.7 - 0.1, corner * 0.7 - 0.1 + side**2], 1) * size.repeat(2)


def rows(count, height, width, seed=0):
    """`[count, 5]`, for a batch of two."""
    return torch.cat([torch.arange(count)[:, None] % 2, boxes(count, height, width, seed)], 1)


def pyramid(channels=3):
    """Levels "0" to "2" of images of `IMAGE_SHAPES`, and one that is not pooled."""
    sizes = {"0": (24, 32), "1": (12, 16), "2": (6, 8), "pool": (3, 4)}
    return {name: noise((2, channels, *size), seed=size[0]) for name, size in sizes.items()}


def deformable(groups=1, offset_groups=1, kernel=(3, 2), outputs=(5, 8)):
    """The input, offset, weight, bias and mask. By default, for no padding at stride 1."""
    taps = offset_groups * kernel[0] * kernel[1]
    shapes = (2, 6, 7, 9), (2, 2 * taps, *outputs), (4, 6 // groups, *kernel), (4,)
    return [noise(shape, seed=seed) for seed, shape in enumerate([*shapes, (2, taps, *outputs)])]


def step(function, *tensors):
    """The result, and the gradient of each tensor for a random upstream one."""
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    result = function(*leaves)
    upstream = noise(result.shape, seed=9).to(result)
    return result.detach(), *torch.autograd.grad(result, leaves, upstream, materialize_grads=True)


def assert_same(got, want, tolerance=1e-4):
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)
