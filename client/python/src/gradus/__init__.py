"""Client for Gradus, an optimiser as a service.

`minimize` is the quickest way in. `Client` and `Session` give ask and tell, and `gradus.torch` has
an optimiser for PyTorch, as `gradus.ase` has for ASE.
"""

import importlib.metadata
from typing import TYPE_CHECKING, Any

from gradus._client import Client
from gradus._errors import (
    Aborted,
    AlreadyExists,
    DataLoss,
    FailedPrecondition,
    GradusError,
    InvalidArgument,
    NoQuorum,
    NotFound,
    OutOfRange,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
)
from gradus._gradient_check import GradientCheck, check_gradient
from gradus._progress import Progress
from gradus._session import Session

if TYPE_CHECKING:
    from gradus._minimize import Result, minimize

__version__ = importlib.metadata.version("gradus-client")

__all__ = [
    "Aborted",
    "AlreadyExists",
    "Client",
    "DataLoss",
    "FailedPrecondition",
    "GradientCheck",
    "GradusError",
    "InvalidArgument",
    "NoQuorum",
    "NotFound",
    "OutOfRange",
    "Progress",
    "ResourceExhausted",
    "Result",
    "Session",
    "Unauthenticated",
    "Unavailable",
    "check_gradient",
    "minimize",
]


def __getattr__(name: str) -> Any:
    # These two bring in SciPy, which takes longer to import than all the rest.
    if name in ("Result", "minimize"):
        return getattr(importlib.import_module("gradus._minimize"), name)
    raise AttributeError(f"module 'gradus' has no attribute {name!r}")
