"""The stock ADBC driver: writes, queries, parameters, transactions, metadata and errors."""

import datetime
import decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from adbc_driver_manager import AdbcStatusCode, Error
from readers import rows_of
from server import wait_for

KEYED = "(id INT, v STRING, ts BIGINT) TBLPROPERTIES (primaryKey = 'id', orderingFields = 'ts')"


def data(ids, v="a"):
    return pa.table({"id": ids, "v": [v] * len(ids), "ts": [1] * len(ids)})


def read(deployment, name):
    return rows_of(deployment.query(f"SELECT * FROM {name}").to_batches())


def assert_fails(status, text, call, *args):
    with pytest.raises(Error, match=text) as failure:
        call(*args)
    assert failure.value.status_code == status


@pytest.fixture
def keyed(deployment, name):
    deployment.query(f"CREATE TABLE {name} {KEYED}")
    deployment.ingest(name, data([1]))
    return name


def test_ingest_modes(deployment, name):
    assert_fails(AdbcStatusCode.NOT_FOUND, name, deployment.ingest, name, data([1]), "append")
    assert deployment.ingest(name, data([1, 2]), "create") == 2
    assert_fails(AdbcStatusCode.ALREADY_EXISTS, name, deployment.ingest, name, data([3]), "create")
    assert deployment.ingest(name, data([1]), "create_append") == 1
    assert read(deployment, name) == [(1, "a", 1), (1, "a", 1), (2, "a", 1)]
    assert deployment.ingest(name, pa.table({"other": [1.5]}), "replace") == 1
    assert deployment.query(f"SELECT * FROM {name}").to_pylist() == [{"other": 1.5}]


def test_ingest_upserts_into_a_keyed_table(deployment, keyed):
    assert deployment.ingest(keyed, data([1, 2], "b").select(["ts", "v", "id"])) == 2
    assert read(deployment, keyed) == [(1, "b", 1), (2, "b", 1)]


def test_ingest_takes_the_types_that_dataframes_send(deployment, name):
    sent = {
        "large": pa.array(["a", None], pa.large_string()),
        "view": pa.array(["b" * 20, None], pa.string_view()),
        "category": pa.array(["c", None]).dictionary_encode(),
        "unsigned": pa.array([2**32 - 1, None], pa.uint32()),
        "nanos": pa.array([1000, None], pa.timestamp("ns")),
        "items": pa.array([[1], None], pa.large_list(pa.int8())),
    }
    deployment.ingest(name, pa.table(sent), "create")
    assert read(deployment, name) == rows_of(pa.table(sent).to_batches())


def test_a_write_counts_its_rows(deployment, keyed):
    with deployment.connection.cursor() as cursor:
        cursor.execute(f"INSERT INTO {keyed} VALUES (2, 'b', 1), (3, 'c', 1)")
        assert cursor.fetchone()[0] == 2
        cursor.executescript(f"DELETE FROM {keyed} WHERE id < 3")
    assert read(deployment, keyed) == [(3, "c", 1)]


def test_metadata_describes_tables(deployment, keyed):
    schema = deployment.connection.adbc_get_table_schema(keyed, db_schema_filter="default")
    assert (schema.names, schema.types) == (["id", "v", "ts"], [pa.int32(), pa.utf8(), pa.int64()])
    (catalog,) = (
        deployment.connection.adbc_get_objects(table_name_filter=keyed).read_all().to_pylist()
    )
    tables = [table for it in catalog["catalog_db_schemas"] for table in it["db_schema_tables"]]
    assert [table["table_name"] for table in tables] == [keyed]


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
def test_errors_have_their_status(deployment, keyed, sql, status, text):
    assert_fails(status, text.format(t=keyed), deployment.query, sql.format(t=keyed))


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
def test_bad_rows_change_nothing(deployment, keyed, columns, text):
    assert_fails(AdbcStatusCode.INVALID_ARGUMENT, text, deployment.ingest, keyed, pa.table(columns))
    assert read(deployment, keyed) == [(1, "a", 1)]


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
def test_a_stream_that_fails_midway_changes_nothing(deployment, keyed, last, text):
    timeline = deployment.query(f"SHOW TIMELINE {keyed}")
    with pytest.raises((Error, OSError), match=text):
        deployment.ingest(keyed, stream(last))
    # A later write would queue behind the failed one if that were still going to commit.
    deployment.ingest(keyed, data([2]))
    assert read(deployment, keyed) == [(1, "a", 1), (2, "a", 1)]
    assert deployment.query(f"SHOW TIMELINE {keyed}").num_rows == timeline.num_rows + 1


def run(connection, sql, parameters=None):
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall()


def commits(deployment, name):
    return deployment.query(f"SHOW TIMELINE {name}").num_rows


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_dataframes_write_and_read_each_kind_of_query(deployment, name, library):
    connection = deployment.connect("writer", autocommit=False)

    def write(columns):
        if library is pd:
            pd.DataFrame(columns).to_sql(name, connection, if_exists="append", index=False)
        else:
            pl.DataFrame(columns).write_database(
                name, connection, if_table_exists="append", engine="adbc"
            )
        connection.commit()
        return deployment.query(f"SHOW TIMELINE {name}").to_pylist()[-1]

    def select(source):
        sql = f"SELECT id, v FROM {source} ORDER BY id"
        if library is pd:
            return list(pd.read_sql(sql, connection).itertuples(index=False, name=None))
        return pl.read_database(sql, connection).rows()

    with connection:
        properties = "type = 'mor', primaryKey = 'id', 'no_auto_compaction' = 'true'"
        run(connection, f"CREATE TABLE {name} (id BIGINT, v STRING) TBLPROPERTIES ({properties})")
        first = write({"id": [1, 2], "v": ["a", "b"]})
        write({"id": [2], "v": ["c"]})
        assert select(name) == [(1, "a"), (2, "c")]
        assert select(f"hudi_query('{name}', 'read_optimized')") == [(1, "a"), (2, "b")]
        assert select(f"{name} TIMESTAMP AS OF '{first['requested_time']}'") == [(1, "a"), (2, "b")]
        since = first["completion_time"]
        assert select(f"hudi_table_changes('{name}', 'latest_state', '{since}')") == [(2, "c")]


@pytest.mark.parametrize("autocommit", [True, False])
def test_dataframes_create_and_replace_tables(deployment, name, autocommit):
    with deployment.connect("writer", autocommit) as connection:
        pd.DataFrame({"n": [1, 2]}).to_sql(name, connection, index=False)
        assert read(deployment, name) == [(1,), (2,)]
        frame = pl.DataFrame({"word": ["a"]})
        frame.write_database(name, connection, if_table_exists="replace", engine="adbc")
    assert read(deployment, name) == [("a",)]


@pytest.mark.parametrize("marks", [("?", "?"), ("$1", "$2")])
def test_parameters_bind_by_position(deployment, keyed, marks):
    sql = f"SELECT v, id + {marks[0]} FROM {keyed} WHERE v = {marks[1]}"
    with deployment.connection.cursor() as cursor:
        for parameters, expected in [((5, "a"), [("a", 6)]), ((1, "' OR ''='"), [])]:
            cursor.execute(sql, parameters)
            assert cursor.fetchall() == expected


def test_parameters_keep_their_values(deployment, name):
    columns = "b BOOLEAN, n DECIMAL(10,2), d DATE, t TIMESTAMP_NTZ, x BINARY, s STRING, f DOUBLE"
    moment = datetime.datetime(2024, 2, 29, 1, 2, 3, 456789)
    row = (True, decimal.Decimal("-0.05"), moment.date(), moment, b"\0\xff", None, 0.1)
    deployment.query(f"CREATE TABLE {name} ({columns})")
    run(deployment.connection, f"INSERT INTO {name} VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    assert run(deployment.connection, f"SELECT * FROM {name}") == [row]


def test_a_batch_is_one_commit_or_none(deployment, keyed):
    before, insert = commits(deployment, keyed), f"INSERT INTO {keyed} VALUES (?, ?, 1)"
    with deployment.connection.cursor() as cursor:
        cursor.executemany(insert, [(2, "b"), (3, "c"), (4, "d")])
        assert cursor.rowcount == 3
        cursor.executemany(f"UPDATE {keyed} SET v = ? WHERE id = ?", [("x", 2), ("y", 3)])
        assert cursor.rowcount == 2
        bad = [(5, "e"), (None, "f")]
        assert_fails(AdbcStatusCode.INVALID_ARGUMENT, "id", cursor.executemany, insert, bad)
        assert_fails(AdbcStatusCode.INVALID_ARGUMENT, "parameter", cursor.execute, insert, (5,))
    assert [v for _, v, _ in read(deployment, keyed)] == ["a", "x", "y", "d"]
    assert commits(deployment, keyed) == before + 2


def test_a_plain_connection_writes_at_commit(deployment, keyed):
    insert = f"INSERT INTO {keyed} VALUES (?, 'b', 1)"
    with deployment.connect(autocommit=False) as connection, connection.cursor() as cursor:
        for end, expected in [(connection.rollback, [1]), (connection.commit, [1, 2, 3])]:
            cursor.execute(insert, (2,))
            with connection.cursor() as other:
                other.adbc_ingest(keyed, data([3]), mode="append")
            assert run(connection, f"SELECT count(*) FROM {keyed}") == [(3,)]
            assert len(read(deployment, keyed)) == 1
            end()
            assert [row[0] for row in read(deployment, keyed)] == expected
        run(connection, "COMMIT")
        cursor.execute(insert, (4,))
    assert len(read(deployment, keyed)) == 3


def test_of_two_transactions_on_a_key_the_first_commit_wins(deployment, keyed):
    first, second = (deployment.connect(autocommit=False) for _ in range(2))
    with first, second:
        run(first, f"UPDATE {keyed} SET v = 'first'")
        run(second, f"UPDATE {keyed} SET v = 'second'")
        first.commit()
        with pytest.raises(Error, match="Aborted"):
            second.commit()
        # The driver now has no transaction, and cannot begin another.
        with pytest.raises(Error, match="transaction is gone"), second.cursor() as cursor:
            cursor.adbc_ingest(keyed, data([2]), mode="append")
    assert read(deployment, keyed) == [(1, "first", 1)]


def test_session_options_are_use_and_set(deployment, name):
    deployment.query(f"CREATE DATABASE {name}")
    with deployment.connect() as connection:
        options = connection.adbc_connection
        connection.adbc_current_db_schema = name
        options.set_options(**{"adbc.flight.sql.session.option.grebe.add_columns": "true"})
        run(connection, f"CREATE TABLE {name} {KEYED}")
        with connection.cursor() as cursor:
            cursor.adbc_ingest(name, data([1]).append_column("more", [[7]]), mode="append")
        assert (connection.adbc_current_catalog, connection.adbc_current_db_schema) == (
            "grebe",
            name,
        )
        with pytest.raises(Error, match="nonsense"):
            options.set_options(**{"adbc.flight.sql.session.option.nonsense": "1"})
        assert connection.adbc_get_info()["vendor_name"] == "Grebe"
    assert read(deployment, f"{name}.{name}") == [(1, "a", 1, 7)]


def test_a_schema_is_given_without_running_the_statement(deployment, keyed):
    with deployment.connection.cursor() as cursor:
        assert cursor.adbc_execute_schema(f"SELECT v, 1 / 0 AS n FROM {keyed}").names == ["v", "n"]


def test_cancelling_a_query_frees_its_lock(deployment, keyed):
    with deployment.connect() as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT v, value FROM {keyed}, generate_series(1, 100000000000)")
        # The driver may return before it has asked for the rows, which starts the query.
        assert cursor.fetchone()
        assert deployment.query(f"SHOW LOCKS {keyed}").num_rows == 1
        cursor.adbc_cancel()
        wait_for("no lock", lambda: deployment.query(f"SHOW LOCKS {keyed}").num_rows == 0)
