"""Real PostgreSQL, Vault and ledger servers on the loopback address, for tests and benchmarks."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import hvac
import psycopg
import pytest


def program(name, *places):
    """Its path. Where it is absent the test is skipped, except in CI."""
    folders = [*(str(p) for place in places for p in Path("/").glob(place)), os.environ["PATH"]]
    return shutil.which(name, path=os.pathsep.join(folders)) or absent(name)


def absent(name):
    stop = pytest.fail if os.environ.get("ZKUNLEARN_TEST_SERVERS") == "required" else pytest.skip
    stop(f"{name} is not installed; .ci/run shows how to install it")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, errors=()):
    for _ in range(1200):
        try:
            if result := condition():
                return result
        except errors:
            pass
        time.sleep(0.05)
    raise TimeoutError


@dataclass
class Postgres:
    port: int
    folder: Path

    def url(self, database):
        return f"postgresql://test@127.0.0.1:{self.port}/{database}"

    def run(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self):
        self.run(f"CREATE DATABASE {(name := 'db' + secrets.token_hex(4))}")
        return self.url(name)


@contextmanager
def postgres():
    tools = Path(program("initdb", "usr/lib/postgresql/*/bin")).resolve().parent
    user = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, **user)
        server, options = Postgres(free_port(), Path(folder) / "data"), {"cwd": folder, **user}
        create = [tools / "initdb", "-A", "trust", "-U", "test", "-E", "UTF8", "-N", server.folder]
        subprocess.run(create, check=True, capture_output=True, **options)
        settings = f"-p {server.port} -h 127.0.0.1 -k {folder}"
        control = [tools / "pg_ctl", "-D", server.folder, "-l", server.folder / "log", "-w", "-s"]
        subprocess.run([*control, "-o", settings, "start"], check=True, **options)
        try:
            yield server
        finally:
            subprocess.run([*control, "-m", "immediate", "stop"], check=True, **options)


@contextmanager
def vault():
    address, token = f"127.0.0.1:{free_port()}", secrets.token_hex(8)
    options = [
        "-dev-no-store-token",
        f"-dev-listen-address={address}",
        f"-dev-root-token-id={token}",
    ]
    command = [program("vault"), "server", "-dev", *options]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            patch.setenv("VAULT_TOKEN", token)
            client = hvac.Client(f"http://{address}")
            until(client.sys.list_mounted_secrets_engines, (OSError, hvac.exceptions.VaultError))
            yield f"http://{address}"
        finally:
            process.kill()


@contextmanager
def served(folder, output, *options):
    """`zkunlearn ledger serve` in a process of its own. Yields its URL."""
    command = [sys.executable, "-m", "zkunlearn.cli", "ledger", "serve", folder, "--port", "0"]
    with (
        output.open("w") as file,
        subprocess.Popen([*command, *options], stdout=file, stderr=file) as p,
    ):
        try:
            yield until(lambda: re.search(r"Serving at (\S+)\n", output.read_text()))[1]
        finally:
            p.kill()
