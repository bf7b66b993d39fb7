"""`nki-vision bench`: price workloads, and on a device time them too."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import Progress

from nki_vision import runtime
from nki_vision.bench import results as report
from nki_vision.bench import workloads
from nki_vision.bench.results import Result
from nki_vision.bench.workloads import Workload
from nki_vision.cli.output import FIGURE_ENDINGS, FILE, check_writable, replacing, save_figure, say
from nki_vision.cli.shape_flags import flag_of, from_flags, shape_options
from nki_vision.hardware import CHIPS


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
        if all(word in f"{workload.name} {workload.op} {workload.suite}" for word in filters)
    ]
    if not chosen:
        wanted = " and ".join(map(repr, filters))
        raise click.UsageError(f"no workload's name holds {wanted}; --list shows the names.")
    return chosen


def show(results: Sequence[Result]) -> None:
    measured = any(result.measured for result in results)
    source = "Modelled and measured" if measured else "Modelled, not measured"
    say(f"{source}: {report.chip_of(results)}. Times are in us.")
    console = Console()
    if not console.is_terminal:
        console.width = 200  # A file or a pipe gets one whole row a line.
    elif measured:
        console.width = max(console.width, 110)  # Any narrower, and the names get no room.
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
        from nki_vision.bench.plot import draw  # matplotlib takes half a second to import.

        save_figure(draw(results), plot)


@click.command()
@click.option(
    "-k",
    "--filter",
    "filters",
    multiple=True,
    help="Keep the workloads whose name, operator or suite holds this text. Repeat to narrow.",
)
@click.option("--list", "names_only", is_flag=True, help="Print the workloads' names, and stop.")
@click.option(
    "--target",
    type=click.Choice(list(CHIPS)),
    help="The chip to price for. Default: this host's, else trn1.",
)
@click.option(
    "--assume-finite", is_flag=True, help="Call with assume_finite=True: no NaN or infinity."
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
@click.option("--warmup", type=click.IntRange(0), default=10, help="Untimed runs, on a device.")
@click.option("--iters", type=click.IntRange(1), default=100, help="Timed runs, on a device.")
@shape_options
def bench(
    filters: tuple[str, ...],
    names_only: bool,
    target: str | None,
    assume_finite: bool,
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
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    chosen = [replace(workload, assume_finite=assume_finite) for workload in choose(filters, given)]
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
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        results = report.gather(bar.track(chosen), target, (warmup, iters) if on_device else None)

    if json_only:
        click.echo(report.as_json(results))
    else:
        show(results)
    save(results, json_file, plot, trace)
    failed = [result for result in results if result.error]
    for result in failed:
        click.echo(f"nki-vision: {result.workload.name}: {result.error}", err=True)
    return 1 if failed else 0
