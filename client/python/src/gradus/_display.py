"""What people see of a run: its progress, and sessions and results in a notebook."""

import datetime
import html
import multiprocessing
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gradus._progress import Progress

# Unless it is asked for, progress shows in a notebook only once a run has taken this long.
_QUIET_SECONDS = 1
_SECONDS_BETWEEN_UPDATES = 0.1
_MOST_ROWS = 20


def _is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _text(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)


class ProgressLine:
    """One line that is rewritten in place, in a notebook's cell or on standard error."""

    def __init__(self, label: str, visible: bool | None) -> None:
        self._label = label
        self._in_notebook = _is_notebook()
        self._began = time.monotonic()
        quiet = _QUIET_SECONDS if visible is None and self._in_notebook else 0
        self._first_update = self._next_update = self._began + quiet
        if visible is None:  # The processes of a pool would write over each other.
            is_watched = self._in_notebook or (sys.stderr is not None and sys.stderr.isatty())
            visible = is_watched and multiprocessing.parent_process() is None
        self._visible = visible
        self._handle: Any = None

    def show(self, progress: Progress, *, last: bool = False) -> None:
        now = time.monotonic()
        if not self._visible or now < (self._first_update if last else self._next_update):
            return
        self._next_update = now + _SECONDS_BETWEEN_UPDATES
        text = (
            f"{self._label}  step {progress.steps}  value {_text(progress.value)}"
            f"  max|g| {_text(progress.gradient_norm)}"
            f"  {datetime.timedelta(seconds=int(now - self._began))}"
        )
        if not self._in_notebook:
            print(f"\r{text:<72}", end="\n" if last else "", file=sys.stderr, flush=True)
        elif self._handle is None:
            display = sys.modules["IPython"].display.display
            self._handle = display({"text/plain": text}, raw=True, display_id=True)
        else:
            self._handle.update({"text/plain": text}, raw=True)


def _table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> str:
    def row(cells: Iterable[object], tag: str) -> str:
        texts = (html.escape(_text(cell)) for cell in cells)
        return "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts)

    lines = [row(header, "th")] if header else []
    lines += [row(cells[:1], "th") + row(cells[1:], "td") for cells in rows]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def session_html(facts: Mapping[str, object], progress: Progress) -> str:
    state = ": ".join(filter(None, (progress.state, progress.stop_reason)))
    rows = {**facts, "state": state, "steps": progress.steps, "value": progress.value}
    return _table((rows | {"max|g|": progress.gradient_norm}).items())


def result_html(result: Mapping[str, Any], facts: Sequence[str], columns: Mapping[str, str]) -> str:
    """The fields in `facts`, and a row for each parameter, of the fields that `columns` heads."""
    size = np.size(result["x"])
    shown = min(size, _MOST_ROWS)
    columns = {field: head for field, head in columns.items() if field in result}
    rows: list[Sequence[object]] = list(
        zip(
            result.get("names", range(size))[:shown],
            *(np.ravel(result[field])[:shown] for field in columns),
            strict=True,
        )
    )
    if size > shown:
        rows.append([f"and {size - shown:,} more"])
    summary = _table((field, result[field]) for field in facts if field in result)
    return summary + _table(rows, ["parameter", *columns.values()])
