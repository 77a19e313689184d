"""The stock ADBC driver: ingest modes, metadata and errors."""

import pyarrow as pa
import pytest
from adbc_driver_manager import AdbcStatusCode, Error
from readers import rows_of

KEYED = "(id INT, v STRING, ts BIGINT) TBLPROPERTIES (primaryKey = 'id', orderingFields = 'ts')"


def data(ids, v="a"):
    return pa.table({"id": ids, "v": [v] * len(ids), "ts": [1] * len(ids)})


def read(server, name):
    return rows_of(server.query(f"SELECT * FROM {name}").to_batches())


def assert_fails(status, text, call, *args):
    with pytest.raises(Error, match=text) as failure:
        call(*args)
    assert failure.value.status_code == status


@pytest.fixture
def keyed(server, name):
    server.query(f"CREATE TABLE {name} {KEYED}")
    server.ingest(name, data([1]))
    return name


def test_ingest_modes(server, name):
    assert_fails(AdbcStatusCode.NOT_FOUND, name, server.ingest, name, data([1]), "append")
    assert server.ingest(name, data([1, 2]), "create") == 2
    assert_fails(AdbcStatusCode.ALREADY_EXISTS, name, server.ingest, name, data([3]), "create")
    assert server.ingest(name, data([1]), "create_append") == 1
    assert read(server, name) == [(1, "a", 1), (1, "a", 1), (2, "a", 1)]
    assert server.ingest(name, pa.table({"other": [1.5]}), "replace") == 1
    assert server.query(f"SELECT * FROM {name}").to_pylist() == [{"other": 1.5}]


def test_ingest_upserts_into_a_keyed_table(server, keyed):
    assert server.ingest(keyed, data([1, 2], "b").select(["ts", "v", "id"])) == 2
    assert read(server, keyed) == [(1, "b", 1), (2, "b", 1)]


def test_ingest_takes_the_types_that_dataframes_send(server, name):
    sent = {
        "large": pa.array(["a", None], pa.large_string()),
        "view": pa.array(["b" * 20, None], pa.string_view()),
        "category": pa.array(["c", None]).dictionary_encode(),
        "unsigned": pa.array([2**32 - 1, None], pa.uint32()),
        "nanos": pa.array([1000, None], pa.timestamp("ns")),
        "items": pa.array([[1], None], pa.large_list(pa.int8())),
    }
    server.ingest(name, pa.table(sent), "create")
    assert read(server, name) == rows_of(pa.table(sent).to_batches())


def test_a_write_counts_its_rows(server, keyed):
    with server.connection.cursor() as cursor:
        cursor.execute(f"INSERT INTO {keyed} VALUES (2, 'b', 1), (3, 'c', 1)")
        assert cursor.fetchone()[0] == 2
        cursor.executescript(f"DELETE FROM {keyed} WHERE id < 3")
    assert read(server, keyed) == [(3, "c", 1)]


def test_metadata_describes_tables(server, keyed):
    schema = server.connection.adbc_get_table_schema(keyed, db_schema_filter="default")
    assert (schema.names, schema.types) == (["id", "v", "ts"], [pa.int32(), pa.utf8(), pa.int64()])
    (catalog,) = server.connection.adbc_get_objects(table_name_filter=keyed).read_all().to_pylist()
    (database,) = catalog["catalog_db_schemas"]
    assert [table["table_name"] for table in database["db_schema_tables"]] == [keyed]


@pytest.mark.parametrize(
    ("sql", "status", "text"),
    [
        ("SELEC 1", AdbcStatusCode.INVALID_ARGUMENT, "syntax error"),
        ("SELECT nope FROM {t}", AdbcStatusCode.INVALID_ARGUMENT, "nope"),
        ("SELECT * FROM missing", AdbcStatusCode.NOT_FOUND, "missing"),
        ("CREATE TABLE {t} (id INT)", AdbcStatusCode.ALREADY_EXISTS, "{t}"),
        ("INSERT INTO {t} VALUES (NULL, 'b', 2)", AdbcStatusCode.INVALID_ARGUMENT, "column id"),
    ],
)
def test_errors_have_their_status(server, keyed, sql, status, text):
    assert_fails(status, text.format(t=keyed), server.query, sql.format(t=keyed))


@pytest.mark.parametrize(
    ("columns", "text"),
    [
        ({"id": ["2"], "ts": [2]}, "column id: expected INT, but got STRING"),
        ({"id": [2, 2**31], "ts": [2, 2]}, "column id, row 2: 2147483648 does not fit"),
        ({"id": [2, None], "ts": [2, 2]}, "column id, row 2: a key must not be null"),
        ({"id": [2, 3], "ts": [2, None]}, "ts"),
        ({"id": [2], "ts": [2], "extra": [2]}, "unknown column extra"),
    ],
)
def test_bad_rows_change_nothing(server, keyed, columns, text):
    assert_fails(AdbcStatusCode.INVALID_ARGUMENT, text, server.ingest, keyed, pa.table(columns))
    assert read(server, keyed) == [(1, "a", 1)]


def stream(last):
    """Many good batches, and then whatever `last` gives or raises."""

    def batches():
        for start in range(0, 50_000, 5000):
            yield from data(range(start, start + 5000), "b").to_batches()
        yield from last().to_batches()

    return pa.RecordBatchReader.from_batches(data([1]).schema, batches())


def broken_source():
    raise OSError("the source broke")


def null_key():
    return data([0, None])


@pytest.mark.parametrize(("last", "text"), [(broken_source, "broke"), (null_key, "row 50002")])
def test_a_stream_that_fails_midway_changes_nothing(server, keyed, last, text):
    timeline = server.query(f"SHOW TIMELINE {keyed}")
    with pytest.raises((Error, OSError), match=text):
        server.ingest(keyed, stream(last))
    # A later write would queue behind the failed one if that were still going to commit.
    server.ingest(keyed, data([2]))
    assert read(server, keyed) == [(1, "a", 1), (2, "a", 1)]
    assert server.query(f"SHOW TIMELINE {keyed}").num_rows == timeline.num_rows + 1
