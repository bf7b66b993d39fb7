"""The examples, on real models."""

import importlib
import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

pytest.importorskip("torch")

import torch

from nki_vision import runtime

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, *args):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *args])
        with mock.patch.dict(os.environ):
            importlib.import_module(name).main()
        return capsys.readouterr().out

    return run


def download(name):
    pytest.importorskip("transformers")
    from huggingface_hub import errors, hf_hub_download

    try:
        for file in ("config.json", "model.safetensors"):
            hf_hub_download(name, file)
    except errors.LocalEntryNotFoundError as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")


@pytest.mark.parametrize(
    ("name", "size", "operators", "launches"),
    [
        ("microsoft/resnet-50", 224, ["max_pool2d", "adaptive_avg_pool2d"], 4),
        ("facebook/dinov2-small", 280, ["interpolate"], 1),
    ],
)
def test_a_pretrained_model_gives_pytorchs_answers(name, size, operators, launches, run_example):
    download(name)
    with runtime.recording() as plans:
        output = run_example("pretrained", name, "--size", str(size))
    errors = [float(each) for each in re.findall(r"differs from stock PyTorch by (\S+)", output)]
    assert len(errors) == 2 and max(errors) < 1e-4, output
    assert re.findall(r"(\w+) +\S+ +[\dx]+ +[\dx]+ +float32 +1 +nki_vision", output) == operators
    assert len(plans) == launches


def test_rt_detr_gives_pytorchs_answers_with_fused_attention(run_example):
    pytest.importorskip("transformers")
    with runtime.recording() as plans:
        output = run_example("rt_detr")
    errors = [float(each) for each in re.findall(r"differs from stock PyTorch by (\S+)", output)]
    assert len(errors) == 4 and max(errors) < 1e-4, output
    assert len(re.findall(r"attn +ms_deform_attn .* nki_vision", output)) == 2
    assert "pytorch" not in output and sum("sample" in plan.kernel for plan in plans) == 4


def assert_same_loss_curve(output, steps):
    pairs = re.findall(r"stock loss (\S+) +nki_vision loss (\S+)", output)
    stock, ours = torch.tensor([[float(loss) for loss in pair] for pair in pairs]).T
    assert len(ours) == steps and ours[-1] < 0.7 * ours[0]
    torch.testing.assert_close(ours, stock, rtol=1e-3, atol=0)
    assert len(re.findall(rf"float32 +{steps} +nki_vision", output)) == 4


def test_the_unet_trains_on_the_emulator_even_on_a_neuron_host(run_example, fake_sdk, monkeypatch):
    fake_sdk(chip="trn1")
    monkeypatch.delenv("NKI_VISION_BACKEND", raising=False)
    with runtime.recording() as plans:
        assert_same_loss_curve(run_example("unet", "--steps", "10"), 10)
    assert len(plans) == 10 * 8


def test_the_unet_trains_in_two_processes(monkeypatch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", loopback)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address = ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    script = [str(EXAMPLES / "unet.py"), "--steps=10"]
    done = subprocess.run(torchrun + address + script, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert_same_loss_curve(done.stdout, 10)


def test_the_layer_table(run_example):
    *rows, total = [line.split() for line in run_example("layer_latency").splitlines()[2:]]
    assert [row[0] for row in rows[::2]] == ["pool", "-", "upsample", "-"]
    assert all(row[1].endswith("_backward") for row in rows[1::2])
    assert all(float(row[4]) > 0.9 * float(row[5]) > 0 for row in rows)
    assert int(total[7]) == sum(int(row[7]) for row in rows)


@pytest.mark.parametrize(("flags", "launches"), [((), 8), (("--inference",), 4)])
def test_a_step_is_timed_on_the_kernels_and_then_without(flags, launches, run_example):
    with runtime.recording() as plans:
        output = run_example("step_time", "--size=16", "--batch=1", "--steps=2", *flags)
    assert re.findall(r"(\w+) +[\d.]+ ms a step", output) == ["accelerated", "restored"]
    assert len(plans) == 5 * launches and "emulator" in output
