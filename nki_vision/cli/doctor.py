"""`nki-vision doctor`: a plain-text report of what works on this machine."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import click

from nki_vision import runtime
from nki_vision.bench.real_calls import RealCall, doctor_calls
from nki_vision.cli.output import say
from nki_vision.runtime import diagnosis
from nki_vision.runtime.probes import PROBES

_IN_PYTORCH = {
    "select_and_scatter": "max_pool2d",
    "deform_sample": "deform_conv2d",
    "multi_scale_roi_align": "roi_align",
}


class Finding(NamedTuple):
    status: str
    text: str
    detail: str = ""
    advice: str = ""  # for a failure


def _report(title: str, findings: Iterable[Finding]) -> list[Finding]:
    """Print the findings as they come, and return the failures."""
    click.echo(title)
    failures = []
    for finding in findings:
        status, text, detail, advice = finding
        if status not in ("ok", "skipped"):
            status, detail = status.upper(), f"{detail}\n{advice}".strip()
            failures.append(finding)
        say(f"  {status:<8}{text}")
        for line in detail.splitlines():
            say(f"{'':<10}{line}")
    return failures


def _host() -> Iterator[Finding]:
    facts = diagnosis.host_facts()
    for label, text in facts.items():
        say(f"  {label:<{max(map(len, facts))}}  {text}")
    for problem in diagnosis.install_problems():
        yield Finding("failed", problem, "What to do: install as docs/hardware.md says.")


def _backend() -> Iterator[Finding]:
    if problem := diagnosis.backend_problem():
        yield Finding("failed", "a small kernel does not run, so no call will", problem)
    else:
        yield Finding("ok", f"a small kernel runs on the {runtime.current_backend()}")


def _probes() -> Iterator[Finding]:
    for probe, (status, detail) in zip(PROBES, diagnosis.run_checks(PROBES), strict=True):
        advice = f"Affects: {probe.scope.affects}.\nWhat to do: {probe.scope.way_out}."
        yield Finding(status, f"{probe.name}: {probe.assumption}", detail, advice)


def _methods(call: RealCall) -> str:
    return ", ".join(plan.strategy for plan in call.plans(runtime.current_target()))


def _calls() -> Iterator[Finding]:
    calls = doctor_calls()
    for call, (status, detail) in zip(calls, diagnosis.run_checks(calls), strict=True):
        skip = [_IN_PYTORCH.get(call.op, call.op)]
        advice = (
            f"Affects: the calls for which nv.profile names the same method: {_methods(call)}.\n"
            f"What to do: leave them to PyTorch, with accelerate(model, skip={skip})."
        )
        yield Finding(status, f"{call.name} ({_methods(call)})", detail, advice)


def _compiles() -> Iterator[Finding]:
    if not diagnosis.has_compiler():
        yield Finding("skipped", "there is no Neuron compiler here; see docs/hardware.md")
        return
    try:
        target = runtime.current_target()
    except (ValueError, runtime.NeuronError) as error:
        yield Finding("failed", "there is no chip to compile for", str(error))
        return
    for call in doctor_calls():
        problems = "\n".join(filter(None, map(diagnosis.compile_problem, call.plans(target))))
        yield Finding("failed" if problems else "ok", f"{call.name} ({_methods(call)})", problems)


@click.command()
def doctor() -> int:
    """Check the device, the SDK and every method. Paste the output into a bug report."""
    failures = _report("Host", _host())
    no_backend = _report("\nBackend", _backend())
    failures += no_backend
    backend = None if no_backend else runtime.current_backend()
    if backend:
        caveat = "" if backend == "device" else "; only a device can settle them"
        failures += _report(f"\nProbes (on the {backend}{caveat})", _probes())
        failures += _report(f"\nCalls against golden (on the {backend})", _calls())
    if backend != "device":  # where running compiles them
        failures += _report("\nCompiler", _compiles())
    verdict = f"Checks that failed: {len(failures)}. Please report them."
    click.echo(f"\n{verdict if failures else 'No check failed.'}")
    return 1 if failures else 0
