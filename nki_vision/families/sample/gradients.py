"""The operator for the gradients of all a sampling operator's inputs."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

from nki_vision.specification.arguments import Given, check_gradient
from nki_vision.specification.operator import Operator, Work, like_inputs


def gradients_of(forward: Operator) -> Operator:
    """It takes the options of `forward` and an `output_mask`, which become the plan's `needs`."""

    def check(given: Given, output_mask: Sequence[bool], **options: Any) -> Work:
        work: Any = forward.check(given, **options)
        check_gradient(given, "grad_output", *forward.shapes(given))
        return Work(partial(work.plan, needs=tuple(output_mask)))

    first, *options = inspect.signature(forward.check).parameters.values()
    mask = inspect.signature(check).parameters["output_mask"]
    mask = mask.replace(default=(True,) * len(forward.inputs))
    vars(check)["__signature__"] = inspect.Signature([first, *options, mask])
    return Operator(
        name=f"{forward.name}_backward",
        function=f"{forward.function}_backward",
        inputs={"grad_output": forward.results["output"], **forward.inputs},
        results={f"grad_{name}": role for name, role in forward.inputs.items()},
        check=check,
        shapes=like_inputs,
    )
