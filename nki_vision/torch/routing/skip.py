"""The `skip` argument: names of operators and layers that are left to PyTorch."""

import difflib
from collections.abc import Collection, Iterable

from nki_vision.torch.routing.routes import FUNCTIONS

Skip = str | Iterable[str]

# What a skipped layer skips, in place of a list of today's operators.
EVERY_OPERATOR = "*"
_INDICES = "_with_indices"


def is_skipped(operator: str, skip: tuple[str, ...]) -> bool:
    """A max-pool's name stands for its form with indices too."""
    return operator in skip or operator.removesuffix(_INDICES) in skip or EVERY_OPERATOR in skip


def parse_skip(
    caller: str, skip: Skip, layers: Collection[str] = ()
) -> tuple[tuple[str, ...], list[str]]:
    """The operators and the layers that `skip` names. A name may be both."""
    names = list(skip) if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
    operators = [name for name in FUNCTIONS if name != "select_and_scatter"]  # which none routes
    known = {*operators, *(name + _INDICES for name in operators if "max_pool" in name)}
    wanted = "an operator or a layer of the model" if layers else "an operator"
    for name in names:
        if not isinstance(name, str):
            raise TypeError(
                f"{caller}: skip holds a {type(name).__name__}, and must hold strings; give the "
                f"name of {wanted}, as a report shows it."
            )
        if name not in known and name not in layers:
            nearest = difflib.get_close_matches(name, [*known, *layers], n=1)
            guess = f"did you mean {nearest[0]!r}? " if nearest else "check its spelling. "
            raise ValueError(
                f"{caller}: skip names {name!r}, which is not {wanted}; {guess}"
                f"The operators are {', '.join(operators)}."
            )
    return tuple(sorted(known.intersection(names))), [name for name in names if name in layers]
