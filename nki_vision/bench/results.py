"""The figures that `bench` gathers for a workload, and their table and JSON forms."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from statistics import geometric_mean
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from nki_vision import runtime
from nki_vision.bench.workloads import Workload
from nki_vision.hardware import CHIPS, Target

JSON_VERSION = 1


@dataclass(frozen=True)
class Measured:
    p50_us: float
    p99_us: float


@dataclass(frozen=True)
class Result:
    """`measured` is None without a device, or when `error` says why the device refused."""

    workload: Workload
    profile: runtime.Profile
    measured: Measured | None = None
    error: str | None = None

    @property
    def floor_us(self) -> float:
        return self.workload.floor_us(Target(CHIPS[self.profile.target], self.profile.cores))

    @property
    def ratio(self) -> float:
        return self.profile.latency_us / self.floor_us

    @property
    def sample_ns(self) -> float | None:
        samples = self.workload.samples
        return 1000 * self.profile.latency_us / samples if samples else None

    @property
    def busiest(self) -> str:
        return max(self.profile.busy_us, key=self.profile.busy_us.__getitem__)

    @property
    def aws_us(self) -> float | None:
        """AWS's kernel was priced for one core of trn1 and of trn2."""
        priced = {"trn1": self.workload.aws_us, "trn2": self.workload.aws_trn2_us}
        return priced.get(self.profile.target) if self.profile.cores == 1 else None

    @property
    def family(self) -> str:
        return self.workload.case.forward.operator.name


def price(workload: Workload, target: str) -> Result:
    fn, args, kwargs = workload.call()
    return Result(workload, runtime.profile(fn, *args, target=target, **kwargs))


def measure(workload: Workload, warmup: int, iters: int) -> Measured:
    fn, args, kwargs = workload.call()
    _, latency = runtime.timed(partial(fn, *args, **kwargs), warmup, iters)
    return Measured(latency.get_latency_percentile(50), latency.get_latency_percentile(99))


def gather(chosen: Iterable[Workload], target: str, runs: tuple[int, int] | None) -> list[Result]:
    """Price each workload, and time it too if `runs` gives the warm-up and timed counts."""
    results: list[Result] = []
    for workload in chosen:
        result = price(workload, target)
        try:
            results.append(replace(result, measured=measure(workload, *runs) if runs else None))
        except runtime.NeuronError as error:
            # Until one has run, the host is the likelier cause. After that, keep the run.
            if not results:
                raise
            results.append(replace(result, error=str(error)))
    return results


def grouped(results: Sequence[Result], key: Callable[[Result], str]) -> dict[str, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups


def _kind(result: Result) -> str:
    return f"{result.workload.suite}, {result.family} {result.workload.direction}"


def chip_of(results: Sequence[Result]) -> str:
    profile = results[0].profile
    chip = f"{profile.target}, {'one core' if profile.cores == 1 else 'two cores'}"
    return f"{chip}, assuming finite values" if results[0].workload.assume_finite else chip


def _cells(result: Result) -> dict[str, str]:
    profile, measured = result.profile, result.measured
    busy = profile.busy_us[result.busiest] / profile.latency_us
    cells = {
        "modelled": f"{profile.latency_us:,.1f}",
        "floor": f"{result.floor_us:,.1f}",
        "ratio": f"{result.ratio:.2f}",
        "busiest": f"{result.busiest} {busy:.0%}",
    }
    if result.sample_ns:
        cells["ns a\nsample"] = f"{result.sample_ns:,.1f}"
    if result.aws_us:
        cells["AWS"] = f"{result.aws_us:,.0f}"
    if measured:
        cells["measured\np50"] = f"{measured.p50_us:,.1f}"
        cells["measured\np99"] = f"{measured.p99_us:,.1f}"
        cells["p50 /\nmodel"] = f"{measured.p50_us / profile.latency_us:.2f}"
    if result.error:
        cells["measured\np50"] = "failed"
    return cells


def table(results: Sequence[Result]) -> Table:
    rows = [_cells(result) for result in results]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    grid.add_column("workload", overflow="fold")
    grid.add_column("method", overflow="fold")
    for column in columns:
        grid.add_column(column, justify="right", no_wrap=True)
    for result, row in zip(results, rows):
        methods = ",".join(result.profile.methods)
        grid.add_row(
            Text(result.workload.name), methods, *(row.get(column, "") for column in columns)
        )
    return grid


def summary(results: Sequence[Result]) -> list[str]:
    """The lines under the table."""
    lines = []
    for kind, members in grouped(results, _kind).items():
        if len(members) > 1:
            ratios = [member.ratio for member in members]
            lines.append(
                f"{kind}: {geometric_mean(ratios):.2f} x floor in geometric mean over "
                f"{len(ratios)} workloads, {max(ratios):.2f} at worst"
            )
    errors = [row.measured.p50_us / row.profile.latency_us for row in results if row.measured]
    if errors:
        lines.append(
            f"measured p50 is {geometric_mean(errors):.2f} x modelled in geometric mean, "
            f"from {min(errors):.2f} to {max(errors):.2f}"
        )
    if any(result.aws_us for result in results):
        lines.append("AWS: the kernel of aws-neuron/nki-library under the same cost model")
    return lines


def _record(result: Result) -> dict[str, Any]:
    workload, profile = result.workload, result.profile
    call = {name: value for name, value in asdict(workload).items() if not name.endswith("_us")}
    return {
        **call,
        "methods": profile.methods,
        "modelled_us": profile.latency_us,
        "floor_us": result.floor_us,
        "ratio": result.ratio,
        "ns_per_sample": result.sample_ns,
        "instructions": profile.instructions,
        "busy_us": profile.busy_us,
        "busiest": result.busiest,
        "aws_modelled_us": result.aws_us,
        "measured": asdict(result.measured) if result.measured else None,
        "error": result.error,
    }


def as_json(results: Sequence[Result]) -> str:
    profile = results[0].profile
    document = {
        "version": JSON_VERSION,
        "target": profile.target,
        "cores": profile.cores,
        "results": [_record(result) for result in results],
    }
    return json.dumps(document, indent=2)
