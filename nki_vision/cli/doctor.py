"""`nki-vision doctor`: a plain-text report of what works on this machine."""

from collections.abc import Iterator
from typing import Any

import click

from nki_vision import runtime
from nki_vision.cli.output import say
from nki_vision.cli.workloads import Workload
from nki_vision.plan.common.plan import Plan
from nki_vision.runtime import diagnosis


def _sample(op: str, shape: tuple[int, ...], form: str = "", **kwargs: Any) -> Workload:
    """A float32, channels-first, forward call, unless `form` has words that say otherwise."""
    words = form.split()
    dtype = next((word for word in words if word in ("bfloat16", "uint8")), "float32")
    layout = "channels_last" if "channels_last" in words else "channels_first"
    direction = "backward" if "backward" in words else "forward"
    name = " ".join(filter(None, [op, kwargs.get("mode"), "x".join(map(str, shape)), form]))
    return Workload(name, op, shape, dtype, layout, direction, kwargs)


_STEM: dict[str, Any] = {"kernel_size": 3, "stride": 2, "padding": 1}

# Small calls that between them reach every public function of the kernels, as a test checks.
SAMPLES = (
    _sample("max_pool2d", (2, 64, 40, 40), kernel_size=3, stride=1),
    _sample("max_pool2d", (2, 64, 16, 16), "bfloat16", **_STEM),
    _sample("max_pool2d", (2, 64, 16, 16), **_STEM, return_indices=True),
    _sample("max_pool2d", (2, 64, 16, 16), "backward", **_STEM),
    _sample("max_pool3d", (1, 19, 6, 8, 8), "channels_last backward", kernel_size=3, stride=1),
    _sample("interpolate", (2, 64, 16, 16), size=32, mode="nearest"),
    _sample("interpolate", (1, 1, 20011), size=13001, mode="linear"),
    _sample("interpolate", (32, 8, 701), size=1009, mode="linear"),
    _sample("interpolate", (1, 3, 150, 150), size=200, mode="bicubic"),
    _sample("interpolate", (1, 3, 64, 64), "channels_last uint8", size=40, mode="bilinear"),
    _sample("interpolate", (1, 256, 9, 9), "channels_last backward", size=16, mode="bilinear"),
)


def sample_plans() -> Iterator[tuple[Workload, Plan]]:
    for sample in SAMPLES:
        yield from ((sample, plan) for plan in sample.plans(runtime.current_target()))


def _row(status: str, text: str, detail: str | None = None) -> None:
    say(f"  {status:<8}{text}")
    for line in (detail or "").splitlines():
        say(f"{'':<10}{line}")


def _report_host() -> None:
    say("Host")
    facts = diagnosis.host_facts()
    width = max(map(len, facts))
    for label, text in facts.items():
        say(f"  {label:<{width}}  {text}")


def _report_backend() -> bool:
    say("Backend")
    problem = diagnosis.backend_problem()
    if problem:
        _row("FAILED", "a small kernel does not run", problem)
    else:
        _row("ok", f"a small kernel runs on the {runtime.current_backend()}")
    return problem is None


def _report_probes() -> int:
    backend = runtime.current_backend()
    caveat = "" if backend == "device" else "; only a device can settle them"
    say(f"Probes (on the {backend}{caveat})")
    failures = 0
    for probe in diagnosis.run_probes():
        holds = probe.status == "holds"
        status = probe.status if holds else probe.status.upper()
        _row(status, f"{probe.name}: {probe.assumption}", probe.detail)
        failures += not holds
    return failures


def _report_compiles() -> int:
    say("Compiler")
    if not diagnosis.has_compiler():
        _row("skipped", "there is no Neuron compiler here; the `neuron` extra installs it")
        return 0
    try:
        samples = list(sample_plans())
    except (ValueError, runtime.NeuronError) as error:
        _row("FAILED", "there is no chip to compile for", str(error))
        return 1
    failures = 0
    for sample, plan in samples:
        problem = diagnosis.compile_problem(plan)
        _row(
            "FAILED" if problem else "ok",
            f"{plan.kernel} ({plan.strategy}): {sample.name}",
            problem,
        )
        failures += problem is not None
    return failures


@click.command()
def doctor() -> int:
    """Check the device, SDK, backend and compiler. Paste the output into a bug report."""
    _report_host()
    say("")
    runs = _report_backend()
    say("")
    failures = 1
    if runs:
        failures = _report_probes()
        say("")
    failures += _report_compiles()
    say("")
    say(f"Checks that failed: {failures}." if failures else "No check failed.")
    return 1 if failures else 0
