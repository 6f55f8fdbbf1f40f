"""Gradients from values alone."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gradus._chunks import Array
from gradus._objective import as_value


@dataclasses.dataclass
class FiniteDifferences:
    """Forward or central differences that stay inside the bounds.

    The step for a parameter is `absolute_step`, or else `relative_step` times the larger of its
    magnitude and its scale.
    """

    lower: Array
    upper: Array
    scales: Array
    central: bool = False
    absolute_step: Array | None = None
    relative_step: Array | None = None
    map: Callable[[Callable[[Array], Any], Iterable[Array]], Iterable[Any]] = map
    evaluations: int = 0

    def __call__(self, fun: Callable[[Array], Any], x: Array, value: float) -> Array:
        if not np.isfinite(value):
            return np.full(x.shape, np.nan)
        flat = x.ravel()
        ends = self._ends(flat)
        values = np.full(ends.shape, value)
        wanted = np.argwhere(ends != flat)

        def moved(side: int, index: int) -> Array:
            point = x.copy()
            point.flat[index] = ends[side, index]
            return point

        self.evaluations += len(wanted)
        answers = self.map(fun, (moved(side, index) for side, index in wanted))
        values[ends != flat] = [as_value(answer) for answer in answers]
        widths = ends[1].astype(float) - ends[0]
        # A parameter that its bounds hold in place has no width.
        return np.divide(
            values[1] - values[0], widths, out=np.zeros(x.size), where=widths != 0
        ).reshape(x.shape)

    def _ends(self, x: Array) -> Array:
        """The two values of each parameter between which its difference is taken."""
        best_share = np.finfo(x.dtype).eps ** (1 / 3 if self.central else 1 / 2)
        share = best_share if self.relative_step is None else self.relative_step
        step = share * np.maximum(np.abs(x), self.scales)
        if self.absolute_step is not None:
            step = np.where(x + self.absolute_step != x, self.absolute_step, step)
        below = np.maximum(x - np.abs(step), self.lower).astype(x.dtype)
        above = np.minimum(x + np.abs(step), self.upper).astype(x.dtype)
        if self.central:
            return np.stack([below, above])
        forward = (x + np.abs(step) <= self.upper) | (above - x >= x - below)
        return np.stack([np.where(forward, x, below), np.where(forward, above, x)])
