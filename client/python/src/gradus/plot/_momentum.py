"""Pictures of momentum on a quadratic."""

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from gradus._client import Client
from gradus._errors import FailedPrecondition, InvalidArgument
from gradus._session import Session
from gradus.v1 import analysis_pb2

# The regimes are in the order of their numbers. The two that are only lines on the map take a
# neighbour's colour.
_REGIMES = {
    "monotone": (analysis_pb2.REGIME_MONOTONE, "#cfe3f5"),
    "ripples": (analysis_pb2.REGIME_RIPPLES, "#d5efd0"),
    "alternating": (analysis_pb2.REGIME_ALTERNATING, "#fde7bd"),
    "divergent": (analysis_pb2.REGIME_MARGINAL, "#f3c4c4"),
}


def _session_modes(session: Session) -> tuple[dict[str, float], float]:
    """αλ of the two modes that the session has seen, and its momentum."""
    diagnosis = session.diagnose()
    if not diagnosis.HasField("suggestion"):
        raise FailedPrecondition(diagnosis.summary)
    table = getattr(session.describe().spec.method, session.method)
    modes = {"flattest": diagnosis.flattest, "stiffest": diagnosis.stiffest}
    products = {name: table.learning_rate * mode.curvature for name, mode in modes.items()}
    return products, getattr(table, "momentum", 0.0)


def regimes(
    session: Session | None = None, *, nesterov: bool = False, client: Client | None = None
) -> Figure:
    """The map of regimes over αλ and momentum, with the modes of `session` marked on it."""
    client = client or Client()
    marks, momentum = _session_modes(session) if session else ({}, 0.0)
    nesterov = session.method == "nesterov" if session else nesterov
    # The scale is a square root, so that the flat modes of real problems can be told from zero.
    products = (
        np.linspace(0, np.sqrt(1.1 * max([2 if nesterov else 4, *marks.values()])), 401)[1:] ** 2
    )
    momenta = np.linspace(0, 0.999, 250)
    rows = [
        client.analyze_momentum(products, learning_rate=1, momentum=m, nesterov=nesterov).modes
        for m in momenta
    ]

    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("function", functions=(lambda a: np.sqrt(np.maximum(a, 0)), np.square))
    numbers, colours = zip(*_REGIMES.values(), strict=True)
    kinds = np.clip([[mode.regime for mode in row] for row in rows], numbers[0], numbers[-1])
    axes.pcolormesh(
        products,
        momenta,
        kinds,
        cmap=ListedColormap(colours),
        vmin=numbers[0],
        vmax=numbers[-1],
        rasterized=True,
    )
    rates = [[mode.rate for mode in row] for row in rows]
    contours = axes.contour(
        products, momenta, rates, [0.3, 0.5, 0.7, 0.9], colors="0.4", linewidths=0.6
    )
    axes.clabel(contours, fmt="rate %.1f", fontsize=8)
    if marks:
        axes.plot(list(marks.values()), [momentum] * 2, "ko-", clip_on=False)
    for (name, product), lift in zip(marks.items(), (9, 21), strict=False):
        axes.annotate(
            f"{name}: {product:.2g}",
            (product, momentum),
            (4, lift if momentum < 0.9 else -lift - 6),
            textcoords="offset points",
        )
    title = "Nesterov" if nesterov else "Heavy ball"
    axes.set(
        xlim=(0, products[-1]),
        ylim=(0, 1),
        xlabel="learning rate × curvature",
        ylabel="momentum",
        xticks=[a for a in (0, 0.01, 0.1, 0.25, 0.5, 1, 2, 3, 4, 8, 16) if a <= products[-1]],
        title=f"{title}, with the modes of {session.id}" if session else title,
    )
    axes.xaxis.set_major_formatter("{x:g}")
    patches = [Patch(color=colour, label=name) for name, (_, colour) in _REGIMES.items()]
    figure.legend(handles=patches, loc="outside lower center", ncols=4, frameon=False)
    return figure


def phase_portraits(
    product: float = 0.04, *, steps: int = 80, nesterov: bool = False, client: Client | None = None
) -> Figure:
    """One mode with αλ = `product` under too much momentum, the critical one, and too little."""
    if not 0 < product < 1:
        raise InvalidArgument(f"product is {product}; the spring picture holds between 0 and 1")
    client = client or Client()

    def mode(momentum: float) -> analysis_pb2.Mode:
        return client.analyze_momentum(
            [product], learning_rate=1, momentum=momentum, nesterov=nesterov, trajectory_steps=steps
        ).modes[0]

    critical = mode(0).critical_momentum
    cases = {
        "Underdamped": 1 - (1 - critical) / 4,
        "Critically damped": critical,
        "Overdamped": critical / 2,
    }
    figure = Figure(figsize=(9, 5.2), layout="constrained")
    columns = figure.subplots(2, 3, sharex="row", sharey="row").T
    for index, ((phase, time), (name, momentum)) in enumerate(
        zip(columns, cases.items(), strict=True)
    ):
        drawn = mode(momentum)
        phase.plot(drawn.position, drawn.velocity, ".-", color=f"C{index}", lw=1, ms=4)
        phase.plot(1, 0, "ks", ms=5)
        phase.set(
            xlabel="position", title=f"{name}\nmomentum {momentum:.2f}, rate {drawn.rate:.2f}"
        )
        time.plot(drawn.position, color=f"C{index}")
        time.set_xlabel("step")
        for axes in (phase, time):
            axes.axhline(0, color="0.8", lw=0.8, zorder=0)
        phase.axvline(0, color="0.8", lw=0.8, zorder=0)
    columns[0][0].set_ylabel("velocity")
    columns[0][1].set_ylabel("position")
    return figure
