"""An optimiser for the Atomic Simulation Environment."""

import contextlib
import math
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from ase.optimize.optimize import DEFAULT_MAX_STEPS
from ase.optimize.optimize import Optimizer as _AseOptimizer

from gradus import _session
from gradus._chunks import Array
from gradus._client import Client
from gradus._errors import AlreadyExists, InvalidArgument, NotFound
from gradus._session import Session

__all__ = ["Optimizer"]

# Two geometries are the same if no coordinate differs by more than this, in Å. It allows for the
# eight decimals of an XYZ file.
_SAME_PLACE = 1e-6


def _is_same(x: Array, other: Array) -> bool:
    return x.shape == other.shape and bool(np.abs(x - other).max() <= _SAME_PLACE)


class Optimizer(_AseOptimizer):  # type: ignore[misc]
    """L-BFGS on a Gradus server, in place of ASE's `BFGS` or `LBFGS`.

        Optimizer(atoms, trajectory="relax.traj", session_id="slab").run(fmax=0.01)

    It goes by the forces alone, so energies may be noisy, and `atoms` may be a filter or a nudged
    elastic band. Each step is one force call. No atom moves by more than `maxstep` in a step, and
    the first step is the forces over `alpha`.

    With `session_id`, running the script again carries on from the last force call, and appends to
    the trajectory. Without it, the session is deleted with the optimiser. `memory` is that of `lbfgs`.
    """

    def __init__(
        self,
        atoms: Any,
        restart: None = None,
        logfile: IO[str] | Path | str | None = "-",
        trajectory: Any = None,
        append_trajectory: bool = False,
        *,
        session_id: str | None = None,
        client: Client | None = None,
        maxstep: float | None = None,
        alpha: float | None = None,
        memory: int | None = None,
        **kwargs: Any,
    ) -> None:
        if restart is not None:
            raise InvalidArgument("there is no restart file; give a session_id, and run again")
        self.maxstep = self.defaults["maxstep"] if maxstep is None else maxstep
        self.alpha = 20.0 if alpha is None else alpha
        if not (self.maxstep > 0 and self.alpha > 0):
            raise InvalidArgument("maxstep and alpha must be above 0")
        self.session: Session | None = None  # The first run makes it.
        self._session_id, self._memory = session_id, memory
        self._client = client or Client()
        self._searches = 0
        self._left_at = np.empty(0)  # Where the atoms were put for the pending query.
        if session_id is not None:
            with contextlib.suppress(NotFound):
                append_trajectory |= self._client.get(session_id).progress.steps > 0
        super().__init__(atoms, None, logfile, trajectory, append_trajectory, **kwargs)

    def irun(self, fmax: float = 0.05, steps: int = DEFAULT_MAX_STEPS) -> Iterator[bool]:
        """Yields whether the forces are under `fmax`, at the start and after each step."""
        self.fmax = fmax
        self._session_here()
        yield from super().irun(fmax, steps)

    def run(self, fmax: float = 0.05, steps: int = DEFAULT_MAX_STEPS) -> bool:
        """Steps until the forces are under `fmax`, and gives whether they are."""
        *_, converged = self.irun(fmax, steps)
        return bool(converged)

    def step(self) -> None:
        """Tells the server the forces where the atoms are, and moves them to its next point."""
        session = self._session_here()
        gradient = self.optimizable.get_gradient()
        if session.progress.steps == 0 and gradient.any() and np.isfinite(gradient).all():
            session.update(initial_step=float(np.linalg.norm(gradient)) / self.alpha)
        session.tell(gradient, self.optimizable.get_value())
        self._move_to(self._query(session))

    def _session_here(self) -> Session:
        """If the script has moved the atoms, a new search begins, in a session of its own."""
        if self.session is not None and _is_same(self.optimizable.get_x(), self._left_at):
            return self.session
        if self.session is not None and self._session_id is None:
            self.session.delete()
        self._searches += 1
        suffix = f".{self._searches}" if self._searches > 1 else ""
        session = self._start(self._session_id and self._session_id + suffix)
        self._take_up(session)
        return session

    def _start(self, session_id: str | None) -> Session:
        """Makes the session, or finds the one that an earlier run has left."""
        x, named = self.optimizable.get_x(), session_id is not None
        try:
            session = self._client.create(
                x,
                "lbfgs",
                session_id=session_id,
                resume=named,
                ttl=None if named else _session.UNNAMED_TTL,
                gradients_only=True,
                gradient_tolerance=0,  # It is ASE that judges the forces.
                max_move=self.maxstep / math.sqrt(3),
                memory=self._memory,
            )
        except AlreadyExists:
            # The script may have read its atoms from the end of the trajectory.
            session = self._client.open(session_id or "")
            places = [session.solution(), *([session.ask()] if session.running else [])]
            if not any(_is_same(x, place) for place in places):
                raise
        if not named:
            weakref.finalize(self, _session.discarder(session))
        return session

    def _take_up(self, session: Session) -> None:
        self.session, self._left_at = session, self.optimizable.get_x()
        if session.progress.steps == 0:
            return
        # A constraint on a bond or an angle can follow only a short move.
        x, query = self._left_at, self._query(session)
        stages = 1 + math.ceil(np.abs(query - x).max() / self.maxstep)
        for share in np.linspace(1, 0, stages)[1:]:
            self._move_to(query - share * (query - x))
        self.nsteps += session.progress.steps
        self.log(self.optimizable.get_gradient())
        self.call_observers()

    @staticmethod
    def _query(session: Session) -> Array:
        # Noise can stall a search short of fmax. ASE's optimisers then go on until their steps are
        # used up, and so does this.
        if not session.running:
            session.update(objective_changed=True)
        return session.ask()

    def _move_to(self, x: Array) -> None:
        self.optimizable.set_x(x.copy())
        self._left_at = self.optimizable.get_x()
