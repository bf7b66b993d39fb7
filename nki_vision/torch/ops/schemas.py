"""How an option of a specification is spelt in an op's schema, which knows only a few types.

Exported programs name the ops and hold their arguments, so a schema may only gain a last
argument that has a default.
"""

from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any, NamedTuple

from torch import Tensor

from nki_vision.families.max_pool.xla_windows import Padding, sides
from nki_vision.families.resize.interpolate import Factors
from nki_vision.specification.arguments import Ints, spread
from nki_vision.specification.operator import Operator
from nki_vision.specification.windows import Sizes, Stride, output_lengths

IntList = Sequence[int]


class Spelling(NamedTuple):
    """`encode(option, spatial lengths)` gives a value for each of `types`; `decode` undoes that.

    `types` has the schema's parameters, in whose names `{}` stands for that of the option.
    """

    types: Mapping[str, Any]
    encode: Callable[[Any, IntList], tuple[Any, ...]] = lambda option, lengths: (option,)
    decode: Callable[..., Any] = lambda value: value


def _per_axis(option: Any, lengths: IntList) -> tuple[Any, ...]:
    return (None if option is None else list(spread(option, len(lengths))),)


def _padding(option: Any, lengths: IntList) -> tuple[Any, ...]:
    named = option if isinstance(option, str) else None
    pairs = sides(option if named is None else 0, len(lengths))
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs], named


# By the option's annotation. Any other stands in the schema as it is.
SPELLINGS: dict[Any, Spelling] = {
    Ints: Spelling({"{}": IntList}, _per_axis),
    Ints | None: Spelling({"{}": IntList | None}, _per_axis),
    Factors | None: Spelling({"{}": Sequence[float] | None}, _per_axis),
    Stride: Spelling(
        {"{}": IntList},
        lambda option, lengths: _per_axis(() if option is None else option, lengths),
    ),
    Sizes: Spelling({"{}": IntList}, lambda option, lengths: (output_lengths(option, lengths),)),
    Padding: Spelling(
        {"low": IntList, "high": IntList, "named_{}": str | None},
        _padding,
        lambda low, high, named: list(zip(low, high)) if named is None else named,
    ),
    Sequence[Sequence[int]]: Spelling(  # pairs, one after another
        {"{}": IntList},
        lambda option, lengths: ([size for pair in option for size in pair],),
        lambda values: list(zip(values[::2], values[1::2])),
    ),
}


class OpSchema:
    """Tensors, a gradient's `input_shape` and `channels_last`, `rank`, options, `assume_finite`.

    Here all that follows the tensors counts as an option.
    """

    def __init__(self, operator: Operator) -> None:
        annotations: dict[str, Any] = {}
        if operator.image == "input_shape":
            annotations |= {"input_shape": IntList, "channels_last": bool}
        if operator.takes_rank:
            annotations["rank"] = int
        annotations |= {name: option.annotation for name, option in operator.options.items()}
        self.types: dict[str, Any] = dict.fromkeys(operator.inputs, Tensor)
        self._options = []
        for name, annotation in (annotations | {"assume_finite": bool}).items():
            spelling = SPELLINGS.get(annotation) or Spelling({"{}": annotation})
            types = {pattern.format(name): kind for pattern, kind in spelling.types.items()}
            self._options.append((name, spelling, tuple(types)))
            self.types |= types
        *required, last = (
            Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation)
            for name, annotation in self.types.items()
        )
        results = (Tensor,) * len(operator.results)
        self.signature = Signature(
            [*required, last.replace(default=False)],
            return_annotation=tuple.__class_getitem__(results) if len(results) > 1 else Tensor,
        )

    def by_name(self, args: Sequence[Any]) -> dict[str, Any]:
        """The op's arguments. The dispatcher drops the last if it is false."""
        return dict(zip(self.types, (*args, False)))

    def encode(self, options: Mapping[str, Any], lengths: IntList) -> list[Any]:
        """The op's arguments after its tensors."""
        return [
            value
            for name, spelling, _ in self._options
            for value in spelling.encode(options[name], lengths)
        ]

    def decode(self, args: Sequence[Any]) -> dict[str, Any]:
        """The options, from all the op's arguments."""
        arguments = self.by_name(args)
        return {
            name: spelling.decode(*[arguments[part] for part in parts])
            for name, spelling, parts in self._options
        }


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def as_returned(results: Sequence[Tensor]) -> Any:
    """Several results are a tuple, and a single one stands alone."""
    return tuple(results) if len(results) > 1 else results[0]
