"""The deformable attention of transformers' own modules is one launch each way."""

import copy
import importlib
import inspect
import pickle

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers", minversion="5")

import torch
import transformers

import nki_vision.torch as nvt
from nki_vision import runtime
from tests.torch.helpers import assert_close, launches, left, noise, our_ops, ran
from tests.torch.sampling import derivatives

LEVELS = [(4, 6), (2, 3)]
TOKENS, POINTS = noise((2, 30, 8)), noise((2, 30, 2, 2), seed=1).sigmoid()
BOXES = noise((2, 30, 1, 4), seed=2).sigmoid()
FUSED = {("attention", "ms_deform_attn"): 1}
DECODER = {"d_model": 8, "decoder_attention_heads": 2, "num_feature_levels": 2}
KINDS = {
    "mask2former": ("Mask2FormerPixelDecoderEncoderMultiscale", None),
    "oneformer": ("OneFormerPixelDecoderEncoderMultiscale", None),
    "rt_detr_v2": ("RTDetrV2Multiscale", {"decoder_n_levels": 2, "decoder_n_points": 3}),
    "d_fine": ("DFineMultiscale", {"decoder_n_points": [3, 1]}),
    "deimv2": ("Deimv2Multiscale", {"decoder_n_points": [2, 2]}),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def source(kind):
    return importlib.import_module(f"transformers.models.{kind}.modeling_{kind}")


class Layer(torch.nn.Module):
    def __init__(self, kind, **changes):
        super().__init__()
        torch.manual_seed(0)
        name, settings = KINDS[kind]
        make = getattr(source(kind), f"{name}DeformableAttention")
        if settings is None:
            self.attention, self.references = make(8, 2, 2, 3), POINTS
        else:
            config = transformers.AutoConfig.for_model(kind, **DECODER, **settings, **changes)
            self.attention, self.references = make(config), BOXES
        self.levels = {"spatial_shapes_list": LEVELS}
        if kind != "mask2former":
            self.levels["spatial_shapes"] = torch.tensor(LEVELS)

    def forward(self, tokens):
        inputs = {"encoder_hidden_states": tokens, "reference_points": self.references}
        return self.attention(tokens, **inputs, **self.levels)[0]


@every_kind
def test_results_and_gradients_are_stocks(kind):
    before = dict(vars(source(kind)))
    model, want = nvt.accelerate(Layer(kind)), derivatives(Layer(kind), [TOKENS])
    twin = pickle.loads(pickle.dumps(model))
    with runtime.recording() as plans:
        assert_close(derivatives(model, [TOKENS]), want)
    assert len(plans) == 2 and ran(model) == FUSED and not left(model)
    assert launches(nvt.restore(model), TOKENS) == launches(copy.deepcopy(Layer(kind)), TOKENS) == 0
    assert launches(twin, TOKENS) == 1
    del twin
    assert vars(source(kind)) == before
    with nvt.accelerated() as calls:
        Layer(kind)(TOKENS)
    assert ran(calls) == {("", "ms_deform_attn"): 1} and vars(source(kind)) == before


@pytest.mark.parametrize("kind", ["mask2former", "d_fine"])
def test_compile_export_and_profile(kind):
    model = nvt.accelerate(Layer(kind))
    assert_close(torch.compile(model, backend="eager")(TOKENS), Layer(kind)(TOKENS))
    torch.compiler.reset()
    assert ran(model) == FUSED
    assert our_ops(torch.export.export(model, (TOKENS,)).graph_module) == ["ms_deform_attn"]
    rows = nvt.profile_layers(Layer(kind), TOKENS)
    assert [row.operator for row in rows if row.operator != "copy"] == ["ms_deform_attn"]


def test_skip_leaves_a_grid_sample_for_each_level():
    model = nvt.accelerate(Layer("mask2former"), skip="ms_deform_attn")
    assert_close(model(TOKENS), Layer("mask2former")(TOKENS))
    assert ran(model) == {("attention", "grid_sample"): len(LEVELS)}


def test_the_discrete_method_is_left_to_pytorch():
    stock = Layer("rt_detr_v2", decoder_method="discrete")
    model = nvt.accelerate(copy.deepcopy(stock))
    assert torch.equal(model(TOKENS), stock(TOKENS)) and "indexes" in left(model)["ms_deform_attn"]


def test_a_kept_function_is_fused_in_a_file_that_has_the_other_form_too(monkeypatch):
    other = source("mask2former").multi_scale_deformable_attention
    monkeypatch.setattr(source("d_fine"), other.__name__, other, raising=False)

    class Edited(type(Layer("d_fine").attention)):
        """A class of its own, which no earlier model has patched."""

    model = Layer("d_fine")
    model.attention.__class__ = Edited
    nvt.accelerate(model)(TOKENS)
    assert ran(model) == FUSED


def test_an_edited_function_keeps_its_own_computation(monkeypatch):
    own = inspect.unwrap(source("mask2former").multi_scale_deformable_attention)

    def edited(value, value_spatial_shapes, sampling_locations, attention_weights):
        return own(value, value_spatial_shapes, sampling_locations.clamp(0, 1), attention_weights)

    monkeypatch.setattr(source("mask2former"), "multi_scale_deformable_attention", edited)
    model = nvt.accelerate(Layer("mask2former"))
    assert_close(model(TOKENS), Layer("mask2former")(TOKENS))
    assert ran(model) == {("attention", "grid_sample"): len(LEVELS)}
