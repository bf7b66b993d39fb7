"""The manual's examples run, and its links lead somewhere."""

import doctest
import os
import re
import sys
import textwrap
import types
from pathlib import Path
from unittest import mock

import pytest

from tests.support.targets import emulating

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^( *)```python *\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def examples(text):
    """Each Python block, padded so that a traceback gives the page's own line numbers."""
    return [
        "\n" * text.count("\n", 0, match.start(2)) + textwrap.dedent(match[2])
        for match in EXAMPLE.finditer(text)
    ]


def run_page(page, monkeypatch):
    blocks = examples(page.read_text("utf-8"))
    if any(re.search(r"^\s*(import|from) .*\b(torch|transformers)\b", b, re.M) for b in blocks):
        pytest.importorskip("torch")
        monkeypatch.setenv("NKI_VISION_BACKEND", "emulator")  # A Neuron host routes no CPU tensor.
    # A real module, as in a script, so that the classes of an example can be pickled.
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in blocks:
        exec(compile(block, str(page), "exec"), vars(module))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ):
        run_page(page, monkeypatch)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```pycon" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_sessions_print_what_they_show(page):
    with emulating("trn1", 1):
        flags = doctest.NORMALIZE_WHITESPACE
        outcome = doctest.testfile(str(page), False, optionflags=flags, encoding="utf-8")
    assert outcome.attempted and not outcome.failed


def test_a_broken_example_fails_at_its_own_line(tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 0\n```\n- Then:\n  ```python\n  1 / x\n  ```\n")
    with pytest.raises(ZeroDivisionError) as caught:
        run_page(page, monkeypatch)
    assert caught.traceback[-1].lineno + 1 == 6


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
