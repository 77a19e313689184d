"""A real PostgreSQL on loopback, and comparisons of its tables with their mirrors."""

import collections
import contextlib
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
from server import free_port, wait_for, write_certificates
from sources import status, with_

PASSWORD = "pg:sés@me/1"
# `postgres` is trusted. Everyone else needs TLS, and a password by SCRAM.
RULES = "host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n"
DATABASE_NUMBERS = itertools.count()


def program(name):
    versions = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return str(versions[-1]) if versions else name


class Postgres:
    def __init__(self, *settings):
        self.port, self.settings = free_port(), ["wal_level=logical", *settings]
        # It refuses to run as root.
        self.owner = "postgres" if os.getuid() == 0 else None

    def __enter__(self):
        self.home = Path(tempfile.mkdtemp())
        self.authority, certificate, key = write_certificates(self.home)
        key.chmod(0o600)
        for path in [self.home, certificate, key] if self.owner else []:
            shutil.chown(path, self.owner)
        self.settings += ["ssl=on", f"ssl_cert_file={certificate}", f"ssl_key_file={key}"]
        self.control("initdb", "--username=postgres", "--encoding=UTF8", "--no-sync", "--locale=C")
        (self.home / "data/pg_hba.conf").write_text(RULES)
        self.start()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(subprocess.CalledProcessError):
            self.kill()
        shutil.rmtree(self.home)

    def control(self, name, *arguments):
        command = [program(name), "-D", "data", *arguments]
        subprocess.run(command, user=self.owner, cwd=self.home, check=True, capture_output=True)

    def start(self):
        settings = ["fsync=off", "max_replication_slots=40", "max_wal_senders=40", *self.settings]
        options = f"-p {self.port} -h 127.0.0.1 -k {self.home} -c {' -c '.join(settings)}"
        self.control("pg_ctl", "-o", options, "-l", "log", "-w", "start")

    def kill(self):
        """As a crash: it recovers from its log at the next start."""
        self.control("pg_ctl", "-m", "immediate", "stop")

    def database(self, script=""):
        name = f"shop{next(DATABASE_NUMBERS)}"
        Database(self, "postgres").run(f"CREATE DATABASE {name}")
        database = Database(self, name)
        database.run(script)
        return database


class Database:
    """Its source has its name."""

    def __init__(self, postgres, name):
        self.postgres, self.name = postgres, name
        self.url = self.url_for("postgres")

    def url_for(self, user):
        return f"postgres://{user}@127.0.0.1:{self.postgres.port}/{self.name}"

    def connect(self):
        return psycopg.connect(f"{self.url}?sslmode=disable", autocommit=True)

    def run(self, script):
        """One transaction."""
        with self.connect() as connection:
            connection.execute(script)

    def rows(self, sql):
        with self.connect() as connection:
            return connection.execute(sql).fetchall()

    def pgbench(self, *arguments):
        command = [program("pgbench"), *arguments, self.url]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def mirror_in(self, server, **options):
        server.query(f"CREATE SOURCE {self.name} FROM POSTGRES '{self.url}' {with_(options)}")

    def contents(self, table):
        with self.connect() as connection:
            cursor = connection.execute(f"SELECT * FROM {table}")
            names = [column.name for column in cursor.description]
            return multiset(dict(zip(names, row, strict=True)) for row in cursor)

    def await_equal(self, server, *tables):
        for table in tables:
            self.await_rows(server, f"{self.name}.{table.replace('.', '_')}", self.contents(table))

    def await_rows(self, server, mirror, expected):
        def found():
            return multiset(server.query(f"SELECT * FROM {mirror}").to_pylist())

        try:
            wait_for(f"the rows of {mirror}", lambda: found() == expected, 300)
        except AssertionError as error:
            print(status(server, self.name))
            odd = f"lacks {list(expected - found())[:3]}, has {list(found() - expected)[:3]}"
            raise AssertionError(odd[:2000]) from error


def multiset(rows):
    return collections.Counter(repr(sorted(row.items())) for row in rows)
