"""torch's parameter groups as Gradus's settings, and their tensors as one vector."""

from collections.abc import Iterator
from typing import Any

import torch

from gradus import _spec
from gradus._chunks import Array
from gradus._errors import FailedPrecondition, InvalidArgument
from gradus.v1 import method_pb2, server_info_pb2

Groups = list[dict[str, Any]]

# torch's names for hyperparameters, which its schedulers look for in a parameter group.
_TORCH_NAMES = {"learning_rate": "lr", "epsilon": "eps"}


# The keys of a parameter group that mean something to torch or to one of our methods.
_SETTINGS = {
    *(
        "maximize",
        "nesterov",
        "dampening",
        "amsgrad",
        "lr_decay",
        "initial_accumulator_value",
        "decoupled_weight_decay",
    ),
    *_spec.SETTINGS,
    *(
        name
        for method in method_pb2.Method.DESCRIPTOR.fields
        for name in _spec.hyperparameter_names(method.name)
    ),
}


def from_torch(settings: dict[str, Any]) -> dict[str, Any]:
    ours = {theirs: name for name, theirs in _TORCH_NAMES.items()}
    ours |= {"alpha": "decay", "rho": "decay"}
    renamed = {ours.get(name, name): value for name, value in settings.items()}
    if "betas" in renamed:
        renamed["beta1"], renamed["beta2"] = renamed.pop("betas")
    return {
        k: v.item() if isinstance(v, torch.Tensor) and v.ndim == 0 else v
        for k, v in renamed.items()
    }


def to_torch(hyperparameters: dict[str, Any]) -> dict[str, Any]:
    renamed = {_TORCH_NAMES.get(name, name): value for name, value in hyperparameters.items()}
    if "beta1" in renamed:
        renamed["betas"] = renamed.pop("beta1"), renamed.pop("beta2")
    return renamed


def checked_group(
    group: dict[str, Any], defaults: dict[str, Any], names: list[str]
) -> dict[str, Any]:
    """`group` under torch's names. Keys of the user's own stay; a setting that would be ignored is refused."""
    given = from_torch({key: value for key, value in group.items() if key != "params"})
    for name in given.keys() & _SETTINGS - set(names):
        if name in ("lower", "upper") or given[name]:
            raise InvalidArgument(f"{name} cannot be honoured in a parameter group of this method")
    return {"params": group["params"]} | to_torch(from_torch(defaults) | given)


def settings_of(
    groups: Groups, method: server_info_pb2.MethodInfo
) -> tuple[dict[str, Any], list[float] | None]:
    """The session's settings as the groups have them now, and the rates to send with each step.

    Groups may differ in lr, weight_decay and frozen.
    """
    names = [row.name for row in method.hyperparameters]
    each = [from_torch({k: v for k, v in group.items() if k != "params"}) for group in groups]
    shared = {name: each[0][name] for name in names if name in each[0]}
    if not method.element_wise:  # Only element-wise rules take groups.
        if len(groups) > 1 or any(each[0].get(name) for name in ("weight_decay", "frozen")):
            raise InvalidArgument(
                "a line-search method takes one parameter group, with no weight_decay"
            )
        return shared, None
    for name in shared.keys() - {"learning_rate", "weight_decay"}:
        if any(group[name] != shared[name] for group in each):
            raise InvalidArgument(f"the groups differ in {name}; only lr and weight_decay may")

    rates = [float(group["learning_rate"]) for group in each]
    # A rule that adapts its rate has only one, and each group gets a share of it.
    adapts = method.adapts_rate
    shared["groups"] = [
        {
            "size": sum(parameter.numel() for parameter in group["params"]),
            "weight_decay": values["weight_decay"],
            "frozen": bool(values.get("frozen")),
            "learning_rate_scale": rate / max(rates) if adapts and max(rates) > 0 else 1,
        }
        for group, values, rate in zip(groups, each, rates, strict=True)
    ]
    return shared | {"learning_rate": max(rates)}, None if adapts else rates


def parameters(groups: Groups) -> list[torch.Tensor]:
    return [parameter for group in groups for parameter in group["params"]]


def _flat(groups: Groups, tensors: list[torch.Tensor]) -> Array:
    if any(parameter.is_complex() for parameter in parameters(groups)):
        raise InvalidArgument("complex parameters are not supported; use torch.view_as_real")
    wide = any(parameter.dtype == torch.float64 for parameter in parameters(groups))
    dtype = torch.float64 if wide else torch.float32
    return torch.cat([tensor.detach().to("cpu", dtype).reshape(-1) for tensor in tensors]).numpy()


def point(groups: Groups) -> Array:
    return _flat(groups, parameters(groups))


def gradient(groups: Groups) -> Array:
    tensors: list[torch.Tensor] = []
    for group in groups:
        for parameter in group["params"]:
            if parameter.grad is None and not group.get("frozen"):
                raise InvalidArgument(
                    f"parameter {len(tensors)}, of shape {tuple(parameter.shape)}, has no .grad: call "
                    'backward() first, and put unused parameters in a group with "frozen": True'
                )
            tensors.append(
                torch.zeros_like(parameter) if group.get("frozen") else parameter.grad.to_dense()
            )
    return _flat(groups, tensors)


def _pieces(groups: Groups, vector: Array) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Each parameter, with its part of `vector` in its own shape and type."""
    whole, begin = torch.tensor(vector).reshape(-1), 0
    for parameter in parameters(groups):
        piece = whole[begin : begin + parameter.numel()]
        begin += parameter.numel()
        yield parameter.detach(), piece.reshape(parameter.shape).to(parameter)


def write(groups: Groups, vector: Array) -> None:
    for parameter, piece in _pieces(groups, vector):
        parameter.copy_(piece)


def check_unmoved(groups: Groups, vector: Array) -> None:
    for index, (parameter, piece) in enumerate(_pieces(groups, vector)):
        if not torch.equal(parameter, piece):
            raise FailedPrecondition(
                f"parameter {index} was changed outside the optimiser, so its gradient is not "
                "of the server's point; load the matching state_dict, or use lower and upper"
            )
