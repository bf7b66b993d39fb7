"""Rows that print as a table."""

from collections.abc import Iterable
from typing import Any, TypeVar

AnyRow = TypeVar("AnyRow", bound=tuple[Any, ...])


class RowTable(tuple[AnyRow, ...]):
    """A tuple of named tuples, whose attributes are printed as their `columns` list them."""

    def printed_rows(self) -> Iterable[AnyRow]:
        return self

    def __repr__(self) -> str:
        if not self:
            return "(no pooling, resize or sampling calls)"
        first: Any = self[0]
        columns = first.columns
        rows = ([_cell(getattr(row, name)) for name in columns] for row in self.printed_rows())
        lines = [columns, *rows]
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
