"""`grebe load` against a server, and through the standby of a cluster with TLS and users."""

import datetime as dt
import gzip
import io
import json
import lzma
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from pyarrow import dataset, parquet
from server import PASSWORDS, clean_environment


@pytest.fixture
def load(deployment, name):
    """Loads standard input, or the files among the arguments. Gives what it printed."""

    def run(*arguments, stdin=b"", fails=False, variables=None):
        done = subprocess.run(
            [deployment.binary, "load", name, *arguments],
            env=clean_environment() | deployment.client_env | (variables or {}),
            input=stdin,
            capture_output=True,
            check=False,
        )
        assert done.returncode == int(fails), done.stderr
        return (done.stdout + done.stderr).decode()

    return run


def values(deployment, sql):
    return [tuple(row.values()) for row in deployment.query(sql).to_pylist()]


def commits(deployment, name):
    return deployment.query(f"SHOW TIMELINE {name}").num_rows


def test_files_of_each_format_create_and_change_a_table(deployment, load, name, tmp_path):
    def content():
        return values(deployment, f"SELECT * FROM {name} ORDER BY 1")

    (tmp_path / "a.csv").write_text(
        "Bestellungen\r\n\r\nOrder Id;zip;total;day\r\n1;01234;1.234,5;31.01.2024\r\n", "utf-16"
    )
    (tmp_path / "b.tsv.xz").write_bytes(
        lzma.compress(b"day\tzip\ttotal\torder_id\n\t99999\t2\t2\n")
    )
    files = tmp_path / "a.csv", tmp_path / "b.tsv.xz"
    said = load(*files, "--create", "--key", "Order Id", "--type", "mor")
    assert "2 rows from 2 files" in said
    assert "above the header on line 3" in said
    day = dt.date(2024, 1, 31)
    assert content() == [(1, "01234", 1234.5, day), (2, "99999", 2.0, None)]

    before = commits(deployment, name)
    load("-", "--partial", stdin=gzip.compress(b'{"order_id": 1, "total": 7}\n'))
    assert content()[0] == (1, "01234", 7.0, day)
    assert commits(deployment, name) == before + 1

    noted = b"order_id,note\n2,fragile\n"
    assert "--add-columns" in load("-", stdin=noted, fails=True)
    load("-", "--partial", "--add-columns", stdin=noted)
    assert content() == [(1, "01234", 7.0, day, None), (2, "99999", 2.0, None, "fragile")]

    load("-", "--op", "delete", stdin=b"order_id\n1\n")
    assert [row[0] for row in content()] == [2]
    file = io.BytesIO()
    parquet.write_table(pa.table({"order_id": [3], "other": [1]}), file)
    load("-", "--op", "overwrite", "--ignore-unknown", stdin=gzip.compress(file.getvalue()))
    assert content() == [(3, None, None, None, None)]


def test_a_load_that_stops_changes_nothing(deployment, load, name):
    assert "NOT_FOUND" in load("-", stdin=b"id\n1\n", fails=True)
    ambiguous = b"id,day\n1,01/02/2024\n"
    said = load("-", "--create", stdin=ambiguous, fails=True)
    assert said.startswith("INVALID_ARGUMENT: standard input, line 2, column day: ")
    load("-", "--create", "--key", "id", "--date-order", "dmy", stdin=ambiguous)
    before = commits(deployment, name)

    # Two batches have been sent by the time that the last row is refused.
    late = b"id,day\n" + b"".join(b"%d,\n" % it for it in range(40_000)) + b"x,\n"
    assert "line 40002, column id" in load("-", stdin=late, fails=True)
    for form in "csv", "jsonl":
        assert "is empty" in load("-", "--op", "overwrite", "--format", form, fails=True)
    assert "0 rows" in load("-", "--format", "debezium")
    if deployment.user:
        reader = {"GREBE_USER": "reader", "GREBE_PASSWORD": PASSWORDS["reader"]}
        assert "PERMISSION_DENIED" in load("-", stdin=b"id\n2\n", fails=True, variables=reader)
        wrong = {"GREBE_PASSWORD": "wrong"}
        assert "UNAUTHENTICATED" in load("-", stdin=b"id\n2\n", fails=True, variables=wrong)
    assert values(deployment, f"SELECT * FROM {name}") == [(1, dt.date(2024, 2, 1))]
    assert commits(deployment, name) == before


def test_debeziums_events_are_applied_and_can_be_applied_again(deployment, load, name, kind):
    def events(first_lsn, *changes):
        lines = []
        for lsn, (op, before, after) in enumerate(changes, first_lsn):
            lines.append({"before": before, "after": after, "op": op, "source": {"lsn": lsn}})
            lines += [None] * (op == "d")
        return "".join(json.dumps(it) + "\n" for it in lines).encode()

    def row(key, city):
        return {"id": key, "city": city}

    first = events(1, *(("r", None, row(key, "a")) for key in (1, 2, 3)), ("d", row(3, None), None))
    second = events(
        5,
        ("u", None, row(1, "b")),
        ("d", row(2, None), None),
        ("c", None, row(3, "c")),
    )
    create = f"--create --type {kind} --key id --partition-by city --ordering __source_lsn"
    load("-", "--format", "debezium", *create.split(), stdin=first)
    content = f"SELECT id, city FROM {name} ORDER BY id"
    assert values(deployment, content) == [(1, "a"), (2, "a")]
    for again in second, first:
        load("-", "--format", "debezium", *create.split(), stdin=again)
        assert values(deployment, content) == [(1, "b"), (3, "c")]


def event(op, row, lsn=1):
    side = "before" if op == "d" else "after"
    fields = {"before": None, "after": None, side: row, "op": op, "source": {"lsn": lsn}}
    return json.dumps(fields).encode() + b"\n"


UNAVAILABLE = "__debezium_unavailable_value"


def test_values_that_debezium_leaves_out_stay(deployment, load, name, kind):
    deployment.query(
        f"CREATE TABLE {name} (id STRING, day DATE, n INT, body STRING NOT NULL, list ARRAY<INT>, "
        f"tags MAP<STRING, STRING>) TBLPROPERTIES (type = '{kind}', primaryKey = 'id,day')"
    )
    whole = {"body": "long", "list": [4, 5], "tags": {"b": "1", "a": None}}
    left_out = {
        "body": UNAVAILABLE,
        "list": list(UNAVAILABLE.encode()),
        "tags": {UNAVAILABLE: UNAVAILABLE},
    }

    def change(op, key, n, rest):
        return event(op, {"id": key, "day": 1, "n": n} | rest)

    def apply(*changes, flags=(), fails=False):
        return load("-", "--format", "debezium", *flags, stdin=b"".join(changes), fails=fails)

    def holds(key, n):
        rows = values(deployment, f"SELECT id, n, body, list, tags FROM {name}")
        return rows == [(key, n, "long", [4, 5], [("b", "1"), ("a", None)])]

    key = "it's \\"
    apply(change("c", key, 1, whole), change("u", key, 2, left_out))
    assert holds(key, 2)
    before = commits(deployment, name)
    apply(change("u", key, 3, left_out | {"extra": 1}), flags=["--add-columns"])
    assert holds(key, 3)
    assert commits(deployment, name) > before
    apply(change("d", key, None, {}), change("c", "new", 4, left_out))
    assert holds("new", 4)
    assert "left its value out" in apply(change("u", "other", 5, left_out), fails=True)
    assert holds("new", 4)


def test_loads_at_once_lose_none_of_each_others_values(deployment, load, name):
    columns = "abcd"
    deployment.query(
        f"CREATE TABLE {name} (id INT PRIMARY KEY, {' STRING, '.join(columns)} STRING)"
    )
    deployment.query(f"INSERT INTO {name} (id) VALUES (1)")

    def set_column(column):
        row = {"id": 1} | dict.fromkeys(columns, UNAVAILABLE) | {column: column}
        load("-", "--format", "debezium", stdin=event("u", row))

    with ThreadPoolExecutor(len(columns)) as pool:
        list(pool.map(set_column, columns))
    assert values(deployment, f"SELECT * FROM {name}") == [(1, *columns)]


def test_a_delete_with_made_up_values_is_refused_by_its_cause(deployment, load, name):
    flags = "-", "--format", "debezium", "--create", "--key", "id", "--ordering", "version"
    paid = {"id": 1, "state": "paid", "version": 5}
    load(*flags, stdin=event("c", paid))
    made_up = event("d", {"id": 1, "state": "new", "version": 0})
    assert "REPLICA IDENTITY FULL" in load(*flags, stdin=made_up, fails=True)
    load(*flags, stdin=event("d", paid))
    assert values(deployment, f"SELECT * FROM {name}") == []


def test_changes_and_snapshots_apply_whatever_their_lsns(deployment, load, name):
    deployment.query(
        f"CREATE TABLE {name} (id INT PRIMARY KEY, v STRING, __source_lsn BIGINT) "
        "TBLPROPERTIES (orderingFields = '__source_lsn')"
    )
    for op, lsn in [("r", 100), ("u", 90), ("r", None), ("u", 95)]:
        load("-", "--format", "debezium", stdin=event(op, {"id": 1, "v": f"{op}{lsn}"}, lsn))
        assert values(deployment, f"SELECT v FROM {name}") == [(f"{op}{lsn}",)]


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_the_folders_that_pyarrow_writes_become_columns(deployment, load, name, tmp_path, form):
    days = [dt.date(2024, 1, day) for day in (1, 2, 3)]
    rows = pa.table({"id": [1, 1, 1], "day": days, "area": ["a/b=서 %", None, "007"]})
    folders = {"partitioning": ["day", "area"], "partitioning_flavor": "hive"}
    dataset.write_dataset(rows, tmp_path, format=form, **folders)
    load(*tmp_path.glob("*/*/*"), "--create", "--key", "id", "--partition-by", "day")
    assert deployment.query(f"SELECT * FROM {name} ORDER BY day").to_pylist() == rows.to_pylist()


TEXTS = [" A", "A ", "A", "e\u0301", "é", "NULL", "\\N", "k", "\ufeffa\n\ufeffb\r", '"\\', "a;b"]


@pytest.mark.parametrize("form", ["csv", "json"])
def test_what_sql_prints_loads_back(deployment, load, name, form):
    texts = [*TEXTS, "Total"]

    def cycle(items, kind):
        return pa.array([items[row % len(items)] for row in range(len(texts))], kind)

    record = pa.struct([("a", pa.string()), ("at", pa.timestamp("us", "UTC")), ("b", pa.binary())])
    odd = ["a, b", "", None, "NULL", " ", '\\"]: ', "e\u0301"]
    floats = [0.1, -0.0, 1e300, 5e-324, float("inf"), float("nan"), 1.234, None]
    rows = pa.table(
        {
            "k": texts,
            "text": cycle([*odd, "\\N", "\t"], pa.string()),
            "list": cycle([odd, [], None, ["a", "b"]], pa.list_(pa.string())),
            "numbers": cycle([floats], pa.list_(pa.float64())),
            "map": cycle(
                [[("a: b", None), (" ", "")], [], None], pa.map_(pa.string(), pa.string())
            ),
            "record": cycle([{"a": "}", "at": 1, "b": b"\0"}, {}, None], record),
            "bytes": cycle([b"", b"\x00\xff", None], pa.binary()),
            "ratio": cycle(floats, pa.float64()),
            "single": cycle([0.1, 3e38], pa.float32()),
            "price": cycle([0, -1234], pa.int32()).cast(pa.decimal128(38, 3)),
            "day": cycle([0, -800_000, 3_000_000], pa.date32()),
            "wall": cycle([-1, 2**58], pa.timestamp("us")),
            "instant": cycle([1, 1_700_000_000_000_000], pa.timestamp("us", "UTC")),
        }
    )
    deployment.ingest(f"{name}_from", rows, mode="create")
    columns = values(deployment, f"DESCRIBE {name}_from")
    declared = ", ".join(f"`{column[0]}` {column[1]}" for column in columns)
    deployment.query(f"CREATE TABLE {name} ({declared}) TBLPROPERTIES (primaryKey = 'k')")

    def printed(table):
        query = f"SELECT * FROM {table} ORDER BY k = 'Total', k"
        command = [deployment.binary, "sql", "--format", form, "-c", query]
        return subprocess.check_output(command, env=clean_environment() | deployment.client_env)

    def content(table):
        found = deployment.query(f"SELECT * FROM {table} ORDER BY k")
        counts = {"day": pa.int32(), "wall": pa.int64()}
        return [
            repr(column.cast(counts.get(name, column.type)).to_pylist())
            for name, column in zip(found.column_names, found.columns, strict=True)
        ]

    load("-", stdin=printed(f"{name}_from"))
    assert content(name) == content(f"{name}_from")
