"""A session that cannot be migrated is reported, and does not stop the others."""

import contextlib
import sqlite3
import subprocess

import answers
import pytest
from releases import TODAY
from scenarios import Player
from tampering import StoredSession

pytestmark = pytest.mark.upgrade

DAMAGE = {
    "default/plain-0": StoredSession.flip_a_bit_of_the_head,
    "default/plain-1": StoredSession.flip_a_bit_of_the_snapshot,
    "default/plain-2": StoredSession.flip_a_bit_of_the_log,
    "default/plain-3": StoredSession.lose_the_snapshot,
    "default/plain-4": StoredSession.lose_the_last_entry,
    "default/large-search": StoredSession.lose_a_piece_of_the_snapshot,
    "default/large-rule": StoredSession.cut_a_piece_of_the_log,
}


def assert_only_these_are_refused(store, old, causes, status):
    """`causes` has, by each bad session's key, a word that its listing must show."""
    bad = [scenario for scenario in old.scenarios if scenario.key in causes]
    good = [scenario for scenario in old.scenarios if scenario.key not in causes]
    assert len(bad) == len(causes) > 0

    def assert_refused(api, scenario):
        (listed,) = (session for session in api.list(scenario.tenant) if session.id == scenario.id)
        assert listed.progress.state == 0, scenario.key  # SESSION_STATE_UNSPECIFIED
        assert listed.progress.stop_reason, scenario.key
        assert causes[scenario.key] in listed.progress.stop_reason
        name = {"session_id": scenario.id}
        outcomes = [
            api.outcome(scenario.tenant, "CreateSession", scenario.creation(resume=True)),
            api.outcome(scenario.tenant, "Step", step=6, gradient={"values": [1] * 6}, **name),
            api.outcome(scenario.tenant, "ReadPoint", **name),
            api.outcome(scenario.tenant, "ExportSession", **name),
        ]
        assert outcomes == [status] * len(outcomes), scenario.key

    with store.served_by(TODAY) as api:
        answers.check_nothing_is_lost(api, good, old.answers, besides=causes)
        for scenario in bad:
            assert_refused(api, scenario)
        api.crash_and_restart()
        for scenario in bad:
            assert_refused(api, scenario)
            Player(scenario).call(api, "DeleteSession")
        answers.check_listing(api, good, old.answers)
        # The id is free again.
        assert api.outcome(bad[0].tenant, "CreateSession", bad[0].creation()) == "OK"


def test_tampered_rows_cost_only_their_own_sessions(store, old):
    for key, damage in DAMAGE.items():
        damage(StoredSession(store, key))
    checksums = sorted(store.sql("SELECT checksum FROM records"))
    assert_only_these_are_refused(store, old, dict.fromkeys(DAMAGE, ""), "DATA_LOSS")
    assert store.version() == 2
    assert store.keeps_old_data()
    assert sorted(store.kept_sql("records", "checksum")) == checksums


def test_unknown_method_or_hyperparameter_is_an_error_for_that_session(store, old):
    StoredSession(store, "default/plain-0").rename("yogi", "yeti")
    StoredSession(store, "default/plain-1").rename("beta2", "gamma")
    causes = {"default/plain-0": "yeti", "default/plain-1": "gamma"}
    token = store.folder / "token"
    token.write_text("token-of-default")
    with store.server(TODAY) as server:
        assert "plain-0" in server.cli("--token-file", token, "list").stdout
    assert_only_these_are_refused(store, old, causes, "FAILED_PRECONDITION")
    assert store.keeps_old_data()


@pytest.mark.parametrize("database", ["postgres"])
def test_zeroed_page_in_postgres_costs_only_its_session(store, old, cluster):
    ((toast,),) = store.sql("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'pieces'")
    ((file,),) = store.sql(f"SELECT pg_relation_filepath('{toast}')")
    # The last page may hold rubbish, so the page is one of a piece that a record names.
    store.sql("DELETE FROM pieces WHERE token NOT IN (SELECT token FROM records)")
    pages = store.sql(f"SELECT (ctid::text::point)[0] FROM {toast} WHERE chunk_seq = 100")
    cluster.run("pg_ctl", "stop", "-D", "data", "-m", "fast")
    with (cluster.folder / "data" / file).open("r+b") as table:
        table.seek(8192 * int(pages[0][0]))
        table.write(bytes(8192))
    cluster.start()

    def is_readable(uid):
        tokens = f"SELECT token FROM records WHERE uid = {store.literal(uid.encode())}"
        with contextlib.suppress(subprocess.CalledProcessError):
            return store.sql(f"SELECT count(md5(data)) FROM pieces WHERE token IN ({tokens})")
        return False

    uids = {key: answer["seen"]["session"]["uid"] for key, answer in old.answers.items()}
    (hit,) = (key for key, uid in uids.items() if not is_readable(uid))
    assert_only_these_are_refused(store, old, {hit: "chunk"}, "DATA_LOSS")
    assert store.keeps_old_data()


def rows_by_session(path, uids):
    """Each session's rows as SQLite itself reads them, or None where it cannot."""
    statements = [
        "SELECT * FROM heads WHERE uid = ?",
        "SELECT * FROM records WHERE uid = ?",
        "SELECT * FROM pieces WHERE token IN (SELECT token FROM records WHERE uid = ?)",
    ]
    rows = dict.fromkeys(uids)
    with contextlib.closing(sqlite3.connect(path)) as database:
        for key, uid in uids.items():
            with contextlib.suppress(sqlite3.DatabaseError):
                rows[key] = [database.execute(each, [uid]).fetchall() for each in statements]
    return rows


@pytest.mark.parametrize("database", ["sqlite"])
@pytest.mark.parametrize(
    ("table", "kind"), [("pieces", "overflow"), ("records", "leaf"), ("heads", "leaf")]
)
def test_zeroed_page_costs_only_the_sessions_that_were_on_it(store, old, table, kind):
    path = store.data / "gradus.db"
    # Pieces that no record names are rubbish, so a page of theirs would damage no session.
    store.sql("DELETE FROM pieces WHERE token NOT IN (SELECT token FROM records)")
    pages = store.sql(
        f"SELECT pgoffset, pgsize FROM dbstat WHERE name = '{table}' AND pagetype = '{kind}'"
    )
    offset, size = map(int, pages[len(pages) // 2])
    uids = {key: answer["seen"]["session"]["uid"].encode() for key, answer in old.answers.items()}
    before = rows_by_session(path, uids)
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(size))
    after = rows_by_session(path, uids)
    hit = [key for key in uids if after[key] != before[key]]
    assert len(hit) < len(uids) / 2

    assert_only_these_are_refused(store, old, dict.fromkeys(hit, ""), "DATA_LOSS")
    assert store.version() == 2
    assert store.keeps_old_data()
