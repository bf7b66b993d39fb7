"""Store what a user can with the `nki_vision` that is imported, in a folder named for its commit.

On a checkout of a release, with this folder copied in: `python -m tests.released.record FOLDER`.
"""

import pickle
import re
import sys
from pathlib import Path

import torch

import nki_vision as nv
import nki_vision.torch as nvt
from nki_vision.cli.app import run
from tests.released.model import SHAPE, Sampled

ROOT = Path(__file__).parents[2]
BENCH = "bench --shape 1,2,8,8 --kernel-size 2 --target trn1 --json"
USER_PAGES = ("README.md", "docs/api.md", "docs/pytorch.md")


def exported(model):
    batch = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(model, (torch.zeros(SHAPE),), dynamic_shapes=(batch,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds the paths of the machine that exported.
    return program


def record_examples(folder):
    for page in USER_PAGES:
        blocks = re.findall(r"^ *```python\n.*?```\n", (ROOT / page).read_text(), re.M | re.S)
        (folder / Path(page).name).write_text("".join(blocks))


def record(folder):
    record_examples(folder)
    run([*BENCH.split(), str(folder / "bench.json")])
    model = nvt.accelerate(Sampled(nvt, nvt, nvt.ms_deform_attn))
    model(torch.zeros(SHAPE))
    torch.save(model, folder / "accelerated.pt")
    torch.export.save(exported(model), folder / "exported.pt2")
    traced = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.MaxPool2d(2)))
    torch.save(nvt.accelerate(traced), folder / "graph_module.pt")
    functions = {name: getattr(nv, name) for name in nv.__all__ if callable(getattr(nv, name))}
    (folder / "functions.pickle").write_bytes(pickle.dumps(functions))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
