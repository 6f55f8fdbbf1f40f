"""Minimises Rosenbrock's function with L-BFGS, on the server at GRADUS_SERVER."""

import gradus

# The library streams the steps. When the stream breaks, it opens another and sends the same step
# again, for up to this many seconds; the server applies each step once.
with gradus.Client(retry_timeout=60) as client:
    session = client.create([-1.2, 1], "lbfgs")
    while session.running:
        x, y = session.ask()
        across, along = y - x * x, 1 - x
        gradient = [-400 * x * across - 2 * along, 200 * across]
        session.tell(gradient, 100 * across * across + along * along)
    print(*session.solution())
    session.delete()
