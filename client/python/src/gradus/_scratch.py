"""Sessions that the user did not name, and so will never look for."""

import contextlib
import datetime

from gradus._errors import GradusError
from gradus._session import Session

# They are durable, to ride out a server restart. This removes those whose process was killed.
TTL = datetime.timedelta(days=7)


def discard(session: Session) -> None:
    """Deletes the session if the server is there, and otherwise leaves it to its ttl."""
    with contextlib.suppress(GradusError):
        session.delete(timeout=5)
