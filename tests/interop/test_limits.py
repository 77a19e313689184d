"""Past each stated limit comes a refusal, and the server stays small and goes on."""

import grpc
import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from processes import within_promise
from pyarrow import flight
from raw_flight import RawClient, field
from server import Server

MEMORY_MIB = 128
REFUSED = r"ResourceExhausted|InvalidArgument"


@pytest.fixture
def small(binary, tmp_path):
    with Server(binary, tmp_path, f"--memory={MEMORY_MIB}MiB", "--query-seconds=60") as server:
        server.query("CREATE TABLE kept (id BIGINT PRIMARY KEY) TBLPROPERTIES (type = 'mor')")
        with within_promise(MEMORY_MIB, server.process):
            yield server
            assert_serves(server)
        assert "panicked" not in server.log.read_text()


def assert_serves(server):
    before = server.query("SELECT count(*) FROM kept")[0][0].as_py()
    server.query(f"INSERT INTO kept VALUES ({before})")
    assert server.query("SELECT count(*) FROM kept")[0][0].as_py() == before + 1


def refused(limit):
    return pytest.raises(dbapi.Error, match=rf"(?s)(?=.*({REFUSED})).*{limit}")


def wide(count):
    return ", ".join(f"c{number} INT" for number in range(count))


@pytest.mark.parametrize(
    ("sql", "limit"),
    [
        pytest.param(f"SELECT '{'x' * (5 << 20)}'", "4194304|4 MiB", id="size"),
        pytest.param(f"SELECT {'(' * 100_000}1{')' * 100_000}", "40", id="brackets"),
        pytest.param(f"SELECT {'NOT ' * 100_000}true", "8000|deep", id="prefixes"),
        pytest.param(f"SELECT 1 WHERE {' OR '.join(['false'] * 600)}", "500", id="depth"),
        pytest.param(" UNION ".join(["SELECT 1"] * 10_000), "250", id="unions"),
        pytest.param(f"CREATE TABLE t ({wide(10_001)})", "10000", id="columns"),
    ],
)
def test_a_statement_past_a_limit(small, sql, limit):
    with refused(f"({limit})"):
        small.query(sql)


def test_columns_count_however_they_are_added(small):
    many = pa.table({f"c{number}": [1] for number in range(10_001)})
    with refused("10000"):
        small.ingest("t", many, mode="create")
    nested = pa.table(
        {"fields": pa.StructArray.from_arrays(many.to_batches()[0], many.schema.names)}
    )
    with refused("10000"):
        small.ingest("t", nested, mode="create")
    small.query(f"CREATE TABLE t ({wide(10_000)})")
    with refused("10000"):
        small.query("ALTER TABLE t ADD COLUMNS (one_more INT)")


def test_a_message_past_the_limit(small):
    small.query("CREATE TABLE t (text STRING)")
    roomy = {"adbc.flight.sql.client_option.with_max_msg_size": str(1 << 30)}
    with small.connect(options=roomy) as connection, connection.cursor() as cursor:
        with refused(16 << 20):
            cursor.adbc_ingest("t", pa.table({"text": ["x" * (500 << 20)]}), mode="append")
        assert small.query("SELECT * FROM t").num_rows == 0


def test_a_write_to_too_many_partitions(small):
    small.query("CREATE TABLE t (id BIGINT, part BIGINT) PARTITIONED BY (part)")
    with refused("10000 partitions"):
        small.ingest("t", pa.table({"id": range(200_000), "part": range(200_000)}))
    assert small.query("SHOW FILES t").num_rows == 0


def test_prepared_statements_that_are_never_closed_do_not_pile_up(small):
    client = RawClient(small)
    kind = b"type.googleapis.com/arrow.flight.protocol.sql.ActionCreatePreparedStatementRequest"
    request = field(1, kind) + field(2, field(1, b"SELECT * FROM kept"))
    for _ in range(600):
        assert len(list(client.flight.do_action(("CreatePreparedStatement", request)))) == 1


def test_too_many_sessions_and_so_transactions(small):
    client = RawClient(small)
    with grpc.insecure_channel(f"127.0.0.1:{small.port}", [("grpc.enable_http_proxy", 0)]) as link:
        handshake = link.stream_stream("/arrow.flight.protocol.FlightService/Handshake")

        def begin_in_a_new_session():
            call = handshake(iter([b""]), metadata=[("cookie", "grebe_session=new")])
            list(call)
            cookie = dict(call.initial_metadata())["set-cookie"].partition(";")[0]
            client.options = flight.FlightCallOptions(headers=[(b"cookie", cookie.encode())])
            client.info("BEGIN")

        # The server's own connection has the first.
        for _ in range(2047):
            begin_in_a_new_session()
        with pytest.raises(grpc.RpcError, match=r"(?s)RESOURCE_EXHAUSTED.*2048 sessions"):
            begin_in_a_new_session()
        assert_serves(small)


def test_clients_that_stop_reading_hold_up_nobody(small):
    endless = "SELECT i, repeat('x', 100) FROM range(10000000000) AS r(i)"
    clients = [RawClient(small) for _ in range(8)]
    streams = [it.flight.do_get(it.info(endless).endpoints[0].ticket) for it in clients]
    for stream in streams:
        assert stream.read_chunk().data[0][0].as_py() == 0
    for _ in range(20):
        assert_serves(small)
    for stream in streams:
        stream.cancel()


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT array_agg(repeat('x', 1000) || i) FROM range(1000000000) AS r(i)",
        "SELECT sum(i) OVER (), i FROM range(1000000000) AS r(i)",
    ],
)
def test_a_query_too_big_for_memory_fails_alone(small, sql):
    with refused("--memory"):
        small.query(sql)
