import sys
import uuid

import pytest
from numpy.testing import assert_array_equal

from nki_vision import emulator
from nki_vision.hardware import TRN1, Target
from tests.emulator.harness import counting

HELPERS = """
import nki.isa as nisa
import nki.language as nl

def copy(x: nl.NkiTensor):
    out = nl.ndarray(x.shape, x.dtype, buffer=nl.shared_hbm, name="out")
    nisa.dma_copy(dst=out, src=x, name="copy")
    return out
"""


@pytest.fixture
def load_entry(tmp_path, monkeypatch):
    """Loads source as the module `entry` of a new package, beside `helpers`."""
    top = f"family_{uuid.uuid4().hex}"
    package = tmp_path / top / "kernels"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "helpers.py").write_text(HELPERS)
    monkeypatch.syspath_prepend(tmp_path)

    def load(source):
        (package / "entry.py").write_text(source.format(package=f"{top}.kernels"))
        return emulator.load(f"{top}.kernels.entry")

    yield load
    sys.modules.pop(top, None)
    sys.modules.pop(f"{top}.kernels", None)


@pytest.mark.parametrize(
    "imports", ["from {package}.helpers import copy", "from .helpers import copy"]
)
def test_siblings_get_the_stand_in_too(load_entry, imports):
    module = load_entry(f"import nki\n{imports}\n@nki.jit\ndef kernel(x): return copy(x)")
    x = counting(2, 3)
    assert_array_equal(emulator.run(module.kernel, (x,), Target(TRN1))[0], x)
    assert emulator.load(module.__name__) is module


def test_loading_leaves_sys_modules_alone(load_entry):
    before = set(sys.modules)
    module = load_entry("import math\nimport nki\nfrom .helpers import copy")
    assert module.nki is emulator.sdk()
    assert module.math is sys.modules["math"]
    assert set(sys.modules) - before == {module.__package__, module.__package__.partition(".")[0]}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import nki.compiler", "emulator has no module"),
        ("from .missing import copy", "no kernel module named"),
        ("from {package} import helpers", "no kernel module named"),
        ("import {package}.helpers", "with `from`"),
    ],
)
def test_imports_that_cannot_be_redirected_fail(load_entry, source, message):
    with pytest.raises(ImportError, match=message):
        load_entry(source)
