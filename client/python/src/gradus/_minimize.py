"""A whole minimisation in one call, in SciPy's manner."""

import collections
import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import LbfgsInvHessProduct, OptimizeResult, OptimizeWarning

from gradus import _pool, _run, _scipy_options, _session, _spec
from gradus._chunks import Array, as_real
from gradus._client import Client
from gradus._display import ProgressLine, result_html
from gradus._errors import InvalidArgument
from gradus._objective import Evaluation, Objective
from gradus._session import Session

# SciPy's status codes.
_SUCCESS, _LIMIT, _FAILURE, _CALLBACK = 0, 1, 2, 99
_STATUS = {"converged": _SUCCESS, "step_limit": _LIMIT, "stalled": _FAILURE}
# Programs that were written for L-BFGS-B look for these messages.
_ITERATION_LIMIT = "STOP: TOTAL NO. OF ITERATIONS REACHED LIMIT"
_EVALUATION_LIMIT = "STOP: TOTAL NO. OF F,G EVALUATIONS EXCEEDS LIMIT"
_ALL_FIXED = "All independent variables were fixed by bounds."

# On the server, element-wise rules have no stop rule by default. Here they stop at the smaller of a
# tolerance and a share of the first max|g|, so that an objective in small units does not count as
# converged at its start.
_RULE_TOLERANCE, _RULE_SHARE_OF_FIRST, _RULE_STEPS = 1e-6, 1e-3, 100_000

# `hess_inv` is made from this many moves, as L-BFGS-B's is by default.
_PAIRS = 10


class Result(OptimizeResult):  # type: ignore[misc]
    """SciPy's result, with the fields of L-BFGS-B."""

    x: Array
    fun: float
    jac: Array
    hess_inv: LbfgsInvHessProduct  # It comes from this call's latest moves.
    success: bool
    status: int
    message: str
    nfev: int  # This counts all the runs of a resumed session.
    njev: int
    nit: int
    names: list[str]  # It is there only if the parameters have names.

    def _repr_html_(self) -> str:
        facts = ("success", "message", "fun", "nit", "nfev")
        return result_html(self, facts, {"x": "x", "jac": "gradient"})


def as_iteration_callback(
    callback: Callable[..., Any], describe: Callable[[Session], OptimizeResult]
) -> Callable[[Session], Any]:
    """SciPy gives a callback the point, or a result if its one argument has that name."""
    try:
        wants_result = set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # Some built-in functions have no signature.
        wants_result = False
    if not wants_result:
        return lambda session: callback(session.solution().copy())
    return lambda session: callback(intermediate_result=describe(session))


def _intermediate(session: Session) -> Result:
    return Result(x=session.solution().copy(), fun=session.progress.value)


def _scale_rule_tolerance(session: Session) -> None:
    norms = (entry.gradient_norm for entry in session.history() if entry.gradient_norm is not None)
    tolerance = _RULE_SHARE_OF_FIRST * next(norms, 0)
    if 0 < tolerance < session.describe().spec.stop.gradient_tolerance:
        session.update(gradient_tolerance=tolerance)


def _step_until_stopped(
    run: _run.Run,
    known: Evaluation | None,
    after_step: Callable[[], None],
    after_iteration: list[Callable[[Session], Any]],
    limit: Callable[[], str | None],
) -> tuple[int, str]:
    """Steps until something ends the run, and gives the status and the message."""
    session = run.session
    while session.running:
        if reached := limit():
            return _LIMIT, reached
        before = session.progress.iterations
        if not run.answer(known):
            return _FAILURE, "the value or the gradient is NaN or infinite at the start"
        known = None
        after_step()
        for callback in after_iteration if session.progress.iterations > before else ():
            try:
                callback(session)
            except StopIteration:
                return _CALLBACK, "`callback` raised `StopIteration`."
    return _STATUS[session.progress.state], session.progress.stop_reason


def _defaults(element_wise: bool, session_id: str | None, objective: Objective) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    if element_wise:
        defaults |= {"gradient_tolerance": _RULE_TOLERANCE, "max_steps": _RULE_STEPS}
    if session_id is None:
        return defaults | {"ttl": _session.UNNAMED_TTL}
    return defaults | {"fingerprint": objective.fingerprint()}


def _reworded(
    message: str, state: str, options: _scipy_options.Options, run: _run.Run, all_fixed: bool
) -> str:
    """The server's reason, in the terms of the call that the user made."""
    if state == "step_limit" and np.isfinite(options.maxfun):
        return _EVALUATION_LIMIT
    if state == "stalled" and run.takes_differences:
        return f"{message}. This gradient came from differences, so give scales, or a jac"
    return _ALL_FIXED if state == "converged" and all_fixed else message


def _result(
    at: Evaluation, pairs: collections.deque[tuple[Array, Array]], status: int, **fields: Any
) -> Result:
    s, y = np.reshape(pairs, (len(pairs), 2, at.point.size)).transpose(1, 0, 2)
    return Result(
        x=at.point.copy(),
        fun=at.value,
        jac=at.gradient,
        hess_inv=LbfgsInvHessProduct(s, y),
        success=status == _SUCCESS,
        status=status,
        **fields,
    )


def minimize(
    fun: Callable[..., Any],
    x0: ArrayLike,
    method: str | None = "lbfgs",
    *,
    args: Any = (),
    jac: Callable[..., Any] | bool | str | None = None,
    hessp: Callable[..., Any] | None = None,
    bounds: Any = None,
    callback: Callable[..., Any] | None = None,
    maxiter: float | None = None,
    session_id: str | None = None,
    client: Client | None = None,
    disp: bool | None = None,
    options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Result:
    """Minimises `fun(x, *args)`, which returns the value and the gradient, or the value alone.

    For a value alone the server takes differences, and `workers` evaluates them side by side: it is a
    number of processes, or a map-like callable. A NaN from `fun` at a trial point makes the search step back. With `session_id`, running the
    same call again carries on where it stopped; without it, the session is deleted at the end.
    `settings` are those of `Client.create`, or the options of SciPy's L-BFGS-B, and `options` may
    hold any keyword. Progress shows on a terminal, unless `disp` says otherwise.

    This function can also be the `method` of `scipy.optimize.minimize`.
    """
    if options:
        named = {"method": method, "args": args, "jac": jac, "hessp": hessp, "bounds": bounds}
        named |= {"callback": callback, "maxiter": maxiter, "session_id": session_id}
        return minimize(fun, x0, **{**named, "client": client, "disp": disp, **settings, **options})

    is_dense = str(method).upper() == "BFGS"
    method = _spec.own_name(method or "lbfgs")
    through_scipy = {"hess", "constraints"} <= settings.keys()  # SciPy always passes both.
    start = as_real(x0, "x0")
    if through_scipy:
        start = start.astype(np.float64)
    settings |= _scipy_options.box_of(bounds, start.shape)
    own = _scipy_options.read(method, settings, through_scipy=through_scipy)
    box = (
        own.per_parameter("lower", -np.inf, start.shape),
        own.per_parameter("upper", np.inf, start.shape),
    )
    if (box[0] > box[1]).any():
        raise InvalidArgument("An upper bound is less than the corresponding lower bound.")
    start = np.clip(start.ravel(), *box).astype(start.dtype).reshape(start.shape)

    with contextlib.ExitStack() as cleanup:
        pool = _pool.Pool(own.pool, cleanup)
        objective = Objective(
            fun,
            args,
            jac,
            needs_gradient=own.settings.get("differences") is False,
            needs_value=not own.settings.get("gradients_only"),
        )
        pairs: collections.deque[tuple[Array, Array]] = collections.deque(
            maxlen=int(own.settings.get("memory") or _PAIRS)
        )
        if not np.isfinite(start).all():
            at = objective(start)._replace(gradient=np.full(start.shape, np.nan))
            message = "x0 has an entry that is NaN or infinite"
            return _result(at, pairs, _FAILURE, message=message, nfev=1, njev=1, nit=0)

        client = client or cleanup.enter_context(Client())
        info = client._connection.method_info(method)
        if hessp is not None and not info.needs_products:
            message = f"{method} does not use Hessian-vector product information (hessp)."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        chosen = _defaults(info.element_wise, session_id, objective) | own.settings
        if chosen.get("differences"):
            chosen |= own.difference_steps
        session = client.create(
            start, method, session_id=session_id, resume=session_id is not None, **chosen
        )
        if session_id is None:
            cleanup.callback(_session.discarder(session))
        line = ProgressLine(session_id or method, disp)
        cleanup.callback(lambda: line.show(session.progress, last=True))

        described = session.describe()
        run = _run.Run(
            session,
            objective,
            hessp,
            info.element_wise,
            pairs,
            pool,
            is_named=session_id is not None,
            difference_settings=own.difference_steps,
            takes_differences=described.spec.differences,
        )
        scales_tolerance = info.element_wise and "gradient_tolerance" not in own.settings
        earlier_steps = session.progress.steps
        if scales_tolerance and earlier_steps > 0:
            _scale_rule_tolerance(session)
        if session_id is not None:
            # An element-wise rule moves after each evaluation, unless that one converged.
            is_comparable = not info.element_wise or session.progress.state == "converged"
            agrees = functools.partial(run.agrees, box)
            _run.notice_change(
                session, chosen["fingerprint"] or "", agrees, is_comparable=is_comparable
            )

        def after_step() -> None:
            nonlocal scales_tolerance
            if scales_tolerance and session.progress.gradient_norm is not None:
                scales_tolerance = False
                _scale_rule_tolerance(session)
            line.show(session.progress)

        def limit() -> str | None:
            if maxiter is not None and session.progress.iterations >= maxiter:
                return _ITERATION_LIMIT
            if objective.evaluations >= own.maxfun:
                return _EVALUATION_LIMIT
            return None

        extra: dict[str, Any] = {"names": session.names} if chosen.get("names") is not None else {}
        after_iteration = (
            [] if callback is None else [as_iteration_callback(callback, _intermediate)]
        )
        if own.return_all:
            extra["allvecs"] = [start]
            after_iteration.insert(0, lambda _: extra["allvecs"].append(session.solution()))
        status, message = _step_until_stopped(run, run.latest, after_step, after_iteration, limit)
        # L-BFGS-B succeeds where rounding keeps the gradient above `tol`, so the default rule decides.
        if own.has_general_tolerance and session.progress.state == "stalled":
            session.update(gradient_tolerance=None)
            status, message = _step_until_stopped(run, None, after_step, after_iteration, limit)
        at = run.at_solution()

    is_fixed = np.broadcast_to(box[0] == box[1], start.size).reshape(start.shape)
    message = _reworded(message, session.progress.state, own, run, bool(is_fixed.all()))
    if run.takes_differences:  # They cannot measure a parameter that may not move.
        at = at._replace(gradient=np.where(is_fixed, np.nan, at.gradient))
    if disp and message == _ITERATION_LIMIT:
        warnings.warn(
            "Maximum number of iterations has been exceeded.", OptimizeWarning, stacklevel=2
        )
    counts = dict.fromkeys(("nfev", "njev"), earlier_steps + objective.evaluations)
    if run.takes_differences:
        counts = {
            "nfev": described.jobs_reported + objective.evaluations,
            "njev": session.progress.iterations + 1,
        }
    result = _result(
        at, pairs, status, message=message, nit=session.progress.iterations, **counts, **extra
    )
    if is_dense:  # That is how SciPy's BFGS gives it.
        result.hess_inv = result.hess_inv.todense()
    return result
