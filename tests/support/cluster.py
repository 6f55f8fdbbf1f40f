"""PostgreSQL, and HAProxy with the shipped configuration, on loopback."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import CLI, ROOT, Endpoint, clean_environment, free_port, wait_until

# It refuses to run as root. Popen's `user` would fork this process, which gRPC's threads do not survive.
AS_OWNER = (
    ["setpriv", "--reuid", "postgres", "--regid", "postgres", "--init-groups"]
    if os.geteuid() == 0
    else []
)


class Postgres:
    """Set up to be careless with commits, which the server must override."""

    def __init__(self, settings="-c synchronous_commit=off -c wal_writer_delay=10s"):
        self.folder = Path(tempfile.mkdtemp())
        self.port = free_port()
        self.url = f"postgresql://gradus@127.0.0.1:{self.port}/postgres"
        self.options = f"-p {self.port} -k {self.folder} -c listen_addresses=127.0.0.1 {settings}"
        if AS_OWNER:
            shutil.chown(self.folder, "postgres")
        self.run("initdb", "-D", "data", "-U", "gradus", "-A", "trust", "--no-sync")

    def run(self, program, *arguments):
        path = max(Path("/usr/lib/postgresql").glob(f"*/bin/{program}"), default=program)
        return subprocess.run(
            [*AS_OWNER, path, *arguments],
            cwd=self.folder,
            check=True,
            capture_output=True,
            text=True,
        ).stdout

    def sql(self, statement):
        return self.run("psql", "-At", "-c", statement, self.url).strip()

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


class Proxy(Endpoint):
    def __init__(self, folder, servers):
        super().__init__(f"127.0.0.1:{free_port()}")
        self._log = folder / "haproxy.log"
        self._variables = {"LISTEN": self.address}
        for i, server in enumerate(servers, 1):
            self._variables |= {
                f"REPLICA_{i}": server.address,
                f"METRICS_PORT_{i}": server.metrics_address.split(":")[1],
            }

    def __enter__(self):
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [shutil.which("haproxy") or "/usr/sbin/haproxy", "-f", ROOT / "docker/haproxy.cfg"],
                env=clean_environment(**self._variables),
                stdout=log,
                stderr=log,
            )

        def answers():
            assert self._process.poll() is None, self._log.read_text()
            return (
                subprocess.run(
                    [CLI, "--server", self.address, "health"], capture_output=True
                ).returncode
                == 0
            )

        wait_until(answers)
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()
