"""Compares a gradient with differences of the values. client/gradient_check.cc gives the formula."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gradus import _spec
from gradus._chunks import as_real
from gradus._errors import InvalidArgument
from gradus._objective import Evaluation, Objective

# The steps, as shares of the parameter's size: for a usual objective, for a noisy one, and for one
# that bends sharply.
_STEPS = (1e-4, 1e-2, 1e-6)
_VALUE_ROUNDING = 1e-15
_MOST_SHOWN = 10


@dataclasses.dataclass(frozen=True)
class CheckedEntry:
    index: int  # It counts in the order of `ravel`.
    name: str
    gradient: float
    difference: float = np.nan  # What the values say that the entry should be.
    # Their disagreement, as a share of the larger. It is infinite if the objective is undefined on
    # one side of the point.
    error: float = np.inf

    def __str__(self) -> str:
        if np.isinf(self.error):
            return f"{self.name}: the objective is undefined nearby"
        return (
            f"{self.name}: the gradient has {self.gradient:.6g} and the values give "
            f"{self.difference:.6g}, an error of {self.error:.2g}"
        )


@dataclasses.dataclass(frozen=True)
class GradientCheck:
    """It is true if the gradient is right. Printed, it names the worst entries."""

    entries: list[CheckedEntry]  # The worst comes first.
    tolerance: float
    evaluations: int

    @property
    def wrong(self) -> list[CheckedEntry]:
        return [entry for entry in self.entries if entry.error > self.tolerance]

    @property
    def ok(self) -> bool:
        return not self.wrong

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if self.ok:
            return f"The gradient agrees with the values in all {len(self.entries)} entries."
        heading = (
            f"The gradient disagrees with the values in {len(self.wrong)} of "
            f"{len(self.entries)} entries:"
        )
        return "\n  ".join([heading, *map(str, self.wrong[:_MOST_SHOWN])])


class _Comparison(NamedTuple):
    entry: CheckedEntry
    is_clear: bool = False  # The step was not lost in the rounding of the values.
    agrees: bool = False  # It is clear, and its error is within the tolerance.
    step: float = 0

    def rank(self) -> tuple[bool, bool, float]:
        """One that agrees comes first, then any that is clear. Of the others, the longest says most."""
        return not self.agrees, not self.is_clear, 0 if self.is_clear else -self.step


def _compare(
    entry: CheckedEntry, at: Evaluation, objective: Objective, step: float, tolerance: float
) -> _Comparison:
    i, g = entry.index, entry.gradient
    points = at.point.copy(), at.point.copy()
    points[0].flat[i] += step
    h = float(points[0].flat[i] - at.point.flat[i])
    points[1].flat[i] -= h
    above, below = map(objective, points)
    if not (above.is_defined and below.is_defined and h > 0):
        return _Comparison(entry)
    after, before = float(above.gradient.flat[i]), float(below.gradient.flat[i])
    rise = after - before
    difference = (above.value - below.value) / (2 * h) - (after - 2 * g + before) / 6
    error = abs(g - difference)
    if abs(g) < abs(
        rise
    ):  # Where the entry passes through zero, a wrong one shows only in how it changes.
        error = max(error, abs((above.value - 2 * at.value + below.value) / h - rise / 2))
    size = max(abs(g), abs(difference), abs(rise) / 2)
    rounding = _VALUE_ROUNDING * abs(at.value) / h / tolerance
    share = error and error / max(size, rounding)
    is_clear = size > rounding and not above.value == at.value == below.value
    measured = dataclasses.replace(entry, difference=difference, error=share)
    return _Comparison(measured, is_clear, is_clear and share <= tolerance, h)


def check_gradient(
    fun: Callable[..., Any],
    x: ArrayLike,
    *,
    args: Any = (),
    jac: Callable[..., Any] | bool | None = None,
    scales: ArrayLike | None = None,
    names: Sequence[str] | None = None,
    entries: Sequence[int] | None = None,
    tolerance: float = 1e-3,
) -> GradientCheck:
    """Checks the gradient of `fun` at `x`. `fun`, `args` and `jac` are as in `minimize`.

    It evaluates twice for each entry, and up to eight times for one that disagrees. `entries` names
    the indices to check, if not all. It needs no server.
    """
    point = as_real(x, "x").astype(np.float64)
    sizes = np.where(point == 0, 1, np.abs(point)).ravel()
    if scales is not None:
        sizes = np.resize(_spec.per_parameter(scales, "scales", point.shape), point.size)
    if not (np.isfinite(sizes).all() and (sizes > 0).all() and tolerance > 0):
        raise InvalidArgument("x must be finite, and the scales and the tolerance must be above 0")
    if names is not None and np.size(names) != point.size:
        raise InvalidArgument(f"there are {np.size(names)} names, but {point.size} parameters")
    indices = range(point.size) if entries is None else entries
    if not all(0 <= index < point.size for index in indices):
        raise InvalidArgument(f"entries must be from 0 to {point.size - 1}")

    objective = Objective(fun, args, jac)
    at = objective(point)
    if not at.is_defined:
        raise InvalidArgument("the objective is undefined at x")
    labels = None if names is None else np.ravel(names)
    checked = []
    for index in indices:
        place = ", ".join(map(str, np.unravel_index(index, point.shape or (1,))))
        name = f"x[{place}]" if labels is None else str(labels[index])
        unchecked = CheckedEntry(index, name, float(at.gradient.flat[index]))
        best, steps = _Comparison(unchecked), [share * sizes[index] for share in _STEPS]
        if scales is None and sizes[index] < _STEPS[1]:
            steps.append(_STEPS[0])  # A parameter that is nearly zero may have a far larger scale.
        for step in steps:
            compared = _compare(unchecked, at, objective, step, tolerance)
            best = min(best, compared, key=_Comparison.rank)
            if best.agrees:
                break
        checked.append(best.entry)
    checked.sort(key=lambda found: -found.error)
    return GradientCheck(checked, tolerance, objective.evaluations)
