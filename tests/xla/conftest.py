"""These tests need torch-xla on the CPU, in a process of its own. `scripts/test-xla` runs them."""

import importlib.util
import os

import pytest

if os.environ.get("PJRT_DEVICE") != "CPU" or not importlib.util.find_spec("torch_xla"):
    collect_ignore_glob = ["*"]

# Or torch-xla would ask a cloud's metadata service whether this is a TPU host.
os.environ["TPU_SKIP_MDS_QUERY"] = "1"


@pytest.fixture(autouse=True)
def nki(fake_sdk):
    """A trn1 host whose `nki` takes XLA tensors."""
    import torch
    import torch_xla

    from tests.xla.stand_in import StandIn

    stand_in = StandIn(fake_sdk(chip="trn1", version="0.5.0"))
    importlib.import_module("nki").fake.on_tensors = stand_in
    yield stand_in
    torch_xla.sync(wait=True)
    torch.compiler.reset()
