"""`grebe load` against a server, and through the standby of a cluster with TLS and users."""

import datetime as dt
import gzip
import io
import json
import lzma
import subprocess

import pyarrow as pa
import pytest
from pyarrow import parquet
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
