"""Answers a session's queries with the user's functions."""

import collections
import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from gradus._chunks import Array
from gradus._errors import InvalidArgument
from gradus._objective import Evaluation, Objective
from gradus._session import Session

# Two evaluations at one point are of the same objective if they agree to this share.
_SAME = {np.dtype("f8"): 1e-9, np.dtype("f4"): 1e-5}
# If they do not, a second evaluation shows the noise, and they may differ by this many times that.
_NOISE_MARGIN = 30


@dataclasses.dataclass
class Run:
    """It keeps the few evaluations and moves that the result will need."""

    session: Session
    objective: Objective
    hessp: Callable[..., Any] | None
    element_wise: bool
    pairs: collections.deque[tuple[Array, Array]]
    latest: Evaluation | None = None
    lowest: Evaluation | None = None
    iterate: Evaluation | None = None

    def evaluate(self, x: Array) -> Evaluation:
        """It does not call the objective for a point that it still has the evaluation of."""
        for known in (self.iterate, self.lowest, self.latest):
            if known is not None and np.array_equal(known.point, x):
                return known
        return self._evaluate_anew(x)

    def _evaluate_anew(self, x: Array) -> Evaluation:
        self.latest = self.objective(x)
        if self.latest.is_defined and (
            self.lowest is None or self.latest.value <= self.lowest.value
        ):
            self.lowest = self.latest
        return self.latest

    def answer(self, known: Evaluation | None = None) -> bool:
        """Answers the pending query. It gives False if the objective is undefined at the start."""
        session = self.session
        if session.want == "product":
            if self.hessp is None:
                raise InvalidArgument(
                    f"{session.method} needs hessp(x, d), the product of the matrix and d"
                )
            session.tell(self.hessp(session.solution(), session.ask().copy(), *self.objective.args))
            return True
        x, before = session.ask(), session.progress
        at = known if known and np.array_equal(known.point, x) else self._evaluate_anew(x)
        if not at.is_defined and before.gradient_norm is None:
            return False
        session.tell(at.gradient, at.value)
        moved = session.progress.iterations > before.iterations or before.gradient_norm is None
        if moved and not self.element_wise:
            self._accept(at if at.value == session.progress.value else self.lowest)
        return True

    def _accept(self, at: Evaluation | None) -> None:
        if at is not None and self.iterate is not None:
            s = (at.point - self.iterate.point).ravel().astype(float)
            y = (at.gradient - self.iterate.gradient).ravel().astype(float)
            if s @ y > 0:
                self.pairs.append((s, y))
        self.iterate = at

    def notice_change(self, fingerprint: str, box: tuple[Array, Array]) -> Evaluation | None:
        """Starts again from the solution if the session was of another objective.

        It gives the evaluation that it made to find out, if it made one.
        """
        session, seen = self.session, self.session.progress
        stored = session.describe().spec.fingerprint
        is_edited = stored not in ("", fingerprint)
        at, changed = None, False
        if seen.gradient_norm is not None and (is_edited or not session.running):
            at = self.evaluate(session.solution())
            # An element-wise rule moves after each evaluation, unless that one converged.
            is_comparable = not self.element_wise or seen.state == "converged"
            changed = not self._agrees(at, box) if is_comparable else is_edited
        if changed:
            warnings.warn(
                f"session {session.id!r} was minimising another objective; it goes on from its "
                "solution with this one",
                RuntimeWarning,
                stacklevel=3,
            )
        # The edit may have mended the gradient, and left the value as it was.
        changed |= is_edited and seen.state == "stalled"
        if changed or stored != fingerprint:
            session.update(objective_changed=changed, fingerprint=fingerprint)
        return at

    def _agrees(self, at: Evaluation, box: tuple[Array, Array]) -> bool:
        """Whether an evaluation at the solution is the one that the session has."""
        seen, x = self.session.progress, at.point.ravel()
        value = at.value if seen.value is None else seen.value
        # Rounding may differ between machines, and near a minimum it is most of the gradient. A rule's
        # norm has its weight decay in it.
        norm = np.abs(np.clip(at.gradient.ravel(), x - box[1], x - box[0])).max()
        norm_error = 0 if self.element_wise else norm - 2 * (seen.gradient_norm or 0)
        value_error = abs(at.value - value) - _SAME[x.dtype] * abs(value)
        if value_error <= 0 and norm_error <= 0:
            return True
        again = self.objective(at.point)
        return bool(
            value_error <= _NOISE_MARGIN * abs(again.value - at.value)
            and norm_error <= _NOISE_MARGIN * np.abs(again.gradient - at.gradient).max()
        )
