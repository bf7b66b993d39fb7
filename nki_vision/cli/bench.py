"""`nki-vision bench`: price workloads, and on a device time them too."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

import nki_vision as nv
from nki_vision import runtime
from nki_vision.cli import results as report
from nki_vision.cli import workloads
from nki_vision.cli.output import FIGURE_ENDINGS, FILE, check_writable, replacing, say
from nki_vision.cli.results import Measured, Result
from nki_vision.cli.workloads import Workload
from nki_vision.hardware import CHIPS
from nki_vision.testing import benchmark

OPS = ("interpolate", "max_pool", "avg_pool", "adaptive_avg_pool")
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


def from_flags(flags: dict[str, Any]) -> Workload:
    """The workload that `--shape` and its companions describe."""
    kwargs = dict(flags)
    shape = kwargs.pop("shape")
    if not isinstance(shape, tuple) or not 3 <= len(shape) <= 5 or min(shape) < 1:
        raise click.UsageError(
            f"--shape is {shape}, and takes N,C and 1 to 3 spatial lengths, each at least 1; "
            "write it like 8,64,112,112."
        )
    family = kwargs.pop("op", "max_pool" if "kernel_size" in kwargs else "interpolate")
    op = family if family == "interpolate" else f"{family}{len(shape) - 2}d"
    dtype, layout = kwargs.pop("dtype", "float32"), kwargs.pop("layout", "channels_first")
    direction = "backward" if kwargs.pop("backward", False) else "forward"
    _check_flags(op, kwargs)
    name = "-".join([op, "x".join(map(str, shape)), dtype, layout, direction])
    return Workload(name, op, shape, dtype, layout, direction, kwargs)


def _check_flags(op: str, kwargs: dict[str, Any]) -> None:
    parameters = dict(list(inspect.signature(getattr(nv, op)).parameters.items())[1:])
    for name in kwargs.keys() - parameters.keys():
        raise click.UsageError(f"{op} takes no {flag_of(name)}; drop it, or choose another --op.")
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in kwargs:
            raise click.UsageError(f"{op} needs {flag_of(name)}.")


def choose(filters: Sequence[str], flags: dict[str, Any]) -> list[Workload]:
    if "shape" in flags:
        if filters:
            raise click.UsageError("--filter picks listed workloads; drop it or --shape.")
        return [from_flags(flags)]
    if flags:
        raise click.UsageError(f"{flag_of(next(iter(flags)))} needs --shape; add it.")
    chosen = [
        workload
        for workload in workloads.load()
        if all(word in f"{workload.name} {workload.op}" for word in filters)
    ]
    if not chosen:
        wanted = " and ".join(map(repr, filters))
        raise click.UsageError(f"no workload's name holds {wanted}; --list shows the names.")
    return chosen


def price(workload: Workload, target: str) -> Result:
    fn, args, kwargs = workload.call()
    return Result(workload, nv.profile(fn, *args, target=target, **kwargs))


def measure(workload: Workload, warmup: int, iters: int) -> Measured:
    fn, args, kwargs = workload.call()
    timed = benchmark(warmup=warmup, iters=iters)(fn)
    timed(*args, **kwargs)
    percentile = timed.benchmark_result.nc_latency.get_latency_percentile
    return Measured(percentile(50), percentile(99))


def gather(chosen: Sequence[Workload], target: str, runs: tuple[int, int] | None) -> list[Result]:
    """Price each workload, and time it too if `runs` gives the warm-up and timed counts."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    results: list[Result] = []
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        for workload in bar.track(chosen, description="Timing" if runs else "Pricing"):
            result = price(workload, target)
            try:
                results.append(replace(result, measured=measure(workload, *runs) if runs else None))
            except runtime.NeuronError as error:
                # Until one has run, the host is the likelier cause. After that, keep the run.
                if not results:
                    raise
                results.append(replace(result, error=str(error)))
    return results


def show(results: Sequence[Result]) -> None:
    measured = any(result.measured for result in results)
    source = "Modelled and measured" if measured else "Modelled, not measured"
    say(f"{source}: {report.chip_of(results)}. Times are in us.")
    console = Console()
    if not console.is_terminal:
        console.width = 200  # A file or a pipe gets one whole row a line.
    elif measured:
        console.width = max(console.width, 100)  # Any narrower, and the names get no room.
    console.print(report.table(results))
    for line in report.summary(results):
        say(line)


def save(
    results: Sequence[Result], json: Path | None, plot: Path | None, trace: Path | None
) -> None:
    if json:
        with replacing(json) as draft:
            draft.write_text(report.as_json(results) + "\n", encoding="utf-8")
    if trace:
        with replacing(trace) as draft:
            results[0].profile.write_trace(draft)
    if plot:
        from nki_vision.cli.plot import draw  # matplotlib takes half a second to import.

        draw(results, plot)


@click.command()
@click.option(
    "-k",
    "--filter",
    "filters",
    multiple=True,
    help="Keep the workloads whose name or operator holds this text. Repeat to narrow.",
)
@click.option("--list", "names_only", is_flag=True, help="Print the workloads' names, and stop.")
@click.option(
    "--target",
    type=click.Choice(list(CHIPS)),
    help="The chip to price for. Default: this host's, else trn1.",
)
@click.option(
    "--json",
    type=FILE,
    is_flag=False,
    flag_value="-",
    metavar="[FILE]",
    help="Write the figures as JSON to FILE, or print them in place of the table.",
)
@click.option("--plot", type=FILE, metavar="FILE", help="Draw the figures: .png, .svg or .pdf.")
@click.option(
    "--trace",
    type=FILE,
    metavar="FILE",
    help="Write one workload's modelled timeline for ui.perfetto.dev.",
)
@click.option(
    "--warmup",
    type=click.IntRange(0),
    default=10,
    show_default=True,
    help="Untimed runs, on a device.",
)
@click.option(
    "--iters",
    type=click.IntRange(1),
    default=100,
    show_default=True,
    help="Timed runs, on a device.",
)
@click.option(
    "--shape",
    type=numbers(int, "8,64,112,112"),
    metavar="N,C,...",
    help="Run one input (channels-first whatever the layout), described by the flags below.",
)
@click.option(
    "--op", type=click.Choice(OPS), help="Default: max_pool with --kernel-size, else interpolate."
)
@click.option(
    "--backward", is_flag=True, help="The gradient. For max_pool it is select_and_scatter."
)
@click.option("--dtype", type=click.Choice(DTYPES))
@click.option("--layout", type=click.Choice(["channels_first", "channels_last"]))
@click.option(
    "--size", type=numbers(int, "224,224"), metavar="H,W", help="In the order of --shape."
)
@click.option("--scale-factor", type=numbers(float, "1.5,2"), metavar="H,W")
@click.option("--mode")
@click.option("--align-corners", is_flag=True)
@click.option("--antialias", is_flag=True)
@click.option("--kernel-size", type=numbers(int, "3,3"), metavar="H,W")
@click.option("--stride", type=numbers(int, "2,2"), metavar="H,W")
@click.option("--padding", type=numbers(int, "1,1"), metavar="H,W")
@click.option("--dilation", type=numbers(int, "2,2"), metavar="H,W")
@click.option("--ceil-mode", is_flag=True)
@click.option(
    "--output-size", type=numbers(int, "7,7"), metavar="H,W", help="For adaptive_avg_pool."
)
def bench(
    filters: tuple[str, ...],
    names_only: bool,
    target: str | None,
    json: Path | None,
    plot: Path | None,
    trace: Path | None,
    warmup: int,
    iters: int,
    **flags: Any,
) -> int:
    """Show latency against the memory floor.

    Runs the listed workloads, or one --shape. On a device, measured figures stand beside the
    modelled ones.
    """
    chosen = choose(filters, {k: v for k, v in flags.items() if v is not None and v is not False})
    if names_only:
        click.echo("\n".join(workload.name for workload in chosen))
        return 0
    if trace and len(chosen) > 1:
        raise click.UsageError(
            f"--trace writes one timeline, and {len(chosen)} workloads are chosen; "
            f"narrow them, as with --filter {chosen[0].name}."
        )
    json_only = json == Path("-")
    json_file = None if json_only else json
    for path in filter(None, (json_file, trace)):
        check_writable(path)
    if plot:
        check_writable(plot, FIGURE_ENDINGS)

    target = target or runtime.current_target().chip.name
    on_device = runtime.current_backend() == "device"
    if on_device and CHIPS[target] != runtime.current_target().chip:
        say(f"note: the device is not a {target}, so nothing is measured.", err=True)
        on_device = False
    results = gather(chosen, target, (warmup, iters) if on_device else None)

    if json_only:
        click.echo(report.as_json(results))
    else:
        show(results)
    save(results, json_file, plot, trace)
    failed = [result for result in results if result.error]
    for result in failed:
        click.echo(f"nki-vision: {result.workload.name}: {result.error}", err=True)
    return 1 if failed else 0
