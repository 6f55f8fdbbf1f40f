"""Release 0.1 writes one store on each database and is killed. Each test takes a copy."""

import dataclasses
import functools

import answers
import pytest
from cluster import Postgres
from random_scenarios import LARGE_SCENARIOS, random_scenarios
from releases import RELEASE_0_1
from scenarios import Scenario
from stores import PostgresStore, SqliteStore, Store

SEEDS = {"sqlite": 1, "postgres": 2}

# These have plain settings and only steps in their logs, so that tests can tamper with them.
PLAIN_SCENARIOS = [Scenario(f"plain-{number}", "yogi") for number in range(5)]


@dataclasses.dataclass(frozen=True)
class Written:
    store: Store
    scenarios: list
    answers: dict
    exports: dict


@pytest.fixture(scope="package")
def cluster():
    with Postgres() as running:
        yield running


@pytest.fixture(scope="package")
def write(cluster, tmp_path_factory):
    assert RELEASE_0_1.server_program.exists(), "release 0.1 is missing; ./dev upgrade builds it"

    @functools.cache
    def write_once(database):
        folder = tmp_path_factory.mktemp(database)
        store = SqliteStore(folder) if database == "sqlite" else PostgresStore(folder, cluster)
        scenarios = [*random_scenarios(SEEDS[database]), *LARGE_SCENARIOS, *PLAIN_SCENARIOS]
        recorded, exports = answers.record(store.server(RELEASE_0_1), scenarios)
        copy = store.copy(folder / "continued")
        with copy.served_by(RELEASE_0_1) as api:
            answers.record_endings(api, scenarios, recorded)
        copy.remove()
        return Written(store, scenarios, recorded, exports)

    return write_once


@pytest.fixture(params=list(SEEDS))
def database(request):
    """A test that is for one of them parametrizes this name itself."""
    return request.param


@pytest.fixture
def old(write, database):
    """What 0.1 wrote and answered. No test may serve or change its store."""
    return write(database)


@pytest.fixture
def store(old, tmp_path):
    """A store of format 1, as SIGKILL left it."""
    copy = old.store.copy(tmp_path / "store")
    yield copy
    copy.remove()
