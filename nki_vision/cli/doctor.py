"""`nki-vision doctor`: a plain-text report of what works on this machine."""

import click

from nki_vision import runtime
from nki_vision.bench.real_calls import RealCall, doctor_calls
from nki_vision.cli.output import say
from nki_vision.planning.plan import Plan
from nki_vision.runtime import diagnosis
from nki_vision.runtime.probes import PROBES


def _row(status: str, text: str, *details: str) -> None:
    say(f"  {status if status in ('ok', 'skipped') else status.upper():<8}{text}")
    for line in "\n".join(details).splitlines():
        say(f"{'':<10}{line}")


def _outcome_row(outcome: diagnosis.Outcome, text: str, affects: str, way_out: str) -> bool:
    """Whether it failed."""
    failed = outcome.status != "ok"
    advice = (f"Affects: {affects}.", f"What to do: {way_out}.") if failed else ()
    _row(outcome.status, text, outcome.detail, *advice)
    return failed


def _report_host() -> int:
    say("Host")
    facts = diagnosis.host_facts()
    width = max(map(len, facts))
    for label, text in facts.items():
        say(f"  {label:<{width}}  {text}")
    problems = diagnosis.install_problems()
    for problem in problems:
        _row("failed", problem, "What to do: install as docs/hardware.md says for this chip.")
    return len(problems)


def _report_backend() -> bool:
    say("Backend")
    problem = diagnosis.backend_problem()
    if problem:
        _row("failed", "a small kernel does not run, so no call will", problem)
    else:
        _row("ok", f"a small kernel runs on the {runtime.current_backend()}")
    return problem is None


def _report_probes() -> int:
    backend = runtime.current_backend()
    caveat = "" if backend == "device" else "; only a device can settle them"
    say(f"Probes (on the {backend}{caveat})")
    return sum(
        _outcome_row(outcome, f"{probe.name}: {probe.assumption}", probe.affects, probe.way_out)
        for probe, outcome in zip(PROBES, diagnosis.run_checks(PROBES), strict=True)
    )


def _planned() -> dict[RealCall, list[Plan]]:
    return {call: call.plans(runtime.current_target()) for call in doctor_calls()}


def _title(call: RealCall, plans: list[Plan]) -> str:
    return f"{call.name} ({', '.join(plan.strategy for plan in plans)})"


def _report_calls() -> int:
    say(f"Calls against golden (on the {runtime.current_backend()})")
    planned, failures = _planned(), 0
    for call, outcome in zip(planned, diagnosis.run_checks(list(planned)), strict=True):
        plans = planned[call]
        # select_and_scatter is a max-pool's gradient, which is what PyTorch calls it.
        skip = [call.op.replace("select_and_scatter", "max_pool2d")]
        way_out = f"leave it to PyTorch, with accelerate(model, skip={skip})"
        failures += _outcome_row(outcome, _title(call, plans), _affected(plans, planned), way_out)
    return failures


def _affected(plans: list[Plan], planned: dict[RealCall, list[Plan]]) -> str:
    kernels = {plan.kernel for plan in plans}
    functions = {
        call.forward.operator.function.format(rank="N")
        for call, its_plans in planned.items()
        if any(plan.kernel in kernels for plan in its_plans)
    }
    methods = " or ".join(dict.fromkeys(plan.strategy for plan in plans))
    return f"the calls of {', '.join(sorted(functions))} that are planned as {methods}"


def _report_compiles() -> int:
    say("Compiler")
    if not diagnosis.has_compiler():
        _row("skipped", "there is no Neuron compiler here; docs/hardware.md says how to get one")
        return 0
    try:
        planned = _planned()
    except (ValueError, runtime.NeuronError) as error:
        _row("failed", "there is no chip to compile for", str(error))
        return 1
    failures = 0
    for call, plans in planned.items():
        problems = list(filter(None, map(diagnosis.compile_problem, plans)))
        _row("failed" if problems else "ok", _title(call, plans), *problems)
        failures += bool(problems)
    return failures


@click.command()
def doctor() -> int:
    """Check the device, the SDK and every method. Paste the output into a bug report."""
    failures = _report_host()
    say("")
    runs = _report_backend()
    sections = [_report_probes, _report_calls] if runs else []
    if not runs or runtime.current_backend() != "device":  # where running compiles them
        sections.append(_report_compiles)
    for section in sections:
        say("")
        failures += section()
    failures += not runs
    say("")
    say(f"Checks that failed: {failures}. Please report them." if failures else "No check failed.")
    return 1 if failures else 0
