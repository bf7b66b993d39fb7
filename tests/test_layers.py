"""Imports go one way, from the frameworks at the top to the hardware facts at the bottom."""

import ast
import sys
from collections import Counter, defaultdict
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# What each layer may import of ours, besides itself. "api" is nki_vision/__init__.py.
# The NKI of a family counts as "kernels".
BELOW_FAMILIES = {"specification", "runtime", "planning", "cost", "hardware"}
OURS = {
    "cli": {"api", "bench", "photos", *BELOW_FAMILIES},
    "photos": {"api"},
    "bench": {"api", "testing", "golden", *BELOW_FAMILIES},
    "torch": {"api", "families", *BELOW_FAMILIES},
    "testing": {"api", "runtime", "hardware"},
    "api": {"golden", "families", "runtime"},
    "families": {"emulator", "kernels", *BELOW_FAMILIES},
    "specification": {"runtime", "planning", "cost", "hardware"},
    "runtime": {"emulator", "kernels", "planning", "cost", "hardware"},
    "planning": {"emulator", "kernels", "cost", "hardware"},
    "emulator": {"cost", "hardware"},
    "cost": {"hardware"},
    "kernels": set(),
    "golden": set(),
    "hardware": set(),
}
CORE = {"numpy", "ml_dtypes", *sys.stdlib_module_names}
THEIRS = {
    **dict.fromkeys(OURS, CORE),
    "cli": CORE | {"click", "rich", "PIL"},
    "photos": CORE | {"PIL", "tifffile"},
    "bench": CORE | {"rich", "matplotlib"},
    "torch": CORE | {"torch", "torch_neuronx", "torch_xla", "libtorch_neuronx_lite", "nki"},
    "runtime": CORE | {"nki", "nrtpy"},
    "kernels": {"nki", "dataclasses", "enum", "math"},
}


def layer_of(module):
    below = module.split(".")[1:]
    if "kernels" in below:
        return "kernels"
    return below[0] if below and below[0] in OURS else "api"


def imports_of(module, source):
    """Every absolute name that `source` imports, at any depth."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{base}.{alias.name}" for alias in node.names)


def is_allowed(layer, name):
    top = name.partition(".")[0]
    return layer_of(name) in {layer, *OURS[layer]} if top == "nki_vision" else top in THEIRS[layer]


def forbidden(module, source):
    return [name for name in imports_of(module, source) if not is_allowed(layer_of(module), name)]


def modules():
    for folder, package in (("nki_vision", "nki_vision"), ("golden", "nki_vision.golden")):
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.relative_to(ROOT / folder).with_suffix("").parts
            yield ".".join((package, *parts)), path


def test_every_module_belongs_to_a_layer():
    assert {module.split(".")[1] for module, _ in modules()} == {"__init__", *OURS} - {"api"}


def test_no_module_imports_upwards_or_beyond_its_extra():
    found = {module: forbidden(module, path.read_text("utf-8")) for module, path in modules()}
    assert {module: names for module, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("nki_vision.planning.window", "from nki_vision import runtime"),
        ("nki_vision.planning.cache", "from ..specification import call"),
        ("nki_vision.specification.call", "import nki_vision as nv"),
        ("nki_vision.specification.call", "def late():\n    import torch"),
        ("nki_vision.golden.pooling", "from nki_vision.planning.window import Window"),
        ("nki_vision.kernels.resize", "import numpy"),
        ("nki_vision.cli.bench", "from perf.pricing import price"),
    ],
)
def test_a_wrong_import_is_caught(module, source):
    assert len(forbidden(module, source)) == 1


def circles(sources):
    """Circles among the modules and folders that a folder holds. `sources` is by module name."""
    imports = defaultdict(lambda: defaultdict(set))
    for module, source in sources.items():
        for name in imports_of(module, source):
            homes = (name, f"{name}.__init__", *parents(name))
            if home := next((home for home in homes if home in sources), None):
                here, there = module.split("."), home.split(".")
                if depths := [at for at, pair in enumerate(zip(here, there)) if len(set(pair)) > 1]:
                    imports[".".join(here[: depths[0]])][here[depths[0]]].add(there[depths[0]])
    found = {}
    for folder, graph in imports.items():
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            found[folder] = error.args[1]
    return found


def parents(name):
    parent = name.rpartition(".")[0]
    return parent, f"{parent}.__init__"


def test_there_is_no_import_circle():
    assert circles({module: path.read_text("utf-8") for module, path in modules()}) == {}


@pytest.mark.parametrize(
    "sources",
    [
        {"p.a": "from p.b import x", "p.b": "def late():\n    from p import a"},
        {"p.a.one": "from p.b.one import x", "p.b.one": "", "p.b.two": "import p.a.one"},
        {"p.__init__": "from p.a import x", "p.a": "from p import y"},
    ],
)
def test_a_circle_is_caught(sources):
    assert list(circles(sources)) == ["p"]


def test_a_folder_can_be_read_at_a_glance():
    files = Counter(str(path.parent.relative_to(ROOT)) for _, path in modules())
    assert {folder: count for folder, count in files.items() if count > 18} == {}


def test_class_names_tell_classes_apart():
    names = Counter(
        node.name.lstrip("_")
        for _, path in modules()
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.ClassDef)
    )
    repeated = [name for name, count in names.items() if count > 1]
    assert len(repeated) <= 5, repeated
