"""The arguments of SciPy's gradient methods, as the settings of a session."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from scipy.optimize import OptimizeWarning

from gradus import _spec
from gradus._chunks import Array
from gradus._errors import InvalidArgument

_RENAMED = {
    "tol": "gradient_tolerance",
    "gtol": "gradient_tolerance",
    "ftol": "value_tolerance",
    "maxfun": "max_steps",
    "maxcor": "memory",
}
_STEPS = {
    "absolute_step": "absolute_step",
    "relative_step": "relative_step",
    "eps": "absolute_step",
    "finite_diff_rel_step": "relative_step",
}
# These tune the line searches and the printing of SciPy's own methods, and mean nothing here.
_IGNORED = ("iprint", "maxls", "c1", "c2", "norm", "xrtol", "hess_inv0")
# These are arguments of `Client.create` that are not in a spec.
_CREATE_ARGUMENTS = ("dtype", "wire_dtype", "ephemeral", "worker")
# It is the caller of `gradus.minimize`.
_STACK_LEVEL = 3
_MOST_PAIRS = 1000


def box_of(bounds: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    """`lower` and `upper` from SciPy's Bounds, one (low, high) for all, or one for each parameter."""
    if bounds is None:
        return {}
    if hasattr(bounds, "lb"):
        if np.size(bounds.lb) not in (1, np.prod(shape, dtype=int)):
            raise InvalidArgument("The number of bounds is not compatible with the length of `x0`.")
        return {"lower": bounds.lb, "upper": bounds.ub}
    pairs = np.array(bounds if hasattr(bounds, "__len__") else list(bounds), dtype=object)
    if pairs.size == 0:
        return {}
    if pairs.ndim == 3 and pairs.shape[1:] == (2, 1):  # Each bound is an array of one number.
        pairs = pairs[..., 0]
    if pairs.shape[-1:] != (2,) or pairs.size not in (2, 2 * np.prod(shape, dtype=int)):
        raise InvalidArgument("bounds must be a (low, high) pair, or a pair for each parameter")
    pairs = pairs.reshape((1, 2) if pairs.size == 2 else (*shape, 2))
    filled = pairs.astype(float)  # None becomes NaN, and both mean that there is no bound.
    filled = np.where(np.isnan(filled), [-np.inf, np.inf], filled)
    return {"lower": filled[..., 0], "upper": filled[..., 1]}


@dataclasses.dataclass
class Options:
    """Sorts the keywords of `minimize` into those for the session and those for itself."""

    settings: dict[str, Any]  # These are for `Client.create`.
    maxfun: float  # It limits the calls of `fun`, of which a gradient by differences takes many.
    return_all: bool
    has_general_tolerance: bool  # It came as `tol`, which in SciPy covers the value too.
    difference_steps: dict[str, Any]  # These apply only if `fun` gives no gradient.
    pool: Any  # SciPy's `workers`: a number of processes or a `map`, for differences.

    def per_parameter(self, name: str, default: float, shape: tuple[int, ...]) -> Array:
        value = self.settings.get(name)
        return _spec.per_parameter(default if value is None else value, name, shape)


def _check_ignored(options: dict[str, Any]) -> None:
    """Refuses what SciPy would, so that a program behaves alike with either."""
    if options.get("maxls", 1) <= 0:
        raise InvalidArgument("maxls must be positive.")
    if not 0 < options.get("c1", 1e-4) < options.get("c2", 0.9) < 1:
        raise InvalidArgument("'c1' and 'c2' must be in order between 0 and 1")
    matrix = options.get("hess_inv0")
    if matrix is not None and np.linalg.eigvalsh(matrix).min() <= 0:
        raise InvalidArgument("'hess_inv0' matrix isn't positive definite.")


def _take_difference_steps(options: dict[str, Any]) -> dict[str, Any]:
    """As in SciPy, the sign of a step means nothing, and an absolute one outranks a relative one."""
    steps = [(own, options.pop(name, None)) for name, own in _STEPS.items()]
    return next(({own: np.abs(step)} for own, step in steps if step is not None), {})


def read(method: str, given: dict[str, Any], *, through_scipy: bool) -> Options:
    options = {name: value for name, value in given.items() if name not in _IGNORED}
    if options.pop("constraints", None):
        raise InvalidArgument("no method here can honour constraints, other than bounds")
    if options.pop("hess", None) is not None:
        message = f"{method} does not use Hessian information (hess)."
        warnings.warn(message, RuntimeWarning, _STACK_LEVEL)
    _check_ignored(given)
    if any(options.get(name) is not None for name in ("gtol", "gradient_tolerance")):
        options.pop("tol", None)  # As in SciPy, the particular outranks the general.

    # Otherwise `workers` is the number of clients that share the session.
    has_pool = "worker" not in options
    own = Options(
        settings={},
        maxfun=np.inf if options.get("maxfun") is None else options["maxfun"],
        has_general_tolerance=through_scipy and options.get("tol") is not None,
        return_all=options.pop("return_all", False),
        difference_steps=_take_difference_steps(options),
        pool=options.pop("workers", None) if has_pool else None,
    )
    if "maxfun" in options:
        options["maxfun"] = max(1, int(own.maxfun)) if own.maxfun < 2**63 else None
    if options.get("maxcor") is not None:
        options["maxcor"] = min(options["maxcor"], _MOST_PAIRS)
    own.settings = {_RENAMED.get(name, name): value for name, value in options.items()}

    # SciPy only warns of an option that it does not know. Called directly, `create` refuses it.
    unknown = own.settings.keys() - {*_spec.keywords(method), *_CREATE_ARGUMENTS}
    if unknown and through_scipy:
        message = f"Unknown solver options: {', '.join(sorted(unknown))}"
        warnings.warn(message, OptimizeWarning, _STACK_LEVEL)
        own.settings = {name: own.settings[name] for name in own.settings.keys() - unknown}
    return own
