"""Client for Gradus, an optimiser as a service.

`minimize` and `least_squares` are the quickest ways in. `Client` and `Session` give ask and tell, and `gradus.torch` has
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
from gradus._jobs import Job
from gradus._progress import Progress
from gradus._record import Evaluation
from gradus._session import Session, Uncertainty

if TYPE_CHECKING:
    from gradus._least_squares import Fit, least_squares
    from gradus._minimize import Result, minimize

__version__ = importlib.metadata.version("gradus-client")

__all__ = [
    "Aborted",
    "AlreadyExists",
    "Client",
    "DataLoss",
    "Evaluation",
    "FailedPrecondition",
    "Fit",
    "GradientCheck",
    "GradusError",
    "InvalidArgument",
    "Job",
    "NoQuorum",
    "NotFound",
    "OutOfRange",
    "Progress",
    "ResourceExhausted",
    "Result",
    "Session",
    "Unauthenticated",
    "Unavailable",
    "Uncertainty",
    "check_gradient",
    "least_squares",
    "minimize",
]


def __getattr__(name: str) -> Any:
    # These bring in SciPy, which takes longer to import than all the rest.
    if name in ("Result", "minimize"):
        return getattr(importlib.import_module("gradus._minimize"), name)
    if name in ("Fit", "least_squares"):
        return getattr(importlib.import_module("gradus._least_squares"), name)
    raise AttributeError(f"module 'gradus' has no attribute {name!r}")
