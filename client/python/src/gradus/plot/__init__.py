"""Pictures of runs and of momentum, drawn from the server's answers. Needs the `plot` extra.

Each function returns a matplotlib Figure; `savefig` writes it as PNG or SVG.
"""

from gradus.plot._momentum import phase_portraits, regimes
from gradus.plot._runs import convergence, paths

__all__ = ["convergence", "paths", "phase_portraits", "regimes"]
