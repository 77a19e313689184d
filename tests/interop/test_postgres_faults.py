"""Random DML and DDL under pgbench, while Grebe, its leader and PostgreSQL are killed."""

import contextlib
import os
import random
import threading
import time

import psycopg
import pytest
from adbc_driver_flightsql import dbapi
from postgres import Postgres
from readers import in_order, read_with_spark
from server import SecureCluster, Server, wait_for
from sources import kill_grebe, status

KILLS = int(os.environ.get("MIRROR_KILLS", "9"))
BANK = {"accounts": "abalance", "tellers": "tbalance", "branches": "bbalance", "history": "delta"}
LARGE = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 150))"
SETUP = """ALTER TABLE pgbench_history REPLICA IDENTITY FULL;
    CREATE TABLE keyed (id INT PRIMARY KEY, n INT, note TEXT);
    CREATE TABLE bag (id INT, n INT, note TEXT); ALTER TABLE bag REPLICA IDENTITY FULL;
    CREATE TABLE parted (id INT PRIMARY KEY, n INT, note TEXT) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF parted FOR VALUES FROM (MINVALUE) TO (50);
    CREATE TABLE high PARTITION OF parted FOR VALUES FROM (50) TO (MAXVALUE)"""
TABLES = ["keyed", "bag", "parted"]


def statement(chance):
    table, key, extra = chance.choice(TABLES), chance.randrange(100), f"x{chance.randrange(3)}"
    changes = [
        (
            f"INSERT INTO {table} (id, n) SELECT i, 0 FROM generate_series({key}, {key + 9}) i"
            f" ON CONFLICT DO NOTHING"
        ),
        f"UPDATE {table} SET n = n + 1 WHERE id % 5 = {key % 5}",
        f"UPDATE {table} SET note = {LARGE} WHERE id % 20 = {key % 20}",
        f"UPDATE {table} SET id = {chance.randrange(100)} WHERE id = {key}",
        f"UPDATE {table} SET {extra} = {key} WHERE id < {key}",
        f"DELETE FROM {table} WHERE id % 17 = {key % 17}",
    ]
    definitions = [
        f"ALTER TABLE {table} ADD {extra} INT",
        f"ALTER TABLE {table} ADD {extra} INT DEFAULT {key}",
        f"ALTER TABLE {table} DROP {extra}",
        f"ALTER TABLE {table} RENAME {extra} TO x{chance.randrange(3)}",
        f"ALTER TABLE {table} ALTER {extra} TYPE BIGINT USING {extra} + 1",
        f"TRUNCATE {chance.choice([table, 'low'])}",
    ]
    return chance.choice(definitions if chance.random() < 0.02 else changes)


def keep_changing(shop, chance, done):
    while not done.is_set():
        # Many of the statements do not fit the tables as they are, and PostgreSQL may be down.
        with contextlib.suppress(psycopg.Error):
            shop.run("; ".join(statement(chance) for _ in range(chance.randint(1, 3))))
        time.sleep(0.02)


def check_balances(server, shop):
    """Says whether there was anything to read."""
    sums = [
        f"(SELECT coalesce(sum({column}), 0) FROM {shop.name}.pgbench_{table}) AS {table}"
        for table, column in BANK.items()
    ]
    try:
        [balances] = server.query(f"SELECT {', '.join(sums)}").to_pylist()
    except dbapi.Error:
        return False
    assert len(set(balances.values())) == 1, balances
    return balances["accounts"] != 0


@pytest.mark.parametrize("deployment_kind", ["serve", "cluster"])
def test_the_tables_end_equal(binary, spark, tmp_path, deployment_kind):
    print("seed", seed := int(os.environ.get("MIRROR_SEED", random.randrange(10**9))))
    chance, done, reads, states = random.Random(seed), threading.Event(), 0, []
    server = Server(binary, tmp_path)
    if deployment_kind == "cluster":
        server = SecureCluster(binary, tmp_path, lease_seconds=5)
    with Postgres() as postgres, server, contextlib.ExitStack() as cleanup:
        shop = postgres.database()
        assert shop.pgbench("--initialize", "--scale=1").wait() == 0
        shop.run(SETUP)
        changer = threading.Thread(target=keep_changing, args=(shop, random.Random(seed), done))
        changer.start()
        cleanup.callback(done.set)
        load = shop.pgbench("--no-vacuum", "--rate=100", "--time=3600")
        cleanup.callback(lambda: load.kill())
        shop.mirror_in(server)

        for kill in range(KILLS):
            if kill % 2:
                until = time.monotonic() + chance.uniform(1, 3)
                reads += wait_for("a read", lambda: check_balances(server, shop))
                while time.monotonic() < until:
                    reads += check_balances(server, shop)
            elif kill:
                server.query(f"ALTER SOURCE {shop.name} RESYNC TABLE pgbench_accounts")
                wait_for("a copy", lambda: status(server, shop.name)["state"] == "copying")
                time.sleep(chance.uniform(0, 0.2))
            states.append(status(server, shop.name)["state"])
            if kill % 3 == 2:
                postgres.kill()
                load.wait()
                postgres.start()
                load = shop.pgbench("--no-vacuum", "--rate=100", "--time=3600")
            else:
                kill_grebe(server)
            wait_for("the server", lambda: status(server, shop.name))

        done.set()
        changer.join()
        load.kill()
        load.wait()
        others = "SELECT FROM pg_stat_activity WHERE application_name = 'pgbench'"
        wait_for("pgbench's end", lambda: not shop.rows(others))
        tables = [*TABLES, *(f"pgbench_{it}" for it in BANK)]
        shop.await_equal(server, *tables)
        print(f"{reads} balanced reads, killed while {states}")
        server.query(f"DROP SOURCE {shop.name}")
        assert shop.rows("SELECT FROM pg_replication_slots WHERE NOT temporary") == []
        for table in tables:
            found = read_with_spark(spark, server.warehouse / shop.name / table)
            assert found == in_order(shop.rows(f"SELECT * FROM {table}")), table


@pytest.mark.parametrize("point", ["source.staged", "source.committed"])
def test_a_kill_on_either_side_of_a_commit(own_server, tmp_path, point):
    """The tables have no key, so a change that is applied twice shows."""
    own_server.front.variables["GREBE_FAULT_DIR"] = str(tmp_path)
    own_server.restart()
    insert = "INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)"
    with Postgres() as postgres:
        tables = (
            f"CREATE TABLE {it} (n INT); ALTER TABLE {it} REPLICA IDENTITY FULL;" for it in "ab"
        )
        shop = postgres.database("".join(tables) + insert)
        for step in [
            lambda: shop.mirror_in(own_server),
            lambda: shop.run(insert),
            lambda: shop.run(f"{insert}; ALTER TABLE b ADD m INT DEFAULT 2"),
        ]:
            (tmp_path / point).write_text("kill")
            with contextlib.suppress(dbapi.Error):
                step()
            own_server.process.wait(60)
            shop.run(insert)
            own_server.restart()
            shop.await_equal(own_server, "a", "b")
