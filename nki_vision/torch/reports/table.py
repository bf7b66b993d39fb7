"""Print rows as a table."""

from collections.abc import Sequence
from typing import Any

EMPTY = "(no pooling, resize or sampling calls)"


def table(rows: Sequence[Any]) -> str:
    """Each row lists the attributes to print as its `columns`."""
    columns = rows[0].columns
    lines = [columns, *([_cell(getattr(row, name)) for name in columns] for row in rows)]
    widths = [max(len(cell) for cell in column) for column in zip(*lines)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _cell(value: Any) -> str:
    if value is None or value == "":
        return "-"
    if isinstance(value, str):
        # A layer's name is the user's, and must not break a line or steer the terminal.
        return value if value.isprintable() else repr(value)
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    return f"{value:.2f}" if isinstance(value, float) else str(value).removeprefix("torch.")
