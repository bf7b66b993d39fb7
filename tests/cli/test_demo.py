import numpy as np
import pytest
from PIL import Image

import nki_vision as nv
from nki_vision import runtime
from nki_vision.bench import demo


def test_the_demo_runs_both_kernels_and_saves_a_picture(cli):
    with runtime.recording() as plans:
        done = cli("demo")
    assert done.status == 0, done.err
    assert 8 * 64 * 112 * 112 in [plan.outputs[0].size for plan in plans]
    assert done.out.startswith("backend: emulator")
    assert done.out.count("golden   matches") == done.out.count("modelled, not measured") == 2
    assert "floor    226.5 us" in done.out
    with Image.open("demo.png") as picture:
        for panel in np.array_split(np.asarray(picture.convert("L")), 4, axis=1):
            assert (panel < 128).mean() > 0.3


@pytest.mark.parametrize("wrong", [0.01, np.nan])
def test_the_demo_fails_when_a_kernel_differs_from_golden(cli, monkeypatch, wrong):
    right = nv.golden.select_and_scatter
    monkeypatch.setattr(nv.golden, "select_and_scatter", lambda *args: right(*args) + wrong)
    monkeypatch.setattr(demo, "BATCH", 1)
    done = cli("demo")
    assert "differs from golden" in done.refusal()
    assert done.out.count("DIFFERS") == 1
