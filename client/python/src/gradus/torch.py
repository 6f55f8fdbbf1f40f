"""A PyTorch optimiser whose state lives on a Gradus server."""

import uuid
import weakref
from collections.abc import Callable, Iterable
from typing import Any, overload

import numpy as np
import torch

from gradus import _spec
from gradus import _torch_groups as groups
from gradus._client import Client
from gradus._errors import Aborted, AlreadyExists, InvalidArgument
from gradus._session import UNNAMED_TTL, Session, discarder


class Optimizer(torch.optim.Optimizer):
    """Use it as any torch optimiser; momentum and nesterov take torch's form.

    `settings` are those of `Client.create`, or torch's lr, betas, eps, alpha and rho. Parameter
    groups may differ in lr and weight_decay, and one with "frozen": True does not move. With
    `session_id`, a rerun of the script puts the session's point into the parameters and carries on
    from `session.progress.steps`. Without it, the session goes when this object does.

    The server owns the point, so changing a parameter between steps is an error. A method with a
    line search needs `step(closure)`, and leaves a trial point in the parameters until it stops.
    """

    def __init__(
        self,
        params: Iterable[torch.Tensor] | Iterable[dict[str, Any]],
        method: str = "adam",
        *,
        session_id: str | None = None,
        client: Client | None = None,
        **settings: Any,
    ) -> None:
        self._names = _spec.hyperparameter_names(method)
        self._method = method
        self._session_id = session_id
        self._client = client or Client()
        self._session: Session | None = None
        self._discard: Callable[[], object] = lambda: None
        # The settings that the server is known to have.
        self._server_settings: dict[str, Any] = {}
        self._settings = groups.from_torch(settings)
        if self._settings.keys() & {"schedule", "groups"}:
            raise InvalidArgument(
                "use torch's schedulers and parameter groups, not schedule or groups"
            )
        of_create = ("dtype", "wire_dtype", "ephemeral", "worker")
        _spec.build(method, {name: None for name in self._settings if name not in of_create}, ())

        self._method_info = self._client._connection.method_info(method)
        values = {
            h.name: h.default_value
            for h in self._method_info.hyperparameters
            if h.HasField("default_value")
        }
        if "torch_form" in values:
            values["torch_form"] = True
        values |= {name: self._settings.pop(name) for name in self._names if name in self._settings}
        super().__init__(params, groups.to_torch(values))
        if session_id is not None:
            self._copy_point_to_parameters(self.session)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self._session is not None:
            raise InvalidArgument(
                'a session cannot grow; give the group at the start, with "frozen": True'
            )
        super().add_param_group(groups.checked_group(param_group, self.defaults, self._names))

    @property
    def session(self) -> Session:
        """The session. An unnamed one starts on first use, from the parameters as they are then."""
        if self._session is not None:
            return self._session
        named = self._session_id is not None
        wanted = groups.settings_of(self.param_groups, self._method_info)[0]
        settings = ({} if named else {"ttl": UNNAMED_TTL}) | self._settings | wanted
        try:
            session = self._client.create(
                groups.point(self.param_groups),
                self._method,
                session_id=self._session_id,
                **settings,
            )
        except AlreadyExists:
            # `resume` would need the same start, but a rerun draws new random parameters.
            session = self._open(str(self._session_id))
            self._check_method_and_size(session, "the session")
            session.update(**self._constructor_settings())
        else:
            self._server_settings = wanted
        return self._attach(session)

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """One evaluation, told to the server; the parameters become its next query."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        gradient = groups.gradient(self.param_groups)
        session = self.session
        groups.check_unmoved(self.param_groups, session.ask())

        wanted, rates = groups.settings_of(self.param_groups, self._method_info)
        # A scheduler's rates are sent with the step. Any other change is an update.
        if rates is not None:
            del wanted["learning_rate"]
        if changed := {k: v for k, v in wanted.items() if self._server_settings.get(k) != v}:
            session.update(**changed)
            self._server_settings |= changed
        try:
            session.tell(
                gradient,
                loss.item() if isinstance(loss, torch.Tensor) else loss,
                learning_rate=rates,
            )
        except Aborted:
            # A worker that was left behind can go on from the session's present point.
            self._copy_point_to_parameters(session)
            raise
        self._copy_point_to_parameters(session)
        return loss

    def state_dict(self) -> dict[str, Any]:
        """torch's usual entries, and under "gradus" an export of the whole session."""
        export = torch.from_numpy(np.frombuffer(self.session.export(), np.uint8).copy())
        return super().state_dict() | {"gradus": export}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Goes back to the moment of `state_dict`, in the parameters too."""
        if "gradus" not in state_dict:
            raise InvalidArgument("this state_dict is not from a gradus.torch.Optimizer")
        export = state_dict["gradus"].cpu().numpy().tobytes()
        loaded = self._client.import_session(export, f"loading-{uuid.uuid4().hex}")
        try:
            self._check_method_and_size(loaded, "the state_dict")
            loaded.update(**self._constructor_settings())
            super().load_state_dict({k: v for k, v in state_dict.items() if k != "gradus"})
            self._discard()
            if self._session_id is not None:
                self.session.delete()
            ttl = self._settings.get("ttl", UNNAMED_TTL if self._session_id is None else None)
            copy = loaded.fork(self._session_id, ttl=ttl)
        finally:
            discarder(loaded)()
        self._server_settings = {}
        self._copy_point_to_parameters(self._attach(self._open(copy.id)))

    def _open(self, session_id: str) -> Session:
        options = {name: self._settings.get(name) for name in ("worker", "wire_dtype")}
        return self._client.open(session_id, **options)

    def _constructor_settings(self) -> dict[str, Any]:
        """The constructor's bounds, stop rules and the like, which outrank a saved session's."""
        return {name: value for name, value in self._settings.items() if name in _spec.SETTINGS}

    def _check_method_and_size(self, session: Session, what: str) -> None:
        size = sum(parameter.numel() for parameter in groups.parameters(self.param_groups))
        if (session.method, session.size) != (self._method, size):
            raise InvalidArgument(
                f"{what} is for {session.method} on {session.size} parameters, not {self._method} on {size}"
            )

    def _attach(self, session: Session) -> Session:
        self._session = session
        if self._session_id is None:
            self._discard = weakref.finalize(self, discarder(session))
        return session

    def _copy_point_to_parameters(self, session: Session) -> None:
        groups.write(self.param_groups, session.ask() if session.running else session.solution())
