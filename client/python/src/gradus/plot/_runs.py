"""Pictures of runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from gradus._chunks import Array
from gradus._client import Client
from gradus._errors import InvalidArgument, OutOfRange
from gradus._session import UNNAMED_TTL, Session, discarder

Objective = Callable[[Array], tuple[float, ArrayLike]]


def convergence(sessions: Session | Sequence[Session]) -> Figure:
    """The value and max|g| against the step, and the learning rate of hypergradient runs."""
    runs = [sessions] if isinstance(sessions, Session) else sessions
    curves: dict[str, list[tuple[int, list[int], list[float]]]] = {}
    for index, session in enumerate(runs):
        history = list(session.history())
        fields = {"value": "value", "max|g|": "gradient_norm"}
        info = session._connection.method_info(session.method)
        if info.element_wise and info.adapts_rate:
            fields["learning rate"] = "learning_rate"
        for title, field in fields.items():
            if known := [entry for entry in history if getattr(entry, field) is not None]:
                curve = index, [e.steps for e in known], [getattr(e, field) for e in known]
                curves.setdefault(title, []).append(curve)
    if not curves:
        raise InvalidArgument("there is nothing to draw: no step has been taken")

    figure = Figure(figsize=(8, 0.8 + 2.3 * len(curves)), layout="constrained")
    panels = figure.subplots(len(curves), sharex=True, squeeze=False)[:, 0]
    lines = {}
    for axes, (title, drawn) in zip(panels, curves.items(), strict=True):
        for index, steps, values in drawn:
            marker = "." if len(steps) < 30 else ""
            (lines[index],) = axes.plot(steps, values, color=f"C{index}", marker=marker, lw=1.2)
        everything = np.concatenate([values for _, _, values in drawn])
        if everything.min() >= 0 and everything.max() > 10 * everything.min():
            axes.set_yscale("log")
        axes.set_ylabel(title)
        axes.grid(alpha=0.3)
    panels[-1].set_xlabel("evaluations")
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    labels = [f"{runs[index].id} ({runs[index].method})" for index in lines]
    figure.legend(lines.values(), labels, loc="outside upper center", ncols=3, frameon=False)
    return figure


def _trace_path(
    client: Client, fun: Objective, start: ArrayLike, method: str, settings: Mapping[str, Any]
) -> tuple[Array, str]:
    """Runs a method, and gives its iterates and a phrase for how the run ended."""
    if client._connection.method_info(method).needs_products:
        raise InvalidArgument(f"{method} is for quadratics only")
    session = client.create(start, method, ephemeral=True, ttl=UNNAMED_TTL, **settings)
    try:
        points = [session.solution()]
        while session.running:
            value, gradient = fun(session.ask().copy())
            try:
                session.tell(gradient, value)
            except (InvalidArgument, OutOfRange) as error:
                if error.reason not in ("NOT_FINITE", "OVERFLOW"):
                    raise
                return np.array(points), "diverged"
            points.append(session.solution())
        prefix = "" if session.progress.state == "converged" else "not there after "
        return np.array(points), f"{prefix}{session.progress.steps} evaluations"
    finally:
        discarder(session)()


def paths(
    fun: Objective,
    start: ArrayLike,
    methods: Mapping[str, Mapping[str, Any]],
    *,
    max_steps: int = 2000,
    gradient_tolerance: float = 1e-3,
    client: Client | None = None,
) -> Figure:
    """Runs each of `methods` with its settings, and draws its path over the contours of `fun`.

    `fun` takes a point in two dimensions and returns the value and the gradient.
    """
    if np.shape(start) != (2,):
        raise InvalidArgument(f"start has shape {np.shape(start)}; paths are in two dimensions")
    client = client or Client()
    stop = {"max_steps": max_steps, "gradient_tolerance": gradient_tolerance}
    with np.errstate(all="ignore"):
        traces = {m: _trace_path(client, fun, start, m, stop | dict(s)) for m, s in methods.items()}
        # A run that diverged leaves the picture; it must not set the scale.
        shown = np.vstack([p[:2] if end == "diverged" else p for p, end in traces.values()])
        margin = 0.15 * np.ptp(shown, axis=0) + 0.02 * (np.ptp(shown, axis=0).max() or 1)
        xs, ys = np.linspace(shown.min(axis=0) - margin, shown.max(axis=0) + margin, 200).T
        heights = np.ma.masked_invalid([[fun(np.array([x, y]))[0] for x in xs] for y in ys])

    figure = Figure(figsize=(8, 5.2), layout="constrained")
    axes = figure.subplots()
    # Levels that enclose set shares of the area suit a function of any scale.
    levels = np.unique(np.quantile(heights.compressed(), np.linspace(0, 1, 16) ** 2))
    axes.contour(xs, ys, heights, levels, colors="0.8", linewidths=0.7, linestyles="solid")
    for method, (points, end) in traces.items():
        marker = "." if len(points) < 100 else ""
        (line,) = axes.plot(*points.T, marker=marker, lw=1.3, label=f"{method}: {end}")
        axes.plot(*points[-1], "o", color=line.get_color(), markeredgecolor="white", zorder=3)
    axes.plot(*shown[0], "ks", zorder=3, label="start")
    axes.set(xlim=(xs[0], xs[-1]), ylim=(ys[0], ys[-1]), xlabel="x", ylabel="y")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
