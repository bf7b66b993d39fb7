"""The picture of a `bench` run."""

from collections.abc import Callable, Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from nki_vision.bench.results import Result, chip_of, grouped

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")
MARKERS = {"forward": "o", "backward": "^", "step": "s"}

Point = tuple[float, float]


def draw(results: Sequence[Result]) -> Figure:
    panels = [(_against_floor, results)]
    if compared := [result for result in results if result.aws_us]:
        panels.append((_against_aws, compared))
    if measured := [result for result in results if result.measured]:
        panels.append((_against_device, measured))
    figure = Figure(figsize=(6.4 * len(panels), 5.6), layout="constrained")
    for index, (panel, shown) in enumerate(panels):
        axes = figure.add_subplot(1, len(panels), index + 1)
        axes.spines[["top", "right"]].set_visible(False)
        panel(axes, shown)
    return figure


def _scatter(
    axes: Axes, results: Sequence[Result], point: Callable[[Result], Point], unity: str
) -> None:
    """Ratios against a time, with a colour for each family and a marker for each direction."""
    families = grouped(results, lambda result: result.family)
    for (family, members), colour in zip(families.items(), cycle(COLOURS)):
        for direction, some in grouped(members, lambda result: result.workload.direction).items():
            times, ratios = zip(*map(point, some))
            marker, label = MARKERS[direction], f"{family} {direction}"
            axes.scatter(times, ratios, 20, colour, marker=marker, alpha=0.75, lw=0, label=label)
    axes.axhline(1, color="0.3", linewidth=0.8, linestyle="--", label=unity)
    axes.set(xscale="log", yscale="log")
    (left, right), (low, high) = axes.get_xlim(), axes.get_ylim()
    axes.set(xlim=(min(left, 10), max(1.15 * right, 100)), ylim=(min(low, 0.5), max(high, 2.2)))
    for axis, steps in ((axes.xaxis, (1, 2, 5)), (axes.yaxis, (1, 2, 3, 5))):
        axis.set_major_locator(LogLocator(subs=steps))
        axis.set_major_formatter("{x:,g}")
        axis.set_minor_locator(NullLocator())
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
    _legend_below(axes)


def _legend_below(axes: Axes) -> None:
    axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=3, fontsize=8)


def _against_floor(axes: Axes, results: Sequence[Result]) -> None:
    _scatter(axes, results, lambda result: (result.floor_us, result.ratio), "memory floor")
    axes.set(xlabel="floor (µs)", ylabel="modelled latency / floor")
    axes.set_title(f"Modelled latency against the floor ({chip_of(results)})")


def _against_device(axes: Axes, results: Sequence[Result]) -> None:
    def point(result: Result) -> Point:
        assert result.measured
        return result.profile.latency_us, result.measured.p50_us / result.profile.latency_us

    _scatter(axes, results, point, "as modelled")
    axes.set(xlabel="modelled latency (µs)", ylabel="measured p50 / modelled")
    axes.set_title("The device against the model")


def _against_aws(axes: Axes, results: Sequence[Result]) -> None:
    rows = np.arange(len(results))
    series = (
        ("nki-vision", [result.profile.latency_us for result in results], COLOURS[0], -0.21),
        ("aws-neuron/nki-library", [result.aws_us or 0 for result in results], "0.7", 0.21),
    )
    for label, latencies, colour, offset in series:
        bars = axes.barh(rows + offset, latencies, height=0.42, color=colour, label=label)
        axes.bar_label(bars, fmt="{:,.0f}", padding=2, fontsize=8)
    axes.set_yticks(rows, [result.workload.name for result in results], fontsize=9)
    axes.set_ylim(max(len(results), 4) - 0.4, -0.6)
    axes.margins(x=0.12)
    axes.set(xlabel="modelled latency (µs)", title="Max-pool against AWS's kernel, both modelled")
    _legend_below(axes)
