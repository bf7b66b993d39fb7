"""The flags of `bench` that describe one call, and the workload that they make."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import click

from nki_vision.bench.workloads import Workload
from nki_vision.specification.operator import OPERATORS, Operator

FAMILIES = {name: operator for name, operator in OPERATORS.items() if operator.examples}
DTYPES = ("float32", "bfloat16", "float16", "uint8")


def numbers(text: str) -> Any:
    """Parse `8,64,112` or `8x64x112`. One number alone stands for every axis."""
    try:
        parts = re.split("[,x×]", text.strip("()[]"))
        values = tuple(map(_number, parts))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list like 8,64,112,112.") from None
    return values[0] if len(values) == 1 else values


def _number(text: str) -> float | None:
    if text == "None":  # An adaptive pool then keeps that axis.
        return None
    return float(text) if re.search("[.e]", text) else int(text)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def _argument_flags() -> Iterator[Callable[..., Any]]:
    """A flag for each option of any operator, by its annotation."""
    options = {name: option for op in FAMILIES.values() for name, option in op.options.items()}
    for name, option in sorted(options.items()):
        flag, kind = flag_of(name), option.annotation
        users = f"For {', '.join(op.name for op in FAMILIES.values() if name in op.options)}."
        if kind in (bool, bool | None):
            yield click.option(f"{flag}/--no-{flag[2:]}", default=None, help=users)
        elif kind == Sequence[Sequence[int]]:
            yield click.option(
                flag, type=numbers, multiple=True, metavar="H,W", help=f"{users} One a level."
            )
        elif kind is str:
            yield click.option(flag, help=users)
        else:
            yield click.option(flag, type=numbers, metavar="NUMBERS", help=users)


_OPTIONS = (
    click.option(
        "--shape",
        type=numbers,
        metavar="N,C,...",
        help="Run one input (channels-first whatever the layout), described by the flags below.",
    ),
    click.option(
        "--other-shape",
        type=numbers,
        multiple=True,
        metavar="N,...",
        help="The shape of the operator's next tensor, such as a grid. Repeat for each.",
    ),
    click.option(
        "--op",
        type=click.Choice(list(FAMILIES)),
        help="Default: max_pool with --kernel-size, else interpolate.",
    ),
    click.option("--backward", is_flag=True, default=None, help="The gradient."),
    click.option("--step", is_flag=True, default=None, help="Both, as autograd launches them."),
    click.option("--dtype", type=click.Choice(DTYPES)),
    click.option("--layout", type=click.Choice(["channels_first", "channels_last"])),
    *_argument_flags(),
)


def shape_options(command: Callable[..., int]) -> Callable[..., int]:
    return reduce(lambda decorated, option: option(decorated), reversed(_OPTIONS), command)


def from_flags(flags: dict[str, Any]) -> Workload:
    """The workload that `--shape` and its companions describe."""
    kwargs = dict(flags)
    shape = _lengths("--shape", kwargs.pop("shape"))
    if not 3 <= len(shape) <= 5:
        raise click.UsageError(f"--shape is {shape}; give N,C and 1 to 3 spatial lengths.")
    operator = OPERATORS[kwargs.pop("op", "max_pool" if "kernel_size" in kwargs else "interpolate")]
    op = operator.function.format(rank=len(shape) - 2)
    others = [_lengths("--other-shape", other) for other in kwargs.pop("other_shape", ())]
    _, *names = operator.inputs
    if len(others) != len(names):
        wanted = f"once for each of {', '.join(names)}" if names else "never"
        raise click.UsageError(f"{op} takes --other-shape {wanted}, and got {len(others)}.")
    dtype, layout = kwargs.pop("dtype", "float32"), kwargs.pop("layout", "channels_first")
    direction, *more = [name for name in ("backward", "step") if kwargs.pop(name, 0)] or ["forward"]
    if more:
        raise click.UsageError("--step runs both directions; drop it or --backward.")
    if direction != "forward" and not operator.gradient:
        raise click.UsageError(f"{op} has no gradient; drop --{direction}.")
    _check_options(op, operator, kwargs)
    name = "-".join([op, "x".join(map(str, shape)), dtype, layout, direction])
    return Workload(name, op, shape, dtype, layout, direction, kwargs, others)


def _lengths(flag: str, value: Any) -> tuple[int, ...]:
    lengths = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(length, int) and length >= 1 for length in lengths):
        raise click.UsageError(f"{flag} is {value}; give whole lengths of at least 1.")
    return lengths


def _check_options(op: str, operator: Operator, kwargs: dict[str, Any]) -> None:
    for name in kwargs.keys() - operator.options.keys():
        raise click.UsageError(f"{op} takes no {flag_of(name)}; drop it, or choose another --op.")
    for name, parameter in operator.options.items():
        if parameter.default is parameter.empty and name not in kwargs:
            raise click.UsageError(f"{op} needs {flag_of(name)}.")
