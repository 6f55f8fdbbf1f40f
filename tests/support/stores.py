"""A store on SQLite or on PostgreSQL, which a test can copy, serve and look into."""

import contextlib
import itertools
import shutil
import sqlite3
import subprocess

from api_0_1 import Api, tenant_flags
from harness import clean_environment

FORMAT_1_TABLES = {"heads", "records", "pieces", "loose", "totals"}


class Store:
    """`folder` has the servers' logs and tokens, and for SQLite the data folder."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder = folder

    @contextlib.contextmanager
    def served_by(self, release):
        with self.server(release) as server, Api(server) as api:
            yield api

    def command(self, release):
        """The command line of a server, for tests that do not expect it to listen."""
        flags = self.server(release).flags
        return [str(word) for word in (release.server_program, "--listen", "127.0.0.1:0", *flags)]

    def refusal(self, release, prefix=(), url=None):
        """Runs a server that must exit with code 1 before it listens, and returns its log."""
        done = subprocess.run(
            [
                *prefix,
                "timeout",
                "30",
                *self.command(release),
                *(["--postgres", url] if url else []),
            ],
            capture_output=True,
            text=True,
            env=clean_environment(),
        )
        assert "listening on" not in done.stderr, done.stderr
        assert done.returncode == 1, done.stderr
        return done.stderr


class SqliteStore(Store):
    def __init__(self, folder):
        super().__init__(folder)
        self.data = folder / "data"

    def server(self, release):
        return release.server(self.folder, *tenant_flags(self.folder))

    def copy(self, folder):
        copy = SqliteStore(folder)
        shutil.copytree(self.data, copy.data)
        return copy

    def remove(self):
        shutil.rmtree(self.data)

    def files(self):
        """The names in the data folder, less those that come and go as a server runs."""
        names = {path.name for path in self.data.iterdir()}
        return names - {
            "gradus.lock",
            "gradus.backup.lock",
            "gradus.start.lock",
            "gradus.db-wal",
            "gradus.db-shm",
        }

    def sql(self, statement, file="gradus.db"):
        """The rows, as text."""
        with contextlib.closing(
            sqlite3.connect(self.data / file, isolation_level=None)
        ) as database:
            return [[str(cell) for cell in row] for row in database.execute(statement)]

    @staticmethod
    def literal(data):
        return f"x'{data.hex()}'"

    @staticmethod
    def hex(column):
        return f"hex({column})"

    def version(self):
        return int(self.sql("PRAGMA user_version")[0][0])

    def keeps_old_data(self):
        return "gradus.format1.db" in self.files()

    def kept_sql(self, table, columns):
        return self.sql(f"SELECT {columns} FROM {table}", "gradus.format1.db")

    def leftovers(self):
        return self.files() - {"gradus.db", "gradus.witness", "segments"}


class PostgresStore(Store):
    """A database of its own in a cluster."""

    _numbers = itertools.count()

    def __init__(self, folder, cluster, template="template1"):
        super().__init__(folder)
        self.cluster = cluster
        self.name = f"store_{next(self._numbers)}"
        self.url = cluster.url.removesuffix("postgres") + self.name
        cluster.sql(f"CREATE DATABASE {self.name} TEMPLATE {template}")

    def server(self, release, name="server"):
        folder = self.folder / name
        return release.server(folder, *tenant_flags(folder), postgres=self.url)

    def copy(self, folder):
        return PostgresStore(folder, self.cluster, template=self.name)

    def remove(self):
        self.cluster.sql(f"DROP DATABASE {self.name} WITH (FORCE)")

    def sql(self, statement):
        """The rows, as text."""
        text = self.cluster.run(
            "psql", "-Atq", "-c", f"SET search_path = gradus; {statement}", self.url
        )
        return [line.split("|") for line in text.splitlines()]

    @staticmethod
    def literal(data):
        return f"decode('{data.hex()}', 'hex')"

    @staticmethod
    def hex(column):
        return f"encode({column}, 'hex')"

    def tables(self):
        rows = self.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'gradus'")
        return {name for (name,) in rows}

    def contents(self):
        """A digest of each table's rows."""
        digests = (
            f"SELECT '{name}', md5(string_agg(t::text, '' ORDER BY t::text)) FROM {name} t"
            for name in self.tables()
        )
        return dict(self.sql(" UNION ".join(digests)))

    def version(self):
        ((version,),) = self.sql("SELECT version FROM format")
        return int(version)

    def keeps_old_data(self):
        return {"format1_heads", "format1_records", "format1_pieces"} <= self.tables()

    def kept_sql(self, table, columns):
        return self.sql(f"SELECT {columns} FROM format1_{table}")

    def leftovers(self):
        return {name for name in self.tables() if name.removeprefix("format1_") in FORMAT_1_TABLES}
