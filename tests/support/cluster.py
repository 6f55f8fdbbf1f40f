"""PostgreSQL, and HAProxy with the shipped configuration, on loopback."""

import contextlib
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, ROOT, Endpoint, clean_environment, free_port, wait_until


def postgres_program(name):
    """Returns conda's program if the build is conda's, or else Debian's newest, or else the name."""
    record = BUILD / "made-from"
    if record.exists() and record.read_text().startswith("conda"):
        return ROOT / "build/conda/bin" / name
    return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=name)


def postgres_owner():
    """PostgreSQL refuses to run as root. Only a system's own package adds the user postgres."""
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


# Popen's `user` would fork this process, which gRPC's threads do not survive.
OWNER = postgres_owner() if os.geteuid() == 0 else None
AS_OWNER = (
    ["setpriv", f"--reuid={OWNER.pw_uid}", f"--regid={OWNER.pw_gid}", "--init-groups"]
    if OWNER
    else []
)


def check_owner_can_run(program):
    if subprocess.run([*AS_OWNER, "test", "-x", program]).returncode != 0:
        raise PermissionError(
            f"PostgreSQL refuses to run as root, and the user {OWNER.pw_name} cannot run {program}."
            " Run the tests as an ordinary user, or move the clone to a folder that all can read."
        )


class Postgres:
    """Set up to be careless with commits, which the server must override."""

    def __init__(self, settings="-c synchronous_commit=off -c wal_writer_delay=10s", primary=None):
        """With `primary`, it is a standby of that one."""
        if OWNER and isinstance(initdb := postgres_program("initdb"), Path):
            check_owner_can_run(initdb)
        self.folder = Path(tempfile.mkdtemp())
        self.port = free_port()
        self.url = f"postgresql://gradus@127.0.0.1:{self.port}/postgres"
        self.options = f"-p {self.port} -k {self.folder} -c listen_addresses=127.0.0.1 {settings}"
        if OWNER:
            shutil.chown(self.folder, OWNER.pw_uid)
        if primary:
            self.run("pg_basebackup", "-D", "data", "-R", "-N", "-c", "fast", "-d", primary.url)
        else:
            self.run("initdb", "-D", "data", "-U", "gradus", "-A", "trust", "--no-sync")

    def run(self, program, *arguments):
        return subprocess.run(
            [*AS_OWNER, postgres_program(program), *arguments],
            cwd=self.folder,
            check=True,
            capture_output=True,
            text=True,
        ).stdout

    def sql(self, statement):
        return self.run("psql", "-At", "-c", statement, self.url).strip()

    def set(self, name, value):
        self.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        self.sql("SELECT pg_reload_conf()")

    def start(self):
        self.run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", self.options)

    def crash(self):
        """What has not been written out of its memory is lost."""
        self.run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if (self.folder / "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.folder)


@contextlib.contextmanager
def pgbouncer(database):
    """Gives the URL of a pool in transaction mode, which hands out its connections in turn."""
    if "pgbouncer" in os.environ.get("GRADUS_WITHOUT", ""):
        pytest.skip("PgBouncer is not installed")
    port = free_port()
    (database.folder / "users").write_text('"gradus" ""\n')
    (database.folder / "pgbouncer.ini").write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={database.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = trust\nauth_file = users\npool_mode = transaction\nserver_round_robin = 1\n"
        "server_reset_query_always = 1\nserver_login_retry = 1\n"
    )
    program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
    with subprocess.Popen([*AS_OWNER, program, "-q", "pgbouncer.ini"], cwd=database.folder) as pool:
        try:
            yield f"postgresql://gradus@127.0.0.1:{port}/postgres"
        finally:
            pool.kill()


class Proxy(Endpoint):
    def __init__(self, folder, servers, balance=None):
        """`balance` stands in for the shipped way of choosing a replica."""
        # ./dev sets this only where the system has no HAProxy and it cannot install one.
        if "haproxy" in os.environ.get("GRADUS_WITHOUT", ""):
            pytest.skip("HAProxy is not installed, and conda-forge has none")
        super().__init__(f"127.0.0.1:{free_port()}")
        self._log = folder / "haproxy.log"
        self._config = ROOT / "docker/haproxy.cfg"
        if balance:
            shipped = self._config.read_text()
            self._config = folder / "haproxy.cfg"
            self._config.write_text(shipped.replace("hdr(gradus-session)", balance))
        self._variables = {"LISTEN": self.address}
        for i, server in enumerate((servers * 3)[:3], 1):
            self._variables |= {
                f"REPLICA_{i}": server.address,
                f"METRICS_PORT_{i}": server.metrics_address.split(":")[1],
            }

    def __enter__(self):
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [shutil.which("haproxy") or "/usr/sbin/haproxy", "-f", self._config],
                env=clean_environment(**self._variables),
                stdout=log,
                stderr=log,
            )

        def answers():
            assert self._process.poll() is None, self._log.read_text()
            return self.is_healthy()

        wait_until(answers)
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()
