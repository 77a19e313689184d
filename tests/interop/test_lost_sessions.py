"""Drivers reconnect without a word. What followed BEGIN or LOCK TABLE must then not go on."""

import contextlib
import itertools
import socket
import threading

import jdbc
import pyarrow as pa
import pytest
from adbc_driver_manager import Error
from py4j.protocol import Py4JJavaError
from raw_flight import RawClient
from server import TOKEN, SecureCluster, SecureServer, Server, basic, wait_for

FAILURES = (Error, Py4JJavaError, pa.ArrowException)
COOKIES = {"adbc.flight.sql.rpc.with_cookie_middleware": "true"}
BEARER = {"adbc.flight.sql.authorization_header": f"Bearer {TOKEN}"}


def on_adbc(connection):
    def run(sql):
        cursor = connection.cursor()
        cursor.execute(sql)
        cursor.fetchall()
        cursor.close()

    return run


def on_jdbc(connection):
    return lambda sql: jdbc.run(connection, sql)


def drivers(server, jvm):
    """Each stock driver with each way to connect, as functions that open a connection."""
    ways = {
        "adbc": lambda: on_adbc(server.connect()),
        "adbc with cookies": lambda: on_adbc(server.connect(options=COOKIES)),
        "jdbc": lambda: on_jdbc(jvm.connect(server)),
        "jdbc without retainCookies": lambda: on_jdbc(jvm.connect(server, retainCookies="false")),
    }
    if server.user:
        ways["adbc with a token"] = lambda: on_adbc(server.connect(None, options=BEARER))
        ways["jdbc with a token"] = lambda: on_jdbc(jvm.connect(server, None, token=TOKEN))
    return ways


def failure_of(run, sql):
    try:
        run(sql)
    except FAILURES as error:
        return str(error)
    return None


def wait_for_refusal(run, sql, text):
    """Until the driver has reconnected it fails for other reasons, but it must never succeed."""

    def is_refused():
        failure = failure_of(run, sql)
        assert failure, f"{sql} went through"
        return text in failure

    wait_for(f"a refusal that says {text!r}", is_refused)


def count(server):
    return wait_for("a count", lambda: server.query("SELECT count(*) FROM t"))[0][0].as_py()


class Relay:
    """Passes TCP on to the server, until `cut` closes what is open."""

    def __init__(self, port):
        self.listener, self.open = socket.create_server(("127.0.0.1", 0)), []
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, args=[port], daemon=True).start()

    def accept(self, port):
        with contextlib.suppress(OSError):
            while True:
                ends = [self.listener.accept()[0], socket.create_connection(("127.0.0.1", port))]
                self.open += ends
                for direction in ends, ends[::-1]:
                    threading.Thread(target=self.copy, args=direction, daemon=True).start()

    def copy(self, source, target):
        with contextlib.suppress(OSError), source:
            while data := source.recv(65536):
                target.sendall(data)

    def cut(self):
        while self.open:
            with contextlib.suppress(OSError):
                self.open.pop().shutdown(socket.SHUT_RDWR)


@pytest.fixture(params=["restart", "secure restart", "cut connection", "dead leader"])
def server_and_fault(request, binary, tmp_path):
    if request.param == "dead leader":
        with SecureCluster(binary, tmp_path, lease_seconds=8) as cluster:
            yield cluster, cluster.leader.kill
    elif request.param == "cut connection":
        with Server(binary, tmp_path) as server:
            relay = Relay(server.port)
            server.port = relay.port

            def cut():
                relay.cut()
                wait_for("no lock", lambda: server.query("SHOW LOCKS").num_rows == 0)
                wait_for("no transaction", lambda: server.query("SHOW TRANSACTIONS").num_rows == 0)

            with relay.listener:
                yield server, cut
    else:
        with (Server if request.param == "restart" else SecureServer)(binary, tmp_path) as server:
            yield server, server.restart


def test_no_driver_goes_on_without_what_it_held(server_and_fault, jvm):
    server, fault = server_and_fault
    server.query("CREATE TABLE t (n INT)")
    server.query("CREATE TABLE guarded (n INT)")
    insert, ways = "INSERT INTO t VALUES (1)", drivers(server, jvm).values()
    in_transaction, locking, innocent = ([connect() for connect in ways] for _ in range(3))
    plain = server.connect(autocommit=False)
    for run in in_transaction:
        run("BEGIN")
    for run in [*in_transaction, on_adbc(plain)]:
        run(insert)
    for run in locking:
        run("LOCK TABLE guarded SHARED")
    for run in innocent:
        run("BEGIN")
        run("COMMIT")

    fault()
    assert count(server) == 0
    for _ in range(2):
        for run in in_transaction:
            wait_for_refusal(run, insert, "lost its transaction")
        for run in locking:
            wait_for_refusal(run, insert, "lost its locks")
        wait_for_refusal(on_adbc(plain), insert, "transaction is gone")
    with pytest.raises(Error, match="transaction is gone"), plain.cursor() as cursor:
        cursor.adbc_ingest("t", pa.table({"n": [1]}), mode="append")
    assert "lost its transaction" in failure_of(in_transaction[0], "COMMIT")
    assert count(server) == 0

    for run in in_transaction[1:] + locking:
        run("ROLLBACK")
    for run in innocent:
        wait_for("a new session", lambda run=run: not failure_of(run, "SELECT 1"))
    plain.rollback()
    everyone = [*in_transaction, *locking, *innocent, on_adbc(plain)]
    for run in everyone:
        run(insert)
    plain.commit()
    assert count(server) == len(everyone)
    assert not list((server.warehouse / ".grebe" / "sessions").glob("*"))


def test_a_client_that_names_no_session_is_refused_with_advice(server_and_fault):
    server, fault = server_and_fault
    server.query("CREATE TABLE t (n INT)")
    login = {"authorization": basic("writer")} if server.user else {}
    client, insert = RawClient(server, **login), "INSERT INTO t VALUES (1)"
    client.run("BEGIN")
    client.run(insert)
    fault()
    assert count(server) == 0
    for _ in range(2):
        wait_for_refusal(client.run, insert, "send back the cookie")
    server.query(insert)
    client.run("ROLLBACK")
    client.run(insert)
    assert count(server) == 2


def test_adbc_hears_once_that_its_database_is_forgotten(own_server):
    own_server.query("CREATE DATABASE other")
    run = on_adbc(own_server.connect())
    run("USE other")
    own_server.restart()
    wait_for_refusal(run, "CREATE TABLE t (n INT)", "session has ended")
    run("SELECT 1")


def test_adbc_does_not_auto_commit_an_ingest_after_a_commit_that_failed(own_server):
    own_server.query("CREATE TABLE t (n BIGINT)")
    plain = own_server.connect(autocommit=False)
    own_server.restart()
    wait_for_refusal(lambda _: plain.commit(), "commit", "transaction")
    own_server.restart()

    def ingest(table):
        plain.cursor().adbc_ingest(table, pa.table({"n": [1]}), mode="append")

    wait_for_refusal(ingest, "t", "transaction is gone")


def test_a_rollback_does_not_hide_the_loss_of_locks(own_server):
    own_server.query("CREATE TABLE t (n INT)")
    plain = own_server.connect(autocommit=False)
    run, insert = on_adbc(plain), "INSERT INTO t VALUES (1)"
    run("LOCK TABLE t EXCLUSIVE")
    own_server.restart()
    for refusal in "transaction is gone", "lost its locks":
        wait_for_refusal(run, insert, refusal)
        plain.rollback()
    run(insert)
    plain.commit()
    assert count(own_server) == 1


def test_an_idle_session_loses_its_transaction(binary, tmp_path):
    with Server(binary, tmp_path, "--idle-seconds=2") as server:
        server.query("CREATE TABLE t (n INT)")
        run = on_adbc(server.connect())
        run("BEGIN")
        run("LOCK TABLE t EXCLUSIVE")
        assert count(server) == 0
        assert "Aborted" in failure_of(run, "INSERT INTO t VALUES (1)")


def test_an_adbc_cursor_outlives_its_session_and_hears_of_the_loss(server_and_fault):
    server, fault = server_and_fault
    server.query("CREATE DATABASE other")
    cursors = [server.connect(options=options).cursor() for options in [None, COOKIES]]
    for cursor in cursors:
        cursor.execute("USE other")
        cursor.execute("SELECT 1")
        cursor.fetchall()
    fault()
    numbers = itertools.count(2)
    for cursor in cursors:
        failures = []

        def answers(cursor=cursor, failures=failures):
            number = next(numbers)
            failures.append(failure_of(cursor.execute, f"SELECT {number}") or "")
            return not failures[-1] and cursor.fetchall() == [(number,)]

        wait_for("the cursor", answers)
        assert any("session has ended" in it for it in failures), failures


def test_an_adbc_cursor_repeats_its_statement_on_the_next_server(server_and_fault):
    server, fault = server_and_fault
    server.query("CREATE TABLE t (n INT)")
    cursor, insert = server.connect().cursor(), "INSERT INTO t VALUES (?)"
    cursor.execute(insert, (1,))
    cursor.fetchall()
    fault()
    wait_for("the cursor", lambda: not failure_of(lambda sql: cursor.execute(sql, (2,)), insert))
    assert server.query("SELECT sum(n) FROM t")[0][0].as_py() == 3


def test_a_lost_temporary_view_does_not_give_way_to_its_table_in_silence(own_server):
    own_server.query("CREATE TABLE t (n INT)")
    connection = own_server.connect()
    on_adbc(connection)("CREATE TEMPORARY VIEW t AS SELECT 1 AS n")
    cursor = connection.cursor()
    cursor.execute("SELECT n FROM t")
    assert cursor.fetchall() == [(1,)]
    own_server.restart()
    wait_for_refusal(on_adbc(connection), "SELECT n FROM t", "session has ended")
    assert "prepare it again" in failure_of(cursor.execute, "SELECT n FROM t")


def test_a_statement_from_before_a_lost_transaction_does_not_commit_by_itself(own_server):
    own_server.query("CREATE TABLE t (n INT)")
    connection, insert = own_server.connect(), "INSERT INTO t VALUES (1)"
    cursor = connection.cursor()
    cursor.execute(insert)
    connection.adbc_connection.set_autocommit(False)
    cursor.execute(insert)
    own_server.restart()
    wait_for_refusal(cursor.execute, insert, "transaction is gone")
    assert count(own_server) == 1
