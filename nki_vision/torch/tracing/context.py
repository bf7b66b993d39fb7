"""Ask which tracer the caller is under, and step out of it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch


def unobserved(function: Callable[..., Any], *args: Any) -> Any:
    """Call it in a new thread, which has none of the caller's modes, autocast and tracers."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *args).result()


@torch.compiler.assume_constant_result
def is_exporting() -> bool:
    """If the Dynamo of PyTorch 2.9 traced this, it would be true under `torch.compile` too."""
    return torch.compiler.is_exporting()
