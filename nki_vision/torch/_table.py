"""Rows that print as a table."""

from typing import Any, TypeVar

Row = TypeVar("Row", bound=tuple[Any, ...])


class Table(tuple[Row, ...]):
    """A tuple of named tuples."""

    def __repr__(self) -> str:
        if not self:
            return "(no pooling or resize calls)"
        lines = [self[0]._fields, *([_cell(value) for value in row] for row in self)]  # type: ignore[attr-defined]
        widths = [max(len(cell) for cell in column) for column in zip(*lines)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _cell(value: Any) -> str:
    if value is None or value == "":
        return "-"
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    return f"{value:.2f}" if isinstance(value, float) else str(value).removeprefix("torch.")
