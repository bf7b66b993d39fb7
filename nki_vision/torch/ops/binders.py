"""Bind the arguments of each operator's function as a request."""

from typing import Any

import torch
from torch import Tensor

from nki_vision.specification.arguments import ArgumentTypeError
from nki_vision.torch.ops.catalogue import CATALOGUE, Listing
from nki_vision.torch.ops.custom_ops import OPS
from nki_vision.torch.ops.requests import OpRequest
from nki_vision.torch.tracing import factors, symbols


class Binder:
    """Binds the arguments of one function, which are those of its operator, as a request."""

    def __init__(self, listing: Listing, rank: int | None) -> None:
        self.listing, self.rank, operator = listing, rank, listing.operator
        self.name = operator.function.format(rank=rank)
        self.op = OPS[operator.name]
        self.with_indices = operator.with_indices and OPS[operator.with_indices.name]
        self.inputs = tuple(operator.inputs)
        self.parameters = *self.inputs, *operator.options, "return_indices"
        self.defaults = {
            name: None if option.default is option.empty else option.default
            for name, option in operator.options.items()
        } | {"assume_finite": False}

    def __call__(self, /, *args: Any, **kwargs: Any) -> OpRequest:
        options = {**self.defaults, **dict(zip(self.parameters, args)), **kwargs}
        if "self" in options:  # as `torch.ops.aten` calls it
            options["input"] = options.pop("self")
        tensors = tuple([options.pop(name, None) for name in self.inputs])
        for name, tensor in zip(self.inputs, tensors):
            check_is_tensor(self.name, name, tensor)
        name, op = self.name, self.op
        if self.with_indices and options.pop("return_indices", False):
            name, op = f"{name}_with_indices", self.with_indices
        options = symbols.plain_options(options)
        if options.get("scale_factor") is not None and torch.compiler.is_compiling():
            op_name, options = factors.for_a_graph(tensors[0], options)
            op = OPS[op_name]
        return OpRequest(name, self.listing, op, self.rank, tensors, options)


def check_is_tensor(function: str, name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise ArgumentTypeError(
            f"{function}: {name} is a {type(value).__name__}, and must be a torch.Tensor; convert "
            "it with torch.as_tensor, or use nki_vision itself for NumPy arrays."
        )


BINDERS = {
    name: Binder(listing, rank)
    for listing in CATALOGUE
    for name, rank in listing.operator.functions.items()
}
