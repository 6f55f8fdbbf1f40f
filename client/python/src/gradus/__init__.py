"""Client for Gradus, an optimiser as a service.

`minimize` is the quickest way in. `Client` and `Session` give ask and tell, and `gradus.torch` has
an optimiser for PyTorch.
"""

import importlib.metadata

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
from gradus._minimize import Result, minimize
from gradus._progress import Progress
from gradus._session import Session

__version__ = importlib.metadata.version("gradus-client")

__all__ = [
    "Aborted",
    "AlreadyExists",
    "Client",
    "DataLoss",
    "FailedPrecondition",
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
    "minimize",
]
