"""Today's server takes over a store from the real server of release 0.1."""

import itertools
import random
import re
import subprocess
import time

import answers
import pytest
from api_0_1 import Api
from harness import clean_environment, wait_until
from proxy import failing_postgres
from releases import RELEASE_0_1, TODAY
from scenarios import HYPERGRADIENT_RULES, Player, Scenario
from stores import PostgresStore, SqliteStore

pytestmark = pytest.mark.upgrade

on_sqlite = pytest.mark.parametrize("database", ["sqlite"])

BEGUN = "upgrading the store from format 1 to format 2"
FINISHED = "upgraded the store"


def assert_whole(store, old, release=TODAY):
    with store.served_by(release) as api:
        answers.check_nothing_is_lost(api, old.scenarios, old.answers)


def test_migration_reports_its_progress_and_happens_once(store, old):
    count = len(old.scenarios)
    with store.server(TODAY) as server:
        log = server.log.read_text()
    assert re.search(f"{BEGUN}: {count} sessions.*{FINISHED}.*listening on", log, re.S), log
    done = [int(k) for k in re.findall(rf"upgraded (\d+) of {count} sessions", log)]
    assert done == sorted(done)
    assert max(done, default=0) <= count
    assert store.version() == 2
    assert store.leftovers() == set()
    with store.server(TODAY) as server:
        assert BEGUN not in server.log.read_text()


def test_sessions_open_whole_after_a_clean_stop(store, old):
    assert_whole(store, old, RELEASE_0_1)  # This loads each session, so each gets a snapshot.
    assert_whole(store, old)


def test_sessions_open_whole_after_sigkill_and_go_on(store, old):
    with store.served_by(TODAY) as api:
        answers.check_nothing_is_lost(api, old.scenarios, old.answers)
        answers.check_request_ids(api, old.scenarios, old.answers)
        answers.check_resuming(api, old.scenarios)
        answers.check_rules_go_on(api, old.scenarios, old.answers)
        answers.check_searches_go_on(api, old.scenarios)


@on_sqlite
def test_exports_import_whole_and_go_on(old, tmp_path):
    with SqliteStore(tmp_path).served_by(TODAY) as api:
        answers.import_all(api, old.scenarios, old.exports)
        answers.check_retries(api, old.scenarios, old.answers)
        answers.check_reads(api, old.scenarios, old.answers, imported=True)
        answers.check_rules_go_on(api, old.scenarios, old.answers)


def test_log_of_a_hypergradient_rule_on_its_bound_is_replayed(tmp_path):
    """A later release may mend such a rule. What 0.1 logged must still open as 0.1 left it."""
    store = SqliteStore(tmp_path)
    scenarios = [
        Scenario(
            method, method, upper=0.5, hyperparameters={"learning_rate": 0.1}, script=([], [9], [])
        )
        for method in HYPERGRADIENT_RULES
    ]
    with store.served_by(RELEASE_0_1) as api:
        for scenario in scenarios:
            Player(scenario).play(api, 0)
            Player(scenario).play(api, 1)
            assert 0.5 in Player(scenario).read(api, "SOLUTION")[1]
        expected = [answers.observe(api, scenario) for scenario in scenarios]
        api.server.kill()
    with store.served_by(TODAY) as api:
        assert [answers.observe(api, scenario) for scenario in scenarios] == expected


@on_sqlite
def test_files_of_the_user_in_a_folder_named_segments_are_left_alone(store, old):
    notes = store.data / "segments/march/notes.txt", store.data / "segments/notes.txt"
    notes[0].parent.mkdir(parents=True)
    for path in notes:
        path.write_text("mine")
    assert_whole(store, old)
    assert [path.read_text() for path in notes] == ["mine", "mine"]


@pytest.mark.parametrize("database", ["postgres"])
def test_grants_are_kept_and_a_view_is_refused_before_any_work(store, old):
    store.sql("CREATE ROLE backups; GRANT SELECT ON ALL TABLES IN SCHEMA gradus TO backups")
    store.sql("CREATE VIEW names AS SELECT name FROM heads")
    log = store.refusal(TODAY)
    assert "depend on" in log
    assert BEGUN not in log
    store.sql("DROP VIEW names")
    assert_whole(store, old)
    for table in store.tables():
        assert store.sql(f"SELECT has_table_privilege('backups', '{table}', 'SELECT')") == [["t"]]


def test_ttl_runs_on_through_the_migration(store, old):
    brief = Scenario("brief", "adam", spec={"ttl": {"seconds": 2}})
    with store.served_by(RELEASE_0_1) as api:
        Player(brief).play(api, 0)
        api.server.kill()
    with store.served_by(TODAY) as api:
        # A listing names no session, so it postpones nothing.
        wait_until(lambda: brief.id not in [session.id for session in api.list(brief.tenant)])
        answers.check_listing(api, old.scenarios, old.answers)


def test_migrated_sessions_count_towards_the_limit(store, old):
    server = store.server(TODAY)
    server.flags += ["--max-sessions", len(old.scenarios) + 1]
    with server, Api(server) as api:
        outcomes = [
            api.outcome("default", "CreateSession", Scenario(name, "adam").creation())
            for name in ("last", "one-too-many")
        ]
    assert outcomes == ["OK", "RESOURCE_EXHAUSTED"]


def migrate_and_kill(store, seconds=None):
    """Kills a server this long after it begins to migrate, or else once it listens.

    Returns its log, and the time from that beginning to the kill.
    """
    path = store.folder / "killed.log"
    with path.open("w") as log:
        process = subprocess.Popen(store.command(TODAY), stderr=log, env=clean_environment())

    def logged(pattern):
        assert process.poll() is None, path.read_text()
        return re.search(pattern, path.read_text())

    try:
        wait_until(lambda: logged(f"{BEGUN}|listening on"))
        began = time.monotonic()
        if seconds is None:
            wait_until(lambda: logged("listening on"))
        else:
            time.sleep(seconds)
        elapsed = time.monotonic() - began
        assert process.poll() is None, path.read_text()
    finally:
        process.kill()
        process.wait()
    return path.read_text(), elapsed


def test_migration_killed_at_random_moments_finishes_on_the_next_start(store, old, tmp_path):
    trials = 5
    draw = random.Random(0)
    _, duration = migrate_and_kill(store)
    assert_whole(store, old)
    interrupted = 0
    for trial in range(trials):
        copy = old.store.copy(tmp_path / str(trial))
        # Each trial's first kill falls in its own part of the migration. The second falls on a
        # migration that has to clear up after the first.
        for share in ((trial + draw.random()) / trials, draw.random()):
            log, _ = migrate_and_kill(copy, share * duration)
            interrupted += BEGUN in log and FINISHED not in log
        assert_whole(copy, old)
        assert (copy.version(), copy.leftovers()) == (2, set())
        copy.remove()
    assert interrupted >= 2, "too few of the kills fell during a migration"


@pytest.mark.parametrize("delivered", [False, True], ids=["statement lost", "answer lost"])
def test_migration_on_postgres_that_fails_at_each_statement_changes_nothing(
    cluster, tmp_path, delivered
):
    store = PostgresStore(tmp_path, cluster)
    scenarios = [Scenario("rule", "adam", size=50_000), Scenario("search", "lbfgs")]
    recorded, _ = answers.record(store.server(RELEASE_0_1), scenarios)
    before = store.contents()
    failures = 0
    with failing_postgres(store.url, delivered) as proxy:
        for proxy.statements_left in itertools.count():
            proxy.spared = 1  # A server waits until its first connection succeeds.
            log = store.refusal(TODAY, url=proxy.url)
            if store.version() == 2:
                break
            assert store.contents() == before, log
            failures += BEGUN in log
    assert failures >= 20, "too few of the failures fell during the migration"
    with store.served_by(TODAY) as api:
        answers.check_nothing_is_lost(api, scenarios, recorded)
    assert store.leftovers() == set()
    store.remove()


def test_0_1_can_serve_a_store_whose_migration_was_killed(store, old):
    log, _ = migrate_and_kill(store, seconds=0)
    assert BEGUN in log
    assert FINISHED not in log
    # A step that 0.1 takes now must not be hidden by what the killed migration left behind.
    newcomer = Scenario("newcomer", "adam")
    with store.served_by(RELEASE_0_1) as api:
        Player(newcomer).play(api, 0)
        expected = answers.observe(api, newcomer)
    with store.served_by(TODAY) as api:
        answers.check_nothing_is_lost(api, old.scenarios, old.answers, besides={newcomer.key})
        assert answers.observe(api, newcomer) == expected


def test_0_1_refuses_a_migrated_store_and_leaves_it_whole(store, old):
    store.server(TODAY).start().kill()
    assert "format version 2, from a newer release" in store.refusal(RELEASE_0_1)
    assert_whole(store, old)


def on_a_small_disk(store):
    """A command's prefix that moves the data folder, while it runs, to a disk with 1 MiB free."""
    size = sum(path.stat().st_size for path in store.data.iterdir()) + 2**20
    script = """
        data=$1 size=$2; shift 2
        mv "$data" "$data.before" && mkdir "$data" || exit 99
        mount -t tmpfs -o "size=$size" tmpfs "$data" && cp -a "$data.before/." "$data" || exit 99
        "$@"
        code=$?
        cp -a "$data" "$data.after" && umount "$data" && mv -T "$data.after" "$data" || exit 99
        rm -r "$data.before"
        exit $code
    """
    return [
        "unshare",
        "--mount",
        "--map-root-user",
        "sh",
        "-c",
        script,
        "sh",
        store.data,
        str(size),
    ]


def with_small_files(_):
    """The free space looks ample, so here a write fails in the middle of the migration."""
    return ["prlimit", f"--fsize={2**18}"]


@on_sqlite
@pytest.mark.parametrize("shortage", [on_a_small_disk, with_small_files])
def test_too_little_disk_is_refused_and_leaves_the_old_store_whole(store, old, shortage):
    log = store.refusal(TODAY, prefix=shortage(store))
    assert "disk" in log.splitlines()[-1].replace(str(store.folder), ""), log
    assert store.files() == {"gradus.db"}
    with store.served_by(RELEASE_0_1) as api:
        answers.check_nothing_is_lost(api, old.scenarios, old.answers)
        api.server.kill()
    assert_whole(store, old)


@on_sqlite
@pytest.mark.parametrize("in_use", [False, True], ids=["after SIGKILL", "while 0.1 serves"])
def test_backup_copies_a_folder_of_format_1_and_migrates_neither(store, old, tmp_path, in_use):
    backup = SqliteStore(tmp_path / "backup")
    command = [TODAY.server_program, "--data", store.data, "--backup", backup.data]
    server = store.server(RELEASE_0_1).start() if in_use else None
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=clean_environment())
    finally:
        if server:
            server.kill()
    assert done.returncode == 0, done.stderr
    assert (store.version(), store.files()) == (1, {"gradus.db"})
    assert backup.version() == 1
    assert_whole(backup, old)
    backup.remove()


@pytest.mark.parametrize("package", [RELEASE_0_1, TODAY], ids=lambda release: release.name)
def test_readme_script_that_was_killed_under_0_1_carries_on(tmp_path, package):
    readme = (RELEASE_0_1.source / "README.md").read_text()
    script = re.search(r"^```python\n(.*?)^```", readme, re.M | re.S)[1]
    # The script reports each step that it answers, and may die before it tells one.
    report = "    print(session.step, flush=True)\n    session.tell("
    die = "    if session.step == 20: os.kill(os.getpid(), 9)\n"

    def run(release, code, server):
        return subprocess.run(
            [release.python, "-c", code],
            capture_output=True,
            text=True,
            env=clean_environment(GRADUS_SERVER=server.address),
        )

    with RELEASE_0_1.server(tmp_path) as server:
        dying = "import os\n" + script.replace("    session.tell(", die + report)
        assert run(RELEASE_0_1, dying, server).stdout.split()[-1] == "19"
        server.kill()
    with TODAY.server(tmp_path) as server:
        done = run(package, script.replace("    session.tell(", report), server)
    lines = done.stdout.splitlines()
    assert (lines[:1], lines[-1:]) == (["20"], ["[1. 1.]"]), done.stderr
