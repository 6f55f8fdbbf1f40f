"""Adds to tests/data/format-1 a session in mid-run for each method that it lacks.

What is there already is never rewritten: later releases must go on opening it. Run it with
`build/venv/bin/python tests/support/stored_formats.py`.
"""

import json
import shutil
import subprocess
import tempfile

import numpy as np
from harness import ROOT, SERVER, Server
from objectives import answer_bowl

import gradus

FOLDER = ROOT / "tests/data/format-1"


def advance(session, steps):
    for _ in range(steps):
        answer_bowl(session)


def ending(session):
    """Where a stored session must be after six more steps."""
    advance(session, 6)
    return {"step": session.step, "query": [float(x).hex() for x in session.ask()]}


def main():
    known = FOLDER / "endings.json"
    endings = json.loads(known.read_text()) if known.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        server = Server(scratch)
        server.data.mkdir()
        if endings:
            shutil.copy(FOLDER / "gradus.db", server.data)
        with server, gradus.Client(server.address) as client:
            new = {}
            for i, method in enumerate(client.server_info().methods):
                if method.name not in endings:
                    start = np.linspace(-2, 0, 12, dtype=("f8", "f4")[i % 2])
                    box = (
                        {"upper": np.linspace(0.5, 3, 12)}
                        if method.takes_bounds and i % 3 == 2
                        else {}
                    )
                    new[method.name] = client.create(
                        start, method.name, session_id=method.name, **box
                    )
                    advance(new[method.name], 2)
            server.stop()  # A snapshot, and then a log with an update in it.
            server.start()
            for session in new.values():
                advance(session, 1)
                session.update(max_steps=100)
                advance(session, 1)
                (FOLDER / f"{session.id}.gradus").write_bytes(session.export())
            subprocess.run(
                [SERVER, "--data", server.data, "--backup", f"{scratch}/copy"], check=True
            )
            shutil.copy(f"{scratch}/copy/gradus.db", FOLDER)
            endings |= {name: ending(session) for name, session in new.items()}
    known.write_text(json.dumps(endings, indent=1) + "\n")


if __name__ == "__main__":
    main()
