"""Each workload's recorded modelled latency, and its budget for measured p99.

python -m perf.budgets              # from the checkout's root: record them again
python -m perf.budgets WORD...      # only those whose name or operator holds one of the words
"""

import json
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rich.progress import track

from nki_vision.bench import workloads
from nki_vision.cli.output import replacing
from perf.pricing import price

PATH = Path(__file__).with_suffix(".json")
VERSION = 1
PROVISIONAL_FACTOR = 3


class Budget(NamedTuple):
    """`modelled_us` is for one trn1 core. A provisional `device_p99_us` has met no device yet."""

    modelled_us: float
    device_p99_us: float
    provisional: bool


def budget_for(workload, modelled_us):
    if workload.device_budget_us:
        return Budget(modelled_us, workload.device_budget_us, provisional=False)
    return Budget(modelled_us, round(PROVISIONAL_FACTOR * modelled_us, 2), provisional=True)


@cache
def recorded():
    """The budgets by workload name."""
    document = json.loads(PATH.read_text(encoding="utf-8"))
    if document["version"] != VERSION:
        raise ValueError(f"{PATH} is not version {VERSION}; run `python -m perf.budgets`.")
    return {name: Budget(**row) for name, row in document["budgets"].items()}


def record(words):
    rows = []
    for workload in track(workloads.load(), description="Pricing"):
        budget = recorded().get(workload.name)
        if not budget or any(word in f"{workload.name} {workload.op}" for word in words):
            budget = budget_for(workload, round(price(workload).latency_us, 2))
        rows.append(f"{json.dumps(workload.name)}: {json.dumps(budget._asdict())}")
    body = ",\n".join(rows)  # One row a line, so that a diff shows what moved.
    with replacing(PATH) as draft:
        draft.write_text(f'{{"version": {VERSION}, "budgets": {{\n{body}\n}}}}\n', encoding="utf-8")
    print(f"Recorded {len(rows)} budgets in {PATH}")


if __name__ == "__main__":
    record(sys.argv[1:] or [""])
