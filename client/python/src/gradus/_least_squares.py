"""A whole least-squares fit in one call, in SciPy's manner."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult

from gradus import _jobs, _pool, _run, _session, _spec
from gradus._chunks import Array, as_real
from gradus._client import Client
from gradus._display import ProgressLine, result_html
from gradus._errors import InvalidArgument
from gradus._minimize import as_iteration_callback
from gradus._objective import Call, fingerprint
from gradus._session import Session
from gradus.v1 import step_pb2

_METHOD = "levenberg_marquardt"
# SciPy's status codes.
_CALLBACK, _FAILURE, _LIMIT, _GRADIENT, _COST, _STEP = -2, -1, 0, 1, 2, 3
# These choose among SciPy's own methods and linear solvers, and mean nothing here.
_IGNORED = ("tr_solver", "tr_options", "jac_sparsity")
# Without `max_nfev`, a call ends after the runs of this many Jacobians.
_MOST_JACOBIANS = 5000


class Fit(OptimizeResult):  # type: ignore[misc]
    """SciPy's result, with how well the data determine the parameters."""

    x: Array
    cost: float
    fun: Array  # These are the residuals and their Jacobian, before any weights or loss.
    jac: Array
    grad: Array
    optimality: float
    active_mask: Array
    nfev: int  # This counts every run of the model, in all the runs of a resumed session.
    njev: int
    nit: int
    status: int
    message: str
    success: bool
    covariance: Array
    standard_errors: Array
    correlations: Array
    undetermined: list[int] | list[str]  # They go by their names, if they have any.
    names: list[str]  # It is there only if the parameters have names.

    def _repr_html_(self) -> str:
        facts = ("success", "message", "cost", "nit", "nfev")
        return result_html(self, facts, {"x": "x", "standard_errors": "standard error"})


def _box(bounds: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    """`lower` and `upper` from SciPy's Bounds or (lower, upper), without a side that is open."""
    if bounds is None:
        return {}
    sides = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else tuple(bounds)
    if len(sides) != 2:
        raise InvalidArgument("`bounds` must contain 2 elements: the lower bounds, and the upper.")
    return {
        name: side
        for name, side, unbounded in zip(("lower", "upper"), sides, (-np.inf, np.inf), strict=True)
        if side is not None and not (_spec.per_parameter(side, name, shape) == unbounded).all()
    }


def _zero_missing(residuals: Array) -> Array:
    return np.where(np.isfinite(residuals), residuals, 0)


@dataclasses.dataclass
class _Model:
    """Answers a session's jobs with the user's functions."""

    session: Session
    fun: Call
    jac: Call | None
    pool: _pool.Pool
    is_named: bool  # A rerun can resume it, so each report must be durable at once.
    has_weights: bool  # A residual with no weight may be missing.
    runs: int = 0
    jacobians: int = 0

    def answer_step(self) -> None:
        jobs = _jobs.claim_all(self.session)
        _jobs.send_all(self._answers(jobs), at_once=self.is_named)

    def _answers(self, jobs: list[_jobs.Job]) -> Iterator[_jobs.Answer]:
        if self.jac is not None and jobs and jobs[0].want == "jacobian":
            self.jacobians += 1
            matrix = self.jac(jobs[0].point)
            if hasattr(matrix, "dot") and not isinstance(matrix, np.ndarray | list):
                matrix = matrix.dot(np.eye(self.session.size))  # It is sparse, or an operator.
            yield jobs[0].answer(None, jacobian=matrix)
            return
        for job, result in self.pool.run(self.fun, jobs):
            self.runs += 1
            residuals = as_real(result, "residuals")
            if (job.step, job.number) == (1, 0) and not (
                np.isfinite(residuals).all() or self.has_weights
            ):
                raise InvalidArgument("Residuals are not finite in the initial point.")
            yield job.answer(None, residuals=residuals)

    def residuals_at(self, x: Array) -> Array:
        self.runs += 1
        return as_real(self.fun(x), "residuals").ravel().astype(float)

    def agrees(self) -> bool:
        """Whether the residuals at the solution are those that the session has."""
        x, seen = self.session.solution(), self.session._read_all(step_pb2.POINT_KIND_RESIDUALS)
        if not seen.size and (first := _run.first_report(self.session)):
            seen = np.asarray(first.residuals)
        now = self.residuals_at(x)
        if now.shape != seen.shape:
            return False
        seen = _zero_missing(seen)
        error = np.linalg.norm((_zero_missing(now) if self.has_weights else now) - seen)
        if error <= _run.SAME[x.dtype] * np.linalg.norm(seen):
            return True
        return bool(error <= _run.NOISE_MARGIN * np.linalg.norm(self.residuals_at(x) - now))


def _step_until_stopped(
    model: _Model, most_runs: float, callback: Callable[[Session], Any] | None, line: ProgressLine
) -> tuple[int, str]:
    session = model.session
    while session.running:
        if model.runs >= most_runs:
            return _LIMIT, "The maximum number of function evaluations is exceeded."
        before = session.progress.iterations
        model.answer_step()
        line.show(session.progress)
        if callback is not None and session.progress.iterations > before:
            try:
                callback(session)
            except StopIteration:
                return _CALLBACK, "Stopped because `callback` function raised `StopIteration`."
    state, reason = session.progress[:2]
    if state != "converged":
        return (_LIMIT if state == "step_limit" else _FAILURE), reason
    return (
        _GRADIENT
        if "gradient tolerance" in reason
        else _COST
        if "value tolerance" in reason
        else _STEP
    ), reason


def _result(model: _Model, status: int, message: str, earlier_runs: int) -> Fit:
    session, n = model.session, model.session.size
    x, residuals = session.solution().copy(), session._read_all(step_pb2.POINT_KIND_RESIDUALS)

    def read(kind: step_pb2.PointKind, *shape: int) -> Array:
        values = session._read_all(kind)
        return values.reshape(shape) if values.size else np.full(shape, np.nan)

    lower, upper = session.bounds()
    uncertainty, names = session.uncertainty(), session.names
    undetermined = np.flatnonzero(np.isinf(uncertainty.standard_errors.ravel())).tolist()
    return Fit(
        x=x,
        cost=np.nan if session.progress.value is None else session.progress.value,
        fun=residuals,
        jac=read(step_pb2.POINT_KIND_JACOBIAN, residuals.size, n),
        grad=read(step_pb2.POINT_KIND_GRADIENT, *x.shape),
        optimality=np.nan
        if session.progress.gradient_norm is None
        else session.progress.gradient_norm,
        active_mask=(x >= upper).astype(int) - (x <= lower),
        nfev=earlier_runs + model.runs,
        njev=model.jacobians if model.jac else session.progress.iterations + 1,
        nit=session.progress.iterations,
        status=status,
        message=message,
        success=status > 0,
        **uncertainty._asdict(),
        undetermined=[names[i] for i in undetermined] if names else undetermined,
        **({"names": names} if names else {}),
    )


def least_squares(
    fun: Callable[..., Any],
    x0: ArrayLike,
    jac: Callable[..., Any] | str | None = None,
    bounds: Any = None,
    method: str = _METHOD,
    ftol: float | None = None,
    xtol: float | None = None,
    gtol: float | None = None,
    x_scale: ArrayLike | str | None = None,
    loss: str = "linear",
    f_scale: float = 1.0,
    diff_step: ArrayLike | None = None,
    *,
    max_nfev: float | None = None,
    verbose: int = 0,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    callback: Callable[..., Any] | None = None,
    workers: int | _pool.Map | None = None,
    session_id: str | None = None,
    client: Client | None = None,
    disp: bool | None = None,
    **settings: Any,
) -> Fit:
    """Minimises the cost of the residuals `fun(x, *args, **kwargs)`, as SciPy's function does.

    Without a function for `jac`, the server takes differences, and `workers` evaluates them side by
    side. A NaN from `fun` makes the fit try elsewhere. `max_nfev` limits all the runs of this call.
    `session_id`, `client`, `disp` and `settings`, such as `weights` and `names`, are as in `minimize`.
    """
    if method not in (_METHOD, "trf", "dogbox", "lm"):
        raise InvalidArgument(
            f"`method` must be '{_METHOD}', or 'trf', 'dogbox' or 'lm', which mean the same here."
        )
    if not (callable(jac) or jac in (None, "2-point", "3-point", "cs")):
        raise InvalidArgument("`jac` must be '2-point', '3-point', 'cs' or callable.")
    if callable(loss):
        raise InvalidArgument(
            "loss is a function, but the server computes the loss; give the name of one"
        )
    if isinstance(x_scale, str) and x_scale != "jac":
        raise InvalidArgument("`x_scale` must be 'jac' or array_like with positive numbers.")
    if max_nfev is not None and max_nfev <= 0:
        raise InvalidArgument("`max_nfev` must be None or positive integer.")
    start = np.atleast_1d(as_real(x0, "x0")).astype(np.float64)
    args = tuple(args) if np.iterable(args) else (args,)
    calls = [
        Call(functools.partial(f, **kwargs) if kwargs else f, args)
        for f in (fun, jac)
        if callable(f)
    ]
    by_scipy_names = {
        "value_tolerance": ftol,
        "gradient_tolerance": gtol,
        "scales": None if isinstance(x_scale, str) else x_scale,
        "relative_step": None if callable(jac) else diff_step,
        "loss": None if loss == "linear" else loss,
        "f_scale": None if f_scale == 1 else f_scale,
    }
    chosen = by_scipy_names | _box(bounds, start.shape) | {"differences": not callable(jac)}
    if session_id is None:
        chosen["ttl"] = _session.UNNAMED_TTL
    else:
        chosen["fingerprint"] = fingerprint(*calls)
    chosen |= {name: value for name, value in settings.items() if name not in _IGNORED}

    # A rerun may change it, so it is no part of the request by which a session is known.
    step_tolerance = chosen.pop("step_tolerance", xtol)

    with contextlib.ExitStack() as cleanup:
        pool = _pool.Pool(workers, cleanup)
        client = client or cleanup.enter_context(Client())
        session = client.create(
            start, _METHOD, session_id=session_id, resume=session_id is not None, **chosen
        )
        if session_id is None:
            cleanup.callback(_session.discarder(session))
        if (
            step_tolerance is not None
            and step_tolerance != session.describe().spec.method.levenberg_marquardt.step_tolerance
        ):
            session.update(step_tolerance=step_tolerance)
        line = ProgressLine(session_id or _METHOD, True if verbose else disp)
        cleanup.callback(lambda: line.show(session.progress, last=True))
        model = _Model(
            session,
            calls[0],
            calls[-1] if callable(jac) else None,
            pool,
            session_id is not None,
            chosen.get("weights") is not None,
        )
        earlier_runs = 0
        if session_id is not None:
            earlier_runs = session.describe().jobs_reported
            _run.notice_change(session, chosen["fingerprint"] or "", model.agrees)

        def intermediate(at: Session) -> OptimizeResult:
            residuals = at._read_all(step_pb2.POINT_KIND_RESIDUALS)
            return OptimizeResult(
                x=at.solution().copy(),
                fun=residuals,
                cost=at.progress.value,
                nit=at.progress.iterations,
                nfev=model.runs,
            )

        step = functools.partial(
            _step_until_stopped,
            model,
            _MOST_JACOBIANS * (start.size + 1) if max_nfev is None else max_nfev,
            None if callback is None else as_iteration_callback(callback, intermediate),
            line,
        )
        status, message = step()
        # In SciPy `gtol` is one reason to stop among others, so where it is out of reach the default decides.
        if gtol is not None and session.progress.state == "stalled":
            session.update(gradient_tolerance=None)
            status, message = step()
        return _result(model, status, message, earlier_runs)
