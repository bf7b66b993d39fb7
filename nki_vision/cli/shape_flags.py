"""The flags of `bench` that describe one call, and the workload that they make."""

import inspect
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import click

import nki_vision as nv
from nki_vision.bench.workloads import Workload
from nki_vision.specification.operator import OPERATORS, Operator

FAMILIES = [name for name, operator in OPERATORS.items() if operator.examples]
DTYPES = ("float32", "bfloat16", "float16", "uint8")


def numbers(kind: Callable[[str], Any], example: str) -> Callable[[str], Any]:
    """A parser of `8,64,112` or `8x64x112`. One number alone stands for every axis."""

    def parse(text: str) -> Any:
        try:
            values = tuple(kind(part) for part in re.split("[,x×]", text.strip("()[]")))
        except ValueError:
            raise click.BadParameter(f"{text!r} is not a list like {example}.") from None
        return values[0] if len(values) == 1 else values

    return parse


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


_OPTIONS = (
    click.option(
        "--shape",
        type=numbers(int, "8,64,112,112"),
        metavar="N,C,...",
        help="Run one input (channels-first whatever the layout), described by the flags below.",
    ),
    click.option(
        "--other-shape",
        type=numbers(int, "8,56,56,2"),
        multiple=True,
        metavar="N,...",
        help="The shape of the operator's next tensor, such as a grid. Repeat for each.",
    ),
    click.option(
        "--op",
        type=click.Choice(FAMILIES),
        help="Default: max_pool with --kernel-size, else interpolate.",
    ),
    click.option(
        "--backward", is_flag=True, help="The gradient. For max_pool it is select_and_scatter."
    ),
    click.option("--step", is_flag=True, help="Forward and backward, as autograd launches them."),
    click.option("--dtype", type=click.Choice(DTYPES)),
    click.option("--layout", type=click.Choice(["channels_first", "channels_last"])),
    click.option(
        "--size", type=numbers(int, "224,224"), metavar="H,W", help="In the order of --shape."
    ),
    click.option("--scale-factor", type=numbers(float, "1.5,2"), metavar="H,W"),
    click.option("--mode"),
    click.option("--align-corners", is_flag=True),
    click.option("--antialias", is_flag=True),
    click.option("--kernel-size", type=numbers(int, "3,3"), metavar="H,W"),
    click.option("--stride", type=numbers(int, "2,2"), metavar="H,W"),
    click.option("--padding", type=numbers(int, "1,1"), metavar="H,W"),
    click.option("--dilation", type=numbers(int, "2,2"), metavar="H,W"),
    click.option("--ceil-mode", is_flag=True),
    click.option(
        "--output-size", type=numbers(int, "7,7"), metavar="H,W", help="For adaptive_avg_pool."
    ),
    click.option("--padding-mode", help="For grid_sample."),
    click.option(
        "--spatial-shapes",
        type=numbers(int, "80,80"),
        multiple=True,
        metavar="H,W",
        help="For ms_deform_attn. Repeat for each level.",
    ),
)


def shape_options(command: Callable[..., int]) -> Callable[..., int]:
    return reduce(lambda decorated, option: option(decorated), reversed(_OPTIONS), command)


def from_flags(flags: dict[str, Any]) -> Workload:
    """The workload that `--shape` and its companions describe."""
    kwargs = dict(flags)
    shape = kwargs.pop("shape")
    if not isinstance(shape, tuple) or not 3 <= len(shape) <= 5 or min(shape) < 1:
        raise click.UsageError(
            f"--shape is {shape}, and takes N,C and 1 to 3 spatial lengths, each at least 1; "
            "write it like 8,64,112,112."
        )
    operator = OPERATORS[kwargs.pop("op", "max_pool" if "kernel_size" in kwargs else "interpolate")]
    op = operator.function.format(rank=len(shape) - 2)
    others = kwargs.pop("other_shape", ())
    _check_other_shapes(op, operator, others)
    dtype, layout = kwargs.pop("dtype", "float32"), kwargs.pop("layout", "channels_first")
    direction, *more = [name for name in ("backward", "step") if kwargs.pop(name, 0)] or ["forward"]
    if more:
        raise click.UsageError("--step runs both directions; drop it or --backward.")
    _check_options(op, operator, kwargs)
    name = "-".join([op, "x".join(map(str, shape)), dtype, layout, direction])
    return Workload(name, op, shape, dtype, layout, direction, kwargs, others)


def _check_other_shapes(op: str, operator: Operator, shapes: tuple[Any, ...]) -> None:
    _, *names = operator.inputs
    if len(shapes) != len(names):
        wanted = f"once for each of {', '.join(names)}" if names else "never"
        raise click.UsageError(f"{op} takes --other-shape {wanted}, and got {len(shapes)}.")
    for shape in shapes:
        if not isinstance(shape, tuple) or min(shape) < 1:
            raise click.UsageError(
                f"--other-shape is {shape}, and takes several lengths, each at least 1; write it "
                "like 8,56,56,2."
            )


def _check_options(op: str, operator: Operator, kwargs: dict[str, Any]) -> None:
    parameters = inspect.signature(getattr(nv, op)).parameters
    for name in kwargs.keys() - parameters.keys():
        raise click.UsageError(f"{op} takes no {flag_of(name)}; drop it, or choose another --op.")
    for name, parameter in operator.options.items():
        if parameter.default is parameter.empty and name not in kwargs:
            raise click.UsageError(f"{op} needs {flag_of(name)}.")
