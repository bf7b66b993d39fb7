"""A program written against release 0.1.0 (commit 3c689ce) keeps working.

`surface.json` and `bench.json` were written by that commit. Names, trailing optional parameters,
flags and keys may be added; nothing in the records may change.
"""

import importlib
import json
from pathlib import Path

import pytest

from nki_vision.cli.app import run
from tests.released import surface

HERE = Path(__file__).parent
RECORD = json.loads((HERE / "surface.json").read_text())


def by_position(parameters):
    return [each for each in parameters if each[1] != "KEYWORD_ONLY"]


def accepts_every_call(now, released):
    added = [each for each in now if each not in released]
    return (
        all(each in now for each in released)
        and by_position(now)[: len(by_position(released))] == by_position(released)
        and all(len(each) == 3 for each in added)
    )


@pytest.mark.parametrize("module", [*surface.ARRAY_MODULES, surface.TORCH_MODULE])
def test_public_names(module):
    if module == surface.TORCH_MODULE:
        pytest.importorskip("torch")
    names = surface.public_names(module)
    for name, released in RECORD[module].items():
        now = names[name]
        assert accepts_every_call(now.get("parameters", []), released.get("parameters", [])), name
        for part in ("bases", "fields"):
            assert set(released.get(part, ())) <= set(now.get(part, ())), name
        if released:
            home, attribute = released["pickled_as"]
            public = getattr(importlib.import_module(module), name)
            assert getattr(importlib.import_module(home), attribute) is public


@pytest.mark.parametrize(
    ("changed", "compatible"),
    [
        (lambda x, size=1, more=0, *, layout="", other=0: 0, True),
        (lambda x, size=2, *, layout="": 0, False),
        (lambda x, more=0, size=1, *, layout="": 0, False),
        (lambda x, size=1, *, layout="", other: 0, False),
        (lambda x, size=1: 0, False),
    ],
)
def test_only_optional_additions_count_as_compatible(changed, compatible):
    released = surface.parameters(lambda x, size=1, *, layout="": 0)
    assert accepts_every_call(surface.parameters(changed), released) == compatible


@pytest.mark.parametrize("command", RECORD["commands"])
def test_flags(command):
    flags, released = surface.commands()[command], RECORD["commands"][command]
    for spelling, flag in released.items():
        now = flags[spelling]
        assert now["takes_value"] == flag["takes_value"], spelling
        assert not now["choices"] or set() < set(flag["choices"]) <= set(now["choices"]), spelling
    for spelling, flag in flags.items():
        assert not flag["required"] or released[spelling]["required"]


def assert_holds_keys(now, released):
    """Every key of `released`, at any depth, with a value of the same kind unless it was null."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert_holds_keys(now[key], value)
    elif isinstance(released, list):
        for pair in zip(now, released, strict=True):
            assert_holds_keys(*pair)
    elif released is not None:
        assert type(now) is type(released)


def test_bench_json(tmp_path, monkeypatch):
    monkeypatch.setenv("NKI_VISION_BACKEND", "emulator")
    file = tmp_path / "bench.json"
    line = "bench --shape 1,2,8,8 --kernel-size 2 --target trn1 --json"
    assert run([*line.split(), str(file)]) == 0
    now, released = (json.loads(each.read_text()) for each in (file, HERE / "bench.json"))
    assert_holds_keys(now, released)
    assert now["version"] == released["version"]


@pytest.mark.parametrize("name", RECORD["schemas"])
def test_schema(name):
    torch = pytest.importorskip("torch")
    importlib.import_module(surface.TORCH_MODULE)
    assert str(getattr(torch.ops.nki_vision, name).default._schema) == RECORD["schemas"][name]
