"""A whole minimisation in one call, in SciPy's manner."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gradus import _session, _spec
from gradus._chunks import Array, as_real
from gradus._client import Client
from gradus._errors import InvalidArgument
from gradus._progress import ProgressLine
from gradus._session import Session

_SCIPY_NAMES = {
    "tol": "gradient_tolerance",
    "gtol": "gradient_tolerance",
    "ftol": "value_tolerance",
    "maxfun": "max_steps",
    "maxcor": "memory",
}
_STATUS = {"converged": 0, "step_limit": 1, "stalled": 2, "running": 99}


class Result(dict[str, Any]):
    """SciPy's fields, as keys and as attributes."""

    x: Array
    fun: float
    success: bool
    status: int
    message: str
    nfev: int  # This counts all the runs of a resumed session.
    nit: int

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def _bound_settings(bounds: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    """`lower` and `upper` from SciPy's Bounds, one (low, high) for all, or one for each parameter."""
    if bounds is None:
        return {}
    if hasattr(bounds, "lb"):
        return {"lower": bounds.lb, "upper": bounds.ub}
    pairs = np.array(bounds, dtype=object)
    if pairs.shape[-1:] != (2,) or pairs.size not in (2, 2 * np.prod(shape, dtype=int)):
        raise InvalidArgument("bounds must be a (low, high) pair, or a pair for each parameter")
    pairs = pairs.reshape((1, 2) if pairs.size == 2 else (*shape, 2))
    filled = np.where(pairs == np.array(None), [-np.inf, np.inf], pairs).astype(float)
    return {"lower": filled[..., 0], "upper": filled[..., 1]}


def _settings(options: dict[str, Any], *, named: bool, element_wise: bool) -> dict[str, Any]:
    """The keywords for `Client.create`, from options that may have SciPy's names."""
    for name in ("hess", "constraints"):
        if options.pop(name, None):
            raise InvalidArgument(f"no method here can honour {name}")
    if "gtol" in options or "gradient_tolerance" in options:
        options.pop("tol", None)  # As in SciPy, the particular outranks the general.
    settings: dict[str, Any] = {} if named else {"ttl": _session.UNNAMED_TTL}
    if element_wise:  # On the server, these rules have no stop rule by default.
        settings |= {"gradient_tolerance": 1e-6, "max_steps": 100_000}
    return settings | {_SCIPY_NAMES.get(name, name): value for name, value in options.items()}


class _Problem:
    """The user's functions, which answer a session's queries."""

    def __init__(
        self,
        fun: Callable[..., Any],
        args: tuple[Any, ...],
        jac: Callable[..., Any] | bool | None,
        hessp: Callable[..., Any] | None,
    ) -> None:
        self._fun, self._args, self._jac, self._hessp = fun, args, jac, hessp

    def evaluate(self, x: Array) -> tuple[float, ArrayLike]:
        answer = self._fun(x.copy(), *self._args)
        if callable(self._jac):
            answer = answer, self._jac(x.copy(), *self._args)
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            raise InvalidArgument(
                "fun must return (value, gradient); through SciPy, pass jac=True or jac=a function"
            )
        return np.asarray(answer[0], dtype=float).item(), answer[1]

    def answer(self, session: Session) -> None:
        if session.want != "product":
            value, gradient = self.evaluate(session.ask())
            session.tell(gradient, value)
        elif self._hessp is None:
            raise InvalidArgument(
                f"{session.method} needs hessp(x, d), the product of the matrix and d"
            )
        else:
            session.tell(self._hessp(session.solution(), session.ask().copy(), *self._args))


def _call_callback(callback: Callable[..., Any], session: Session) -> None:
    x = session.solution()
    if set(inspect.signature(callback).parameters) == {"intermediate_result"}:
        callback(intermediate_result=Result(x=x, fun=session.progress.value))
    else:
        callback(x)


def _step_until_stopped(
    session: Session,
    problem: _Problem,
    callback: Callable[..., Any] | None,
    maxiter: int | None,
    line: ProgressLine,
    scales_tolerance: bool,
) -> str:
    """Steps until something ends the run, and says what."""
    while True:
        # An objective in small units must not count as converged at its start. So, as in the line
        # searches, the default tolerance is at most a thousandth of the first max|g|.
        norm = session.progress.gradient_norm or 0
        if scales_tolerance and session.progress.steps == 1 and 0 < norm < 1e-3:
            session.update(gradient_tolerance=1e-3 * norm)
        if not session.running:
            return session.progress.stop_reason
        before = session.progress.iterations
        if maxiter is not None and before >= maxiter:
            return f"reached the limit of {maxiter} iterations"
        problem.answer(session)
        line.show(session.progress)
        if callback is not None and session.progress.iterations > before:
            try:
                _call_callback(callback, session)
            except StopIteration:
                return "the callback raised StopIteration"


def minimize(
    fun: Callable[..., Any],
    x0: ArrayLike,
    method: str = "lbfgs",
    *,
    args: tuple[Any, ...] = (),
    jac: Callable[..., Any] | bool | None = None,
    hessp: Callable[..., Any] | None = None,
    bounds: Any = None,
    callback: Callable[..., Any] | None = None,
    maxiter: int | None = None,
    session_id: str | None = None,
    client: Client | None = None,
    disp: bool | None = None,
    **options: Any,
) -> Result:
    """Minimises `fun(x, *args)`, which returns the value and the gradient.

    A NaN from `fun` at a trial point makes the search step back. With `session_id`, running the
    same call again carries on where it stopped; without it, the session is deleted at the end.
    `options` are the settings of `Client.create`, or SciPy's tol, gtol, ftol, maxfun and maxcor.
    Progress shows on a terminal, unless `disp` says otherwise.

    This function can also be the `method` of `scipy.optimize.minimize`.
    """
    start = as_real(x0, "x0")
    problem = _Problem(fun, args, jac, hessp)
    _spec.check_method(method)
    named = session_id is not None

    with contextlib.ExitStack() as cleanup:
        client = client or cleanup.enter_context(Client())
        info = client._connection.method_info(method)
        if hessp is not None and not info.needs_products:
            raise InvalidArgument(f"{method} cannot honour hessp: it asks for no products")
        has_tolerance = bool(options.keys() & {"tol", "gtol", "gradient_tolerance"})
        scales_tolerance = info.element_wise and not has_tolerance
        settings = _settings(options, named=named, element_wise=info.element_wise)
        settings |= _bound_settings(bounds, start.shape)
        session = client.create(start, method, session_id=session_id, resume=named, **settings)
        if not named:
            cleanup.callback(_session.discard, session)
        line = ProgressLine(session_id or method, disp)
        cleanup.callback(lambda: line.show(session.progress, last=True))

        message = _step_until_stopped(session, problem, callback, maxiter, line, scales_tolerance)
        x, progress = session.solution(), session.progress

    value, evaluations = progress.value, progress.steps
    # An element-wise rule moves after each evaluation, unless that one converged.
    if value is None or (info.element_wise and progress.state != "converged"):
        value, evaluations = problem.evaluate(x)[0], evaluations + 1
    return Result(
        x=x,
        fun=value,
        success=progress.state == "converged",
        status=_STATUS[progress.state],
        message=message,
        nfev=evaluations,
        nit=progress.iterations,
    )
