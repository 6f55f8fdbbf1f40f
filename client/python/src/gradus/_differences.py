"""Gradients from values alone."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gradus._chunks import Array
from gradus._objective import as_value

# A difference that is under this many units of the value's last place is mostly rounding. Its step
# then grows by the second factor, as far as the third share of the parameter's magnitude or of 1.
_CLEAR_OF_ROUNDING, _GROWTH, _LONGEST = 1e4, 100, 1e-2


@dataclasses.dataclass
class FiniteDifferences:
    """Differences that stay inside the bounds.

    They are central unless `forward` is set, since the error of a forward difference moves the
    minimum, by far in a badly scaled problem. The step for a parameter is `absolute_step`, or else a
    share of the larger of its magnitude and its scale. A step that the user has not chosen grows if
    it is lost in rounding.
    """

    lower: Array
    upper: Array
    scales: Array  # They are 0 where none is given.
    forward: bool = False
    absolute_step: Array | None = None
    relative_step: Array | None = None
    map: Callable[[Callable[[Array], Any], Iterable[Array]], Iterable[Any]] = map
    evaluations: int = 0

    def __call__(self, fun: Callable[[Array], Any], x: Array, value: float) -> Array:
        if not np.isfinite(value):
            return np.full(x.shape, np.nan)
        flat, precision = x.ravel(), float(np.finfo(x.dtype).eps)
        steps = self._first_steps(flat, precision)
        may_grow = self.absolute_step is None and self.relative_step is None
        longest = _LONGEST * np.maximum(np.abs(flat), np.maximum(self.scales, 1))
        # A forward difference is within rounding at any minimum, so there only no change counts.
        least_change = 0 if self.forward else _CLEAR_OF_ROUNDING * precision * abs(value)
        gradient = np.zeros(x.size)
        pending = np.broadcast_to(self.lower != self.upper, x.size)
        while pending.any():
            ends = np.where(pending, self._ends(flat, steps), flat)
            values = self._values(fun, x, value, ends)
            widths = ends[1].astype(float) - ends[0]
            np.divide(values[1] - values[0], widths, out=gradient, where=widths != 0)
            steps = steps * _GROWTH
            is_lost = np.abs(values - value).sum(axis=0) <= least_change
            pending = pending & is_lost & (steps <= longest) & may_grow
        return gradient.reshape(x.shape)

    def _first_steps(self, x: Array, precision: float) -> Array:
        best_share = precision ** (1 / 2 if self.forward else 1 / 3)
        sizes = np.maximum(np.abs(x), self.scales)
        steps = np.where(sizes > precision**2, sizes, 1) * (
            best_share if self.relative_step is None else np.abs(self.relative_step)
        )
        if self.absolute_step is None:
            return steps
        return np.where(x + self.absolute_step != x, np.abs(self.absolute_step), steps)

    def _ends(self, x: Array, steps: Array) -> Array:
        """The two values of each parameter between which its difference is taken."""
        below = np.maximum(x - steps, self.lower).astype(x.dtype)
        above = np.minimum(x + steps, self.upper).astype(x.dtype)
        if not self.forward:
            return np.stack([below, above])
        ahead = (x + steps <= self.upper) | (above - x >= x - below)
        return np.stack([np.where(ahead, x, below), np.where(ahead, above, x)])

    def _values(self, fun: Callable[[Array], Any], x: Array, value: float, ends: Array) -> Array:
        def moved(side: int, index: int) -> Array:
            point = x.copy()
            point.flat[index] = ends[side, index]
            return point

        is_new = ends != x.ravel()
        self.evaluations += int(is_new.sum())
        answers = self.map(fun, (moved(side, index) for side, index in np.argwhere(is_new)))
        values = np.full(ends.shape, value)
        values[is_new] = [as_value(answer) for answer in answers]
        return values
