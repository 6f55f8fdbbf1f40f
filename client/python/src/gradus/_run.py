"""Answers a session's queries with the user's functions."""

import collections
import dataclasses
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from gradus import _jobs, _pool, _record
from gradus._chunks import Array
from gradus._errors import InvalidArgument
from gradus._objective import Evaluation, Objective
from gradus._session import Session
from gradus.v1 import step_pb2

# Two evaluations at one point are of the same objective if they agree to this share.
SAME = {np.dtype("f8"): 1e-9, np.dtype("f4"): 1e-5}
# If they do not, a second evaluation shows the noise, and they may differ by this many times that.
NOISE_MARGIN = 30


def first_report(session: Session) -> _record.Evaluation | None:
    """What a job has reported at the solution, for a session that has no derivatives there yet."""
    if not session.describe().spec.differences and session.want != "jacobian":
        return None
    x = session.solution()
    there = [
        e
        for e in session.evaluations()
        if not e.failed and e.point is not None and np.array_equal(e.point, x)
    ]
    return there[-1] if there else None


def notice_change(
    session: Session, fingerprint: str, agrees: Callable[[], bool], *, is_comparable: bool = True
) -> None:
    """Starts again from the solution if the session was of another objective.

    `agrees` evaluates at the solution, and says whether that is what the session has there.
    """
    seen, stored = session.progress, session.describe().spec.fingerprint
    is_edited = stored not in ("", fingerprint)
    changed = False
    has_begun = seen.gradient_norm is not None or (is_edited and first_report(session) is not None)
    if has_begun and (is_edited or not session.running):
        changed = not agrees() if is_comparable else is_edited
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


@dataclasses.dataclass
class Run:
    """It keeps the few evaluations and moves that the result will need."""

    session: Session
    objective: Objective
    hessp: Callable[..., Any] | None
    element_wise: bool
    pairs: collections.deque[tuple[Array, Array]]
    pool: _pool.Pool
    is_named: bool  # A rerun can resume it, so each report must be durable at once.
    difference_settings: dict[str, Any]  # They apply if the function gives no gradient.
    takes_differences: bool
    latest: Evaluation | None = None
    lowest: Evaluation | None = None
    iterate: Evaluation | None = None

    def evaluate(self, x: Array) -> Evaluation:
        """It does not call the objective for a point that it still has the evaluation of."""
        for known in (self.iterate, self.lowest, self.latest):
            if known is not None and np.array_equal(known.point, x):
                return known
        return self._evaluate_anew(x)

    def at_solution(self) -> Evaluation:
        x, seen = self.session.solution(), self.session.progress
        if not self.takes_differences:
            at = self.evaluate(x)
            return at if at.gradient.size else at._replace(gradient=np.full(x.shape, np.nan))
        gradient = self.session._read_all(step_pb2.POINT_KIND_GRADIENT)
        is_known = seen.value is not None and (not self.element_wise or seen.state == "converged")
        value = seen.value if is_known and seen.value is not None else self.evaluate(x).value
        return Evaluation(
            x, value, gradient.reshape(x.shape) if gradient.size else np.full(x.shape, np.nan)
        )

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
        if self.takes_differences:
            return self._answer_jobs(known)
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
        if not at.gradient.size and before.steps == 0:
            session.update(differences=True, **self.difference_settings)
            self.takes_differences = True
            return self._answer_jobs(at)
        if at.gradient.size:
            session.tell(at.gradient, at.value)
        elif np.isfinite(at.value):
            raise InvalidArgument(
                "fun gave a value alone, but the session has had gradients from it"
            )
        else:
            session.tell_failed()
        moved = session.progress.iterations > before.iterations or before.gradient_norm is None
        if moved and not self.element_wise:
            self._accept(at if at.value == session.progress.value else self.lowest)
        return True

    def _answer_jobs(self, known: Evaluation | None) -> bool:
        before, jobs = self.session.progress, _jobs.claim_all(self.session)
        ready = []
        if known is not None and jobs and np.array_equal(known.point, jobs[0].point):
            ready = [(jobs.pop(0), known.value)]
        values = itertools.chain(ready, self.objective.values(jobs, self.pool))
        _jobs.send_all((job.answer(value) for job, value in values), at_once=self.is_named)
        now = self.session.progress
        moved = now.iterations > before.iterations or (
            before.value is None and now.value is not None
        )
        if moved and not self.element_wise:
            self._accept(self.at_solution())
        return True

    def _accept(self, at: Evaluation | None) -> None:
        if at is not None and self.iterate is not None:
            s = (at.point - self.iterate.point).ravel().astype(float)
            y = (at.gradient - self.iterate.gradient).ravel().astype(float)
            if s @ y > 0:
                self.pairs.append((s, y))
        self.iterate = at

    def agrees(self, box: tuple[Array, Array]) -> bool:
        """Whether an evaluation at the solution is the one that the session has."""
        at = self.evaluate(self.session.solution())
        seen, x = self.session.progress, at.point.ravel()
        first = first_report(self.session) if seen.value is None else seen
        value = at.value if first is None or first.value is None else first.value
        # Rounding may differ between machines, and near a minimum it is most of the gradient. A rule's
        # norm has its weight decay in it.
        norm_error = 0
        if at.gradient.size and not self.element_wise and not self.takes_differences:
            norm = np.abs(np.clip(at.gradient.ravel(), x - box[1], x - box[0])).max()
            norm_error = norm - 2 * (seen.gradient_norm or 0)
        value_error = abs(at.value - value) - SAME[x.dtype] * abs(value)
        if value_error <= 0 and norm_error <= 0:
            return True
        again = self.objective(at.point)
        return bool(
            value_error <= NOISE_MARGIN * abs(again.value - at.value)
            and norm_error <= NOISE_MARGIN * np.abs(again.gradient - at.gradient).max(initial=0)
        )
