"""A PyTorch optimiser whose state lives on a Gradus server."""

import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, overload

import numpy as np
import torch

from gradus import _scratch, _spec
from gradus._chunks import Array
from gradus._client import Client
from gradus._errors import FailedPrecondition, InvalidArgument
from gradus._session import Session

# torch's names for hyperparameters, which its schedulers look for in a parameter group.
_TORCH_NAMES = {"learning_rate": "lr", "epsilon": "eps"}


def _from_torch(settings: dict[str, Any]) -> dict[str, Any]:
    ours = {theirs: name for name, theirs in _TORCH_NAMES.items()}
    ours |= {"alpha": "decay", "rho": "decay"}
    renamed = {ours.get(name, name): value for name, value in settings.items()}
    if "betas" in renamed:
        renamed["beta1"], renamed["beta2"] = renamed.pop("betas")
    return {
        k: v.item() if isinstance(v, torch.Tensor) and v.ndim == 0 else v
        for k, v in renamed.items()
    }


def _to_torch(hyperparameters: dict[str, Any]) -> dict[str, Any]:
    renamed = {_TORCH_NAMES.get(name, name): value for name, value in hyperparameters.items()}
    if "beta1" in renamed:
        renamed["betas"] = renamed.pop("beta1"), renamed.pop("beta2")
    return renamed


class Optimizer(torch.optim.Optimizer):
    """Use it as any torch optimiser; momentum and nesterov take torch's form.

    `settings` are those of `Client.create`, or torch's lr, betas, eps, alpha and rho. With
    `session_id`, a rerun of the script puts the session's point into the parameters and carries on
    from `session.progress.steps`. Without it, the session goes when this object does.

    The server owns the point, so changing a parameter between steps is an error. Methods with a line
    search need `step(closure)`, and leave a trial point in the parameters until they stop.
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
        self._settings = _from_torch(settings)

        table = next(m for m in self._client.server_info().methods if m.name == method)
        values = {
            h.name: h.default_value for h in table.hyperparameters if h.HasField("default_value")
        }
        if "torch_form" in self._names:
            self._settings.setdefault("torch_form", True)
        given = {name: self._settings.pop(name) for name in self._names if name in self._settings}
        _spec.build(
            method, {k: None for k in self._settings if k not in ("dtype", "ephemeral")}, ()
        )
        super().__init__(params, _to_torch(values | given))
        if session_id is not None:
            self._write(self._point(self.session))

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise InvalidArgument("one optimiser takes one parameter group; make one for each")
        super().add_param_group(param_group)

    @property
    def session(self) -> Session:
        """The session. An unnamed one starts on first use, from the parameters as they are then."""
        if self._session is None:
            named = self._session_id is not None
            settings = ({} if named else {"ttl": _scratch.TTL}) | self._settings | self._wanted()
            start = self._flat(self._parameters())
            return self._attach(
                self._client.create(
                    start, self._method, session_id=self._session_id, resume=named, **settings
                )
            )
        return self._session

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """One evaluation, told to the server; the parameters become its next query."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        gradient = self._flat(self._gradients())
        session = self.session
        self._check_unmoved(session.ask())

        wanted = self._wanted()
        # A scheduler's rate rides with the step; any other change is an update.
        rate = None if "hyper_learning_rate" in wanted else wanted.pop("learning_rate", None)
        changed = {name: value for name, value in wanted.items() if value != self._in_force[name]}
        if changed:
            session.update(**changed)
            self._in_force |= changed
        value = loss.item() if isinstance(loss, torch.Tensor) else loss
        session.tell(gradient, value, learning_rate=rate)
        self._write(self._point(session))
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
            size = sum(parameter.numel() for parameter in self._parameters())
            if (loaded.method, loaded.size) != (self._method, size):
                raise InvalidArgument(
                    f"the state_dict is for {loaded.method} on {loaded.size} parameters, "
                    f"not {self._method} on {size}"
                )
            super().load_state_dict({k: v for k, v in state_dict.items() if k != "gradus"})
            self._discard()
            if self._session_id is not None:
                self.session.delete()
            ttl = self._settings.get("ttl", _scratch.TTL if self._session_id is None else None)
            self._write(self._point(self._attach(loaded.fork(self._session_id, ttl=ttl))))
        finally:
            _scratch.discard(loaded)

    def _attach(self, session: Session) -> Session:
        self._session = session
        table = getattr(session.describe().spec.method, self._method)
        self._in_force = {name: getattr(table, name) for name in self._names}
        if self._session_id is None:
            self._discard = weakref.finalize(self, _scratch.discard, session)
        return session

    def _wanted(self) -> dict[str, Any]:
        """The hyperparameters as the group has them now."""
        group = _from_torch({k: v for k, v in self.param_groups[0].items() if k != "params"})
        if group.get("weight_decay") and "weight_decay" not in self._names:
            raise InvalidArgument(f"{self._method} cannot honour weight_decay")
        return {name: group[name] for name in self._names if name in group}

    def _parameters(self) -> list[torch.Tensor]:
        return list(self.param_groups[0]["params"])

    def _gradients(self) -> Iterator[torch.Tensor]:
        for index, parameter in enumerate(self._parameters()):
            if parameter.grad is None:
                raise InvalidArgument(
                    f"parameter {index}, of shape {tuple(parameter.shape)}, has no .grad: call "
                    "backward() first, and leave frozen or unused parameters out of the optimiser"
                )
            yield parameter.grad.to_dense()

    def _flat(self, tensors: Iterable[torch.Tensor]) -> Array:
        if any(parameter.is_complex() for parameter in self._parameters()):
            raise InvalidArgument("complex parameters are not supported; use torch.view_as_real")
        wide = any(parameter.dtype == torch.float64 for parameter in self._parameters())
        dtype = torch.float64 if wide else torch.float32
        return torch.cat([t.detach().to("cpu", dtype).reshape(-1) for t in tensors]).numpy()

    @staticmethod
    def _point(session: Session) -> Array:
        return session.ask() if session.running else session.solution()

    def _pieces(self, point: Array) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        parameters = self._parameters()
        pieces = torch.tensor(point).split([parameter.numel() for parameter in parameters])
        for parameter, piece in zip(parameters, pieces, strict=True):
            yield parameter.detach(), piece.reshape(parameter.shape).to(parameter)

    def _write(self, point: Array) -> None:
        for parameter, piece in self._pieces(point):
            parameter.copy_(piece)

    def _check_unmoved(self, point: Array) -> None:
        for index, (parameter, piece) in enumerate(self._pieces(point)):
            if not torch.equal(parameter, piece):
                raise FailedPrecondition(
                    f"parameter {index} was changed outside the optimiser, so its gradient is not "
                    "of the server's point; load the matching state_dict, or use lower and upper"
                )
