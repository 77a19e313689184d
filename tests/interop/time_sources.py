"""Times the sources beside clients that only read. `./x sources` runs it, and no test does."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from adbc_driver_flightsql import dbapi
from confluent_kafka import Consumer, TopicPartition
from kafka import Broker, Registry
from postgres import Postgres, program
from s3 import server_on_minio
from server import Server
from sources import await_status, with_

MESSAGES = 2_000_000
ACCOUNTS = "SELECT count(*), sum(abalance) FROM {}pgbench_accounts"


def seconds_of(work, *arguments, **options):
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def await_row(server, sql, expected, pause=0.05):
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        with contextlib.suppress(dbapi.Error):
            if [tuple(it.values()) for it in server.query(sql).to_pylist()] == expected:
                return
        time.sleep(pause)
    sys.exit(f"{sql} never gave {expected}")


def time_postgres(binary, folder):
    with Postgres("max_wal_size=8GB") as postgres, Server(binary, folder) as server:
        shop = postgres.database(
            "CREATE TABLE clock (id INT PRIMARY KEY, n INT); INSERT INTO clock VALUES (1, 0)"
        )
        shop.pgbench("--initialize", "--scale=20").wait()
        os.sync()

        def read(name, *arguments):
            command = [program(name), f"--dbname={shop.url}?sslmode=disable", *arguments]
            return seconds_of(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)

        def catch_up(sql):
            expected = shop.rows(ACCOUNTS.format(""))
            started = time.perf_counter()
            server.query(sql)
            await_row(server, ACCOUNTS.format(f"{shop.name}."), expected, 0.1)
            return time.perf_counter() - started

        options = with_({"tables": "clock,pgbench_accounts,pgbench_branches,pgbench_tellers"})
        yield "copy, seconds, psql", read("psql", "--command=COPY pgbench_accounts TO STDOUT")
        yield (
            "copy, seconds, Grebe",
            catch_up(
                f"CREATE SOURCE {shop.name} FROM POSTGRES '{shop.url}?sslmode=disable' {options}"
            ),
        )

        server.query(f"ALTER SOURCE {shop.name} PAUSE")
        shop.run("SELECT pg_create_logical_replication_slot('reader', 'pgoutput')")
        with shop.connect() as connection:
            for first in range(1, 1001):
                scattered = f"ARRAY(SELECT generate_series({first}, 2000000, 2000))"
                connection.execute(
                    f"UPDATE pgbench_accounts SET abalance = 1 WHERE aid = ANY({scattered})"
                )
        [(end, publication)] = shop.rows(
            "SELECT pg_current_wal_lsn()::text, pubname FROM pg_publication"
        )
        plugin = "--option=proto_version=1", f"--option=publication_names={publication}"
        yield (
            "updates, seconds, pg_recvlogical",
            read(
                "pg_recvlogical",
                "--slot=reader",
                "--start",
                f"--endpos={end}",
                "--file=-",
                "-F0",
                *plugin,
            ),
        )
        yield "updates, seconds, Grebe", catch_up(f"ALTER SOURCE {shop.name} RESUME")

        load, delays = shop.pgbench("--no-vacuum", "--client=2", "--rate=500", "--time=20"), []
        with shop.connect() as connection:
            while load.poll() is None:
                now = connection.execute("UPDATE clock SET n = n + 1 RETURNING n").fetchall()
                delays.append(
                    seconds_of(await_row, server, f"SELECT n FROM {shop.name}.clock", now, 0.005)
                )
                time.sleep(0.04)
        percentiles = statistics.quantiles(delays, n=100, method="inclusive")
        yield "delay, ms, median", 1000 * percentiles[49]
        yield "delay, ms, 99th percentile", 1000 * percentiles[98]


def time_kafka(binary, folder):
    kinds = {"id": "long", "user": "string", "page": "string", "amount": "double", "ok": "boolean"}
    schema = {
        "type": "record",
        "name": "Click",
        "fields": [{"name": k, "type": v} for k, v in kinds.items()],
    }

    def only_read(topic):
        consumer = Consumer(broker.client | {"group.id": "reader", "fetch.queue.backoff.ms": 10})
        consumer.assign([TopicPartition(topic, partition, 0) for partition in range(4)])
        left = MESSAGES
        while left:
            left -= len(consumer.consume(min(left, 10_000), 1))

    with (
        Broker(os.environ["KAFKA_JARS"], folder) as broker,
        Registry() as registry,
        Server(binary, folder) as server,
    ):
        for form, encode in ("json", json.dumps), ("avro", registry.register(schema)):
            topic, producer = (
                broker.topic(4),
                broker.producer(**{"queue.buffering.max.messages": 0}),
            )
            for n in range(MESSAGES):
                row = {
                    "id": n,
                    "user": f"user{n % 9973}",
                    "page": f"/items/{n % 101}",
                    "amount": n / 8,
                    "ok": True,
                }
                producer.produce(topic, encode(row), partition=n % 4)
            producer.flush()
            yield (
                f"{form}, rows a second, a consumer that only reads",
                MESSAGES / seconds_of(only_read, topic),
            )
            options = {"topic": topic, "format": form, "key": "id"} | (
                {"schema_registry": registry.url} if form == "avro" else {}
            )
            server.query(
                f"CREATE SOURCE {form} FROM KAFKA '{broker.address}' INTO {form} {with_(options)}"
            )
            yield (
                f"{form}, rows a second, Grebe",
                MESSAGES
                / seconds_of(await_row, server, f"SELECT count(*) FROM {form}", [(MESSAGES,)], 0.1),
            )


def time_requests(binary, folder):
    tables = [f"t{number}" for number in range(100)]
    script = "".join(
        f"CREATE TABLE {it} (id INT PRIMARY KEY, n INT); INSERT INTO {it} VALUES (1, 0);"
        for it in tables
    )

    def requests():
        lines = server.http_get("/metrics")[1].splitlines()
        return sum(int(it.split()[-1]) for it in lines if it.startswith("grebe_storage_requests"))

    with Postgres() as postgres, server_on_minio(binary, folder) as server:
        shop = postgres.database(script)
        shop.mirror_in(server)
        await_status(server, shop.name, "streaming")
        time.sleep(5)
        for busy in 0, 10, 100:
            before, started = requests(), time.monotonic()
            while time.monotonic() < started + 30:
                shop.run("".join(f"UPDATE {it} SET n = n + 1;" for it in tables[:busy]))
                time.sleep(0.25)
            yield f"requests a minute, {busy} of 100 tables changing", 2 * (requests() - before)
        shop.await_equal(server, *tables)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["postgres", "kafka", "requests"]:
        measure = {"postgres": time_postgres, "kafka": time_kafka, "requests": time_requests}[part]
        with tempfile.TemporaryDirectory() as home:
            for what, figure in measure(Path(os.environ["GREBE"]), Path(home)):
                print(f"{what}: {figure:,.2f}", flush=True)
