"""What an earlier release stored must open, and go on to the bits that it reached there."""

import json
import shutil

from harness import Server
from stored_formats import FOLDER, ending

import gradus

ENDINGS = json.loads((FOLDER / "endings.json").read_text())


def test_every_method_has_a_stored_session(client):
    assert {method.name for method in client.server_info().methods} == set(ENDINGS)


def test_exports_carry_on(client):
    for name, expected in ENDINGS.items():
        assert (
            ending(client.import_session((FOLDER / f"{name}.gradus").read_bytes())) == expected
        ), name


def test_store_carries_on(tmp_path):
    server = Server(tmp_path)
    server.data.mkdir()
    shutil.copy(FOLDER / "gradus.db", server.data)
    with server, gradus.Client(server.address) as client:
        assert [session.id for session in client.list()] == sorted(ENDINGS)
        for name, expected in ENDINGS.items():
            session = client.open(name)
            assert len(list(session.history())) == 4
            assert ending(session) == expected, name
