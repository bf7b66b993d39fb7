"""transformers' `MultiScaleDeformableAttention` runs as one launch, and its look-alikes do not."""

import pytest

pytest.importorskip("torch")

import torch
from torch import nn

import nki_vision.torch as nvt
from nki_vision import runtime
from tests.torch.helpers import DUPLICATES, assert_close, launches, left, noise, our_ops, ran
from tests.torch.sampling import LEVELS, attention_arguments, derivatives, stock_attention

ARGUMENTS = attention_arguments()
FUSED, BY_LEVEL = {("attn", "ms_deform_attn"): 1}, {("attn", "grid_sample"): len(LEVELS)}


class MultiScaleDeformableAttention(nn.Module):
    """The name, parameters and result of the library's class."""

    def forward(
        self,
        value,
        value_spatial_shapes,
        value_spatial_shapes_list,
        level_start_index,
        sampling_locations,
        attention_weights,
        im2col_step,
    ):
        arguments = value, sampling_locations, attention_weights, value_spatial_shapes_list
        return stock_attention(*arguments).contiguous()


class Layer(nn.Module):
    def __init__(self, kind=MultiScaleDeformableAttention):
        super().__init__()
        self.attn = kind()

    def forward(self, value, locations, weights, levels=LEVELS):
        return self.attn(value, None, levels, None, locations, weights, im2col_step=64)


class Pyramid(Layer):
    """Its levels come from the shape of a feature map, as in a detector."""

    def forward(self, features, locations, weights):
        maps = features, features[:, :, ::2, ::2]
        value = torch.cat([each.flatten(2) for each in maps], 2).transpose(1, 2)
        levels = [(each.shape[2], each.shape[3]) for each in maps]
        return super().forward(value.reshape(2, -1, 3, 4), locations, weights, levels)


@pytest.mark.parametrize("duplicate", [lambda model: model, *DUPLICATES[:2]])
def test_it_is_one_launch_each_way_until_it_is_restored(duplicate):
    model = duplicate(nvt.accelerate(Layer()))
    with runtime.recording() as plans:
        assert_close(derivatives(model, ARGUMENTS), derivatives(Layer(), ARGUMENTS))
    assert len(plans) == 2 and ran(model) == FUSED and model(*ARGUMENTS).is_contiguous()
    assert launches(nvt.restore(model), *ARGUMENTS) == 0


def test_skip():
    model = nvt.accelerate(Layer(), skip="ms_deform_attn")
    assert_close(derivatives(model, ARGUMENTS), derivatives(Layer(), ARGUMENTS))
    assert ran(model) == BY_LEVEL and left(model) == {"ms_deform_attn": "named in skip"}
    for skip in ("attn", ["ms_deform_attn", "grid_sample"]):
        assert launches(nvt.accelerate(model, skip=skip), *ARGUMENTS) == 0


def test_a_block_and_profile_layers():
    with nvt.accelerated() as calls:
        Layer()(*ARGUMENTS)
    assert ran(calls) == {("", "ms_deform_attn"): 1}
    value = ARGUMENTS[0].clone().requires_grad_()
    rows = nvt.profile_layers(Layer(), value, *ARGUMENTS[1:], backward=True)
    assert [row[:2] for row in rows] == [("attn", f"ms_deform_attn{x}") for x in ("", "_backward")]


def test_float64_is_left_to_stock_with_its_reason():
    model, arguments = nvt.accelerate(Layer()), [each.double() for each in ARGUMENTS]
    assert torch.equal(model(*arguments), Layer()(*arguments))
    assert not ran(model) and "float64" in left(model)["ms_deform_attn"]


def test_float32_weights_promote_the_result_as_in_stock():
    value, locations, weights = ARGUMENTS
    arguments = value.bfloat16(), locations.bfloat16(), weights
    model = nvt.accelerate(Layer())
    assert_close(model(*arguments), Layer()(*(each.float() for each in arguments)))
    assert Layer()(*arguments).dtype == torch.float32 and ran(model) == FUSED


@pytest.mark.parametrize(
    "edit", [lambda module, x: x.clamp(0, 1), lambda module, x: x + module.training]
)
def test_an_edited_copy_keeps_its_own_computation(edit):
    def forward(
        self,
        value,
        value_spatial_shapes,
        value_spatial_shapes_list,
        level_start_index,
        sampling_locations,
        attention_weights,
        im2col_step,
    ):
        locations = edit(self, sampling_locations)
        return stock_attention(value, locations, attention_weights, value_spatial_shapes_list)

    kind = type("MultiScaleDeformableAttention", (nn.Module,), {"forward": forward})
    model = nvt.accelerate(Layer(kind))
    assert_close(model(*ARGUMENTS), Layer(kind)(*ARGUMENTS))
    assert ran(model) == BY_LEVEL and not left(model)


@pytest.mark.filterwarnings("ignore:`torch.jit")
@pytest.mark.parametrize("tracer", ["trace", "compile"])
def test_a_traced_model_takes_its_levels_from_each_input(tracer):
    model, points = nvt.accelerate(Pyramid()), ARGUMENTS[1:]
    if tracer == "trace":
        traced = torch.jit.trace(model, (noise((2, 12, 4, 6)), *points), check_trace=False)
    else:
        traced = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for sizes in ((4, 6), (6, 4), (5, 9)):
        arguments = noise((2, 12, *sizes)), *points
        with runtime.recording() as plans:
            assert_close(derivatives(traced, arguments), derivatives(Pyramid(), arguments))
        assert len(plans) == 2
    torch.compiler.reset()


def test_it_is_exported_as_one_op():
    program = torch.export.export(nvt.accelerate(Layer()), ARGUMENTS)
    assert our_ops(program.graph_module) == ["ms_deform_attn"]
    assert_close(program.module()(*ARGUMENTS), Layer()(*ARGUMENTS))
