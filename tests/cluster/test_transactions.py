"""Transfers between the accounts of two tables, while nodes are killed."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

from adbc_driver_flightsql import dbapi
from cluster import COORDINATORS, close, run, wait_for

CLIENTS = 8
ACCOUNTS = 32
OPENING_BALANCE = 1000
TOTAL = 2 * ACCOUNTS * OPENING_BALANCE
MAX_ATTEMPTS_EACH = 5000
RETRY_SECONDS = 0.25
# The leader dies before a commit is decided, before any of it is published, and between its tables.
KILLS = ["commit.written", "worker.write", "commit.decided", "worker.query", "commit.published"]


class Bank:
    """A transfer also leaves its number in a journal, by which the balances can be recomputed."""

    def __init__(self, cluster, name):
        self.cluster = cluster
        self.checking, self.savings, self.journal = (f"{name}_{it}" for it in "csj")
        self.acknowledged, self.unfinished, self.totals = [], [], []
        self.stopping = threading.Event()
        accounts = f"SELECT value AS id, {OPENING_BALANCE} AS balance FROM range({ACCOUNTS})"
        for table, kind in (self.checking, "mor"), (self.savings, "cow"):
            properties = f"TBLPROPERTIES (type = '{kind}', primaryKey = 'id')"
            cluster.sql(f"CREATE TABLE {table} {properties} AS {accounts}")
        columns = "(number BIGINT, source INT, target INT, amount INT)"
        cluster.sql(f"CREATE TABLE {self.journal} {columns} TBLPROPERTIES (type = 'mor')")

    def keep_doing(self, client, work):
        """On one connection for as long as that works, so that a lost transaction is met on it."""
        connection = None
        for number in range(client, CLIENTS * MAX_ATTEMPTS_EACH, CLIENTS):
            if self.stopping.is_set():
                break
            try:
                connection = connection or self.cluster.connect(COORDINATORS[client % 2])
                work(connection, number)
            except dbapi.Error:
                self.stopping.wait(RETRY_SECONDS)
                connection = after_rollback(connection)
        if connection:
            close(connection)

    def transfer(self, connection, number):
        dice = random.Random(number)
        source, target, amount = (dice.randrange(ACCOUNTS) for _ in range(3))
        self.unfinished.append(number)
        for statement in [
            "BEGIN",
            f"UPDATE {self.checking} SET balance = balance - {amount} WHERE id = {source}",
            f"UPDATE {self.savings} SET balance = balance + {amount} WHERE id = {target}",
            f"INSERT INTO {self.journal} VALUES ({number}, {source}, {target}, {amount})",
        ]:
            run(connection, statement)
        self.unfinished.remove(number)
        run(connection, "COMMIT")
        self.acknowledged.append(number)

    def audit_in_one_statement(self, connection, _):
        both = f"SELECT balance FROM {self.checking} UNION ALL SELECT balance FROM {self.savings}"
        self.totals.append(run(connection, f"SELECT sum(balance) AS n FROM ({both})")[0]["n"])

    def audit_in_a_transaction(self, connection, _):
        run(connection, "BEGIN")
        sums = [f"SELECT sum(balance) AS n FROM {it}" for it in (self.checking, self.savings)]
        self.totals.append(sum(run(connection, it)[0]["n"] for it in sums))
        run(connection, "COMMIT")

    def wait_for_progress(self):
        transfers, audits = len(self.acknowledged), len(self.totals)
        wait_for(
            "more transfers and audits",
            lambda: len(self.acknowledged) >= transfers + 4 and len(self.totals) >= audits + 4,
        )

    def check_books(self):
        connection = self.cluster.connect()
        run(connection, "BEGIN")
        tables = self.journal, self.checking, self.savings
        journal, checking, savings = (run(connection, f"SELECT * FROM {it}") for it in tables)
        close(connection)
        numbers = [it["number"] for it in journal]
        assert len(numbers) == len(set(numbers)), "a transfer was made twice"
        assert not set(self.acknowledged) - set(numbers), "an acknowledged transfer is lost"
        assert not set(self.unfinished) & set(numbers), "a write committed without its COMMIT"
        for accounts, side, sign in (checking, "source", -1), (savings, "target", 1):
            expected = dict.fromkeys(range(ACCOUNTS), OPENING_BALANCE)
            for entry in journal:
                expected[entry[side]] += sign * entry["amount"]
            assert sorted((it["id"], it["balance"]) for it in accounts) == list(expected.items())


def after_rollback(connection):
    """The connection, if it still works."""
    try:
        if connection:
            run(connection, "ROLLBACK")
    except dbapi.Error:
        close(connection)
        return None
    return connection


def test_the_total_is_the_same_in_every_read(cluster, name, record_property):
    bank = Bank(cluster, name)
    work = [bank.transfer] * CLIENTS + [bank.audit_in_one_statement, bank.audit_in_a_transaction]
    with ThreadPoolExecutor(len(work)) as pool:
        clients = [pool.submit(bank.keep_doing, *it) for it in enumerate(work)]
        try:
            for point in KILLS:
                bank.wait_for_progress()
                cluster.fire(point, "kill")
                cluster.heal()
            bank.wait_for_progress()
        finally:
            bank.stopping.set()
    for client in clients:
        client.result()
    assert set(bank.totals) == {TOTAL}
    bank.check_books()
    record_property("transfers", len(bank.acknowledged))
    record_property("audits", len(bank.totals))
