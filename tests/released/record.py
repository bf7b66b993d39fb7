"""Write the records and stored files of this folder, from the `nki_vision` that is imported.

Run it on a checkout of the release, with this folder copied in: `python -m tests.released.record`.
"""

import json
import pickle
from pathlib import Path

import torch

import nki_vision as nv
import nki_vision.torch as nvt
from nki_vision.cli.app import run
from tests.released import surface
from tests.released.model import SHAPE, Stored

HERE = Path(__file__).parent
BENCH = "bench --shape 1,2,8,8 --kernel-size 2 --target trn1 --json"


def one_entry_a_line(sections):
    lines = (
        f"{json.dumps(name)}: {{\n"
        + ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        + "\n}"
        for name, entries in sections.items()
    )
    return "{\n" + ",\n".join(lines) + "\n}\n"


def exported(model):
    batch = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(model, (torch.zeros(SHAPE),), dynamic_shapes=(batch,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds the paths of the machine that exported.
    return program


def main():
    modules = (*surface.ARRAY_MODULES, surface.TORCH_MODULE)
    record = {name: surface.public_names(name) for name in modules}
    record["commands"] = surface.commands()
    schemas = [each for each in torch._C._jit_get_all_schemas() if "nki_vision::" in each.name]
    record["schemas"] = dict(sorted((each.name.split("::")[1], str(each)) for each in schemas))
    (HERE / "surface.json").write_text(one_entry_a_line(record))
    run([*BENCH.split(), str(HERE / "bench.json")])

    model = nvt.accelerate(Stored(nvt, nvt))
    model(torch.zeros(SHAPE))
    torch.save(model, HERE / "accelerated.pt")
    torch.export.save(exported(model), HERE / "exported.pt2")
    traced = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.MaxPool2d(2)))
    torch.save(nvt.accelerate(traced), HERE / "graph_module.pt")
    functions = {name: getattr(nv, name) for name in nv.__all__ if callable(getattr(nv, name))}
    (HERE / "functions.pickle").write_bytes(pickle.dumps(functions))


if __name__ == "__main__":
    main()
