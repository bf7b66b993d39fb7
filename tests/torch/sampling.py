"""Arguments and references that the PyTorch tests of sampling share."""

import torch
import torch.nn.functional as F
from torch import nn

import nki_vision.torch as nvt
from tests.support.sampling import attention_call, grid_call
from tests.torch.helpers import noise

LEVELS = [(3, 5), (2, 4)]


def grid_arguments(rank=2):
    call = grid_call((2, 3, *(3, 4, 5)[-rank:]), (2, 3, 6)[-rank:], reach=1.8)
    return torch.from_numpy(call.input), torch.from_numpy(call.grid)


def attention_arguments(levels=LEVELS):
    value, _, locations, weights, _ = attention_call(2, 5, 3, 4, levels, 2)
    return tuple(map(torch.from_numpy, (value, locations, weights)))


def stock_grid_sample(input, grid):
    return F.grid_sample(input, grid, align_corners=False)


def stock_attention(value, sampling_locations, attention_weights, spatial_shapes=LEVELS):
    """The definition, with one `F.grid_sample` for each level."""
    batch, _, heads, channels = value.shape
    total, start = 0, 0
    for level, (height, width) in enumerate(spatial_shapes):
        image = value[:, start : start + height * width].permute(0, 2, 3, 1)
        grid = 2 * sampling_locations[:, :, :, level].transpose(1, 2) - 1
        samples = stock_grid_sample(
            image.reshape(batch * heads, channels, height, width), grid.flatten(0, 1)
        )
        weights = attention_weights[:, :, :, level].transpose(1, 2).flatten(0, 1)
        total, start = total + (samples * weights[:, None]).sum(-1), start + height * width
    return total.reshape(batch, heads * channels, -1).transpose(1, 2)


def our_attention(value, locations, weights):
    return nvt.ms_deform_attn(value, LEVELS, locations, weights)


# Our function, its reference, and arguments for both.
SAMPLERS = {
    "grid_sample": (nvt.grid_sample, stock_grid_sample, grid_arguments()),
    "ms_deform_attn": (our_attention, stock_attention, attention_arguments()),
}


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


def derivatives(function, arguments, needs=(True, True, True), order=1):
    """The result, then the gradients of a loss; for `order=2`, those of a penalty on them."""
    arguments = [each.detach().requires_grad_(need) for each, need in zip(arguments, needs)]
    leaves = [each for each in arguments if each.requires_grad]
    result = function(*arguments)
    found = [result]
    for step in range(1, order + 1):
        loss = sum((x.square() * noise(x.shape, seed=step).to(x)).sum() for x in found)
        found = torch.autograd.grad(loss, leaves, create_graph=step < order)
    return [result.detach(), *found]
