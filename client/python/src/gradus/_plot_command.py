"""gradus-plot: draws from the server's answers, into a PNG or SVG file."""

import argparse
import importlib.util
import runpy
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gradus._chunks import Array
from gradus._client import Client
from gradus._errors import GradusError, InvalidArgument

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_VALLEY_METHODS = [
    "gradient_descent:learning_rate=0.0015",
    "momentum:learning_rate=0.001,momentum=0.95",
    "adam:learning_rate=0.3",
    "lbfgs",
]


def _rosenbrock(point: Array) -> tuple[float, list[float]]:
    x, y = point
    return 100 * (y - x * x) ** 2 + (1 - x) ** 2, [
        -400 * x * (y - x * x) - 2 * (1 - x),
        200 * (y - x * x),
    ]


def _method(text: str) -> tuple[str, dict[str, Any]]:
    name, _, assignments = text.partition(":")
    flags = {"true": True, "false": False}
    try:
        pairs = (assignment.split("=") for assignment in assignments.split(",") if assignment)
        return name, {
            k.strip(): flags[v.lower()] if v.lower() in flags else float(v) for k, v in pairs
        }
    except ValueError:
        raise InvalidArgument(f"{text!r} is not METHOD or METHOD:name=value,name=value") from None


def _function(text: str) -> Any:
    path, _, name = text.rpartition(":")
    defined = runpy.run_path(path) if path else {}
    if name not in defined:
        raise InvalidArgument(f"{text!r} is not FILE.py:NAME of a function in that file")
    return defined[name]


def _parser() -> argparse.ArgumentParser:
    server = argparse.ArgumentParser(add_help=False)
    server.add_argument(
        "--server", default=argparse.SUPPRESS, help="HOST:PORT or unix:PATH; also GRADUS_SERVER"
    )
    parser = argparse.ArgumentParser(prog="gradus-plot", description=__doc__, parents=[server])
    pictures = parser.add_subparsers(dest="picture", required=True)

    def picture(name: str, summary: str) -> argparse.ArgumentParser:
        command = pictures.add_parser(name, help=summary, description=summary, parents=[server])
        command.add_argument(
            "-o", "--output", type=Path, default=f"{name}.png", help="a .png or .svg file"
        )
        return command

    picture("convergence", "the curves of some sessions").add_argument("id", nargs="+")
    regimes = picture("regimes", "the map of regimes, with a session's modes on it")
    regimes.add_argument("id", nargs="?")
    phases = picture("phases", "under-, critical and over-damping")
    phases.add_argument("--product", type=float, default=0.04, help="learning rate × curvature")
    for command in (regimes, phases):
        command.add_argument("--nesterov", action="store_true")
    paths = picture("paths", "several methods over the contours of a function")
    paths.add_argument("method", nargs="*", default=_VALLEY_METHODS, help="METHOD:name=value,...")
    paths.add_argument(
        "--function", help="FILE.py:NAME, giving value and gradient; default: Rosenbrock's"
    )
    paths.add_argument("--start", type=float, nargs=2, default=[-1.2, 1])
    paths.add_argument("--max-steps", type=int, default=2000)
    return parser


def _draw(arguments: argparse.Namespace, client: Client) -> "Figure":
    from gradus import plot

    if arguments.picture == "convergence":
        return plot.convergence([client.open(name) for name in arguments.id])
    if arguments.picture == "regimes":
        session = client.open(arguments.id) if arguments.id else None
        return plot.regimes(session, nesterov=arguments.nesterov, client=client)
    if arguments.picture == "phases":
        return plot.phase_portraits(arguments.product, nesterov=arguments.nesterov, client=client)
    methods = dict(map(_method, arguments.method))
    if len(methods) < len(arguments.method):
        raise InvalidArgument("name each method once")
    function = _function(arguments.function) if arguments.function else _rosenbrock
    return plot.paths(
        function, arguments.start, methods, max_steps=arguments.max_steps, client=client
    )


def main() -> None:
    parser = _parser()
    arguments = parser.parse_args()
    if arguments.output.suffix.lower() not in (".png", ".svg"):
        parser.error(f"{arguments.output} must end in .png or .svg")
    if importlib.util.find_spec("matplotlib") is None:
        sys.exit("gradus-plot: matplotlib is missing; install this package with its `plot` extra")
    try:
        with Client(getattr(arguments, "server", None), connect_timeout=1) as client:
            _draw(arguments, client).savefig(arguments.output, dpi=110)
    except (GradusError, OSError) as error:
        sys.exit(f"gradus-plot: {error}")
    print(arguments.output)
