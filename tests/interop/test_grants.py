"""A guest can do what is granted, and learns nothing of the rest through any statement or call."""

import json
import re

import grebe
import pyarrow as pa
import pytest
from adbc_driver_manager import Error as DriverError
from api import ROOT, connect, grpcurl, until_caught_up, values
from server import SecureCluster, SecureServer, basic, wait_for

# Each names a table as {t}, or its database as {d}.
STATEMENTS = """
SELECT * FROM {t}
SELECT nothing FROM {t}
SELECT 1 WHERE EXISTS (SELECT 1 FROM {t})
WITH c AS (SELECT * FROM {t}) SELECT 1
SELECT * FROM {t} TIMESTAMP AS OF '2001-01-01'
SELECT * FROM hudi_query('{t}', 'read_optimized')
SELECT * FROM hudi_table_changes('{t}', 'cdc', 'earliest')
SELECT * FROM hudi_table_changes('{t}', 'latest_state', 'earliest')
SELECT * FROM grebe_timeline('{t}')
SELECT * FROM grebe_files('{t}')
SELECT * FROM information_schema.schemata
SELECT * FROM information_schema.tables
SELECT * FROM information_schema.columns
SELECT * FROM information_schema.table_sizes
EXPLAIN SELECT * FROM {t}
EXPLAIN ANALYZE DELETE FROM {t}
EXPLAIN CREATE TABLE x LIKE {t}
INSERT INTO {t} VALUES (1)
INSERT OVERWRITE {t} VALUES (1)
UPDATE {t} SET a = 1
DELETE FROM {t}
MERGE INTO {t} USING (SELECT 1) s ON true WHEN MATCHED THEN DELETE
TRUNCATE TABLE {t}
RESTORE TABLE {t} TO TIMESTAMP AS OF now()
COPY {t} TO '/nowhere.csv'
CREATE TABLE {t} (a INT)
CREATE TABLE IF NOT EXISTS {t} (a INT)
CREATE OR REPLACE TABLE {t} AS SELECT 1 AS a
CREATE TABLE x LIKE {t}
CREATE TABLE x USING hudi LOCATION '{d}'
CREATE VIEW {t} AS SELECT 1 AS a
CREATE TEMPORARY VIEW x AS SELECT * FROM {t}
CREATE INDEX i ON {t} (a)
CREATE DATABASE {d}
CREATE SOURCE s FROM KAFKA '127.0.0.1:1' INTO {t} WITH (topic = 't')
ALTER SOURCE s PAUSE
ALTER TABLE {t} ADD COLUMN b INT
ALTER TABLE {t} RENAME TO x
ALTER TABLE {t} SET TBLPROPERTIES ('no_auto_compaction' = 'true')
ALTER TABLE {t} COMPACT 'major'
ALTER TABLE {t} DROP PARTITION (a = 1)
DROP TABLE {t}
DROP TABLE IF EXISTS {t} PURGE
DROP VIEW IF EXISTS {t}
DROP INDEX i ON {t}
DROP DATABASE IF EXISTS {d} CASCADE
DROP SOURCE s
UNDROP TABLE {t}
DETACH TABLE {t}
REFRESH TABLE {t}
MSCK REPAIR TABLE {t}
ANALYZE TABLE {t}
LOCK TABLE {t} SHARED
UNLOCK TABLE {t}
GRANT SELECT ON TABLE {t} TO guest
REVOKE SELECT ON DATABASE {d} FROM reader
KILL QUERY 1
ABORT TRANSACTIONS 1
USE {d}
DESCRIBE EXTENDED {t}
SHOW DATABASES
SHOW TABLES
SHOW TABLES IN {d}
SHOW VIEWS IN {d}
SHOW DROPPED TABLES
SHOW COLUMNS IN {t}
SHOW CREATE TABLE {t}
SHOW TBLPROPERTIES {t}
SHOW INDEXES FROM {t}
SHOW PARTITIONS {t}
SHOW TIMELINE {t}
SHOW FILES {t}
SHOW COMPACTIONS
SHOW COMPACTIONS {t}
SHOW LOCKS
SHOW LOCKS {t}
SHOW LOCKS DATABASE {d}
SHOW TRANSACTIONS
SHOW GRANTS
SHOW GRANTS FOR reader
SHOW SOURCES
SHOW WORKERS
""".strip().splitlines()


@pytest.fixture(scope="module", params=[SecureServer, SecureCluster])
def lake(request, binary, tmp_path_factory):
    with request.param(binary, tmp_path_factory.mktemp("grants")) as server:
        yield server


@pytest.fixture
def admin(lake):
    with connect(lake) as db:
        yield db


@pytest.fixture
def guest(lake, admin):
    with connect(lake, "guest") as db:
        yield db
    for _, privilege, database, table in values(admin, "SHOW GRANTS FOR guest"):
        place = f"TABLE {database}.{table}" if table else f"DATABASE {database}"
        admin.query(f"REVOKE {privilege} ON {place} FROM guest")


def outcome(call, *arguments, **options):
    try:
        return repr(call(*arguments, **options))
    except (grebe.Error, DriverError) as error:
        return f"{type(error).__name__}: {error}"


def procedures(db):
    known = re.search("there are (.*)", outcome(db.query, "CALL nothing()"))[1].split(", ")
    assert "purge_history" in known
    return [f"CALL {it}(table => '{{t}}')" for it in known]


def rpcs():
    """Each method of Grebe's API, and whether its request names a table or a database."""
    text = "".join(it.read_text() for it in (ROOT / "proto/grebe/v1").glob("*.proto"))
    for service, body in re.findall(r"(?ms)^service (\w+) \{(.*?)^\}", text):
        for method, request in re.findall(r"rpc (\w+)\((?:stream )?(\w+)\)", body):
            fields = re.search(rf"(?ms)^message {request} \{{(\}}|.*?^\}})", text)[1]
            yield f"grebe.v1.{service}/{method}", fields


def all_that_a_guest_is_told(lake, database, table):
    name, told = f"{database}.{table}", {}
    with connect(lake, "guest") as db:
        for sql in STATEMENTS + procedures(db):
            told[sql] = outcome(values, db, sql.format(t=name, d=database))
        told["upsert"] = outcome(db.upsert, name, [{"a": 1}])
    for method, fields in rpcs():
        request = (
            {"table": {"database": database, "table": table}} if "TableName table" in fields else {}
        )
        request |= {"database": database} if "string database" in fields else {}
        request |= {"producer_id": "p"} if method.endswith("GetProducer") else {}
        reply = grpcurl(lake, method, request=request, user="guest")
        told[method] = reply.stdout + reply.stderr
    with lake.connect("guest") as link, link.cursor() as cursor:
        told["objects"] = outcome(lambda: link.adbc_get_objects().read_all().to_pylist())
        told["schema"] = outcome(link.adbc_get_table_schema, table, db_schema_filter=database)
        for mode in "append", "create", "create_append", "replace":
            told[mode] = outcome(
                cursor.adbc_ingest, table, pa.table({"a": [1]}), mode, db_schema_name=database
            )
    for page in "/metrics", f"/tables/{database}/{table}":
        told[page] = lake.front.http_get(page, {"authorization": basic("guest")})[:2]
    return told


def test_without_a_grant_every_answer_is_as_if_nothing_existed(lake, admin):
    places = [
        ("vault", "salaries"),
        ("default", "salaries"),
        ("vault", "a_view"),
        ("vault", "gone"),
    ]
    before = [all_that_a_guest_is_told(lake, *it) for it in places]
    assert "PermissionDenied" in before[0]["SELECT * FROM {t}"]
    assert "PermissionDenied" in before[0]["grebe.v1.TableService/GetTable"]

    admin.query("CREATE DATABASE vault")
    for table in "vault.salaries", "salaries", "vault.gone":
        admin.query(f"CREATE TABLE {table} (a INT PRIMARY KEY) TBLPROPERTIES (type = 'mor')")
        admin.query(f"INSERT INTO {table} VALUES (1)")
        admin.query(f"INSERT INTO {table} VALUES (2)")
        admin.query(f"ALTER TABLE {table} COMPACT 'major' AND WAIT")
    admin.query("CREATE VIEW vault.a_view AS SELECT * FROM vault.salaries")
    admin.query("DROP TABLE vault.gone")
    admin.query("GRANT SELECT ON DATABASE vault TO reader")
    with lake.connect(autocommit=False) as busy, busy.cursor() as cursor:
        cursor.execute("LOCK TABLE vault.salaries SHARED")
        cursor.execute("INSERT INTO salaries VALUES (3)")
        for place, expected in zip(places, before, strict=True):
            assert all_that_a_guest_is_told(lake, *place) == expected
        front_page = lake.front.http_get("/", {"authorization": basic("guest")})
        assert front_page[0] == 200
        assert "There are no tables yet" in front_page[1]
        assert "admin" not in front_page[1]
    with connect(lake, "guest") as db:
        assert set(db.query("SHOW QUERIES")["user"].to_pylist()) == {"guest"}
    assert values(admin, "SELECT count(*) FROM vault.salaries") == [2]


def test_the_walk_has_every_statement_of_the_grammar():
    syntax, first_words = ROOT / "crates/sql/src/syntax", set()
    for file, rule in ("parser.rs", "statement"), ("commands.rs", "command"):
        body = re.search(rf"(?ms)fn {rule}\(&mut self\).*?^    }}", (syntax / file).read_text())[0]
        first_words |= set(re.findall(r'(?m)^        (?:} else )?if self\.take\("(\w+)', body))
    assert len(first_words) > 20
    # Procedures are walked by their list, and the other two name nothing.
    assert first_words - {it.split()[0].lower() for it in STATEMENTS} == {"call", "set", "start"}


def refused(db, sql):
    with pytest.raises(grebe.PermissionDenied):
        db.query(sql)


def test_a_grant_on_a_table_gives_just_that(lake, admin, guest, name):
    admin.query(f"CREATE DATABASE {name}")
    for table in "open", "closed":
        admin.query(f"CREATE TABLE {name}.{table} (id INT PRIMARY KEY)")
    admin.query(f"GRANT SELECT ON TABLE {name}.OPEN TO guest")
    assert values(guest, f"SELECT * FROM {name}.open") == []
    assert values(guest, "SHOW DATABASES") == ["default", name]
    assert values(guest, f"SHOW TABLES IN {name}") == ["open"]
    assert values(guest, "SHOW GRANTS") == [("guest", "SELECT", name, "open")]
    assert lake.front.http_get(f"/tables/{name}/open", {"authorization": basic("guest")})[0] == 200
    refused(guest, f"INSERT INTO {name}.open VALUES (1)")
    refused(guest, f"SELECT * FROM {name}.open JOIN {name}.closed USING (id)")

    admin.query(f"GRANT WRITE ON {name}.open TO guest")
    guest.query(f"INSERT INTO {name}.open VALUES (1)")
    guest.upsert(f"{name}.open", [{"id": 2}])
    refused(guest, f"INSERT INTO {name}.open SELECT * FROM {name}.closed")
    refused(guest, f"CREATE TABLE {name}.mine (id INT)")
    refused(guest, f"ALTER TABLE {name}.open RENAME TO {name}.mine")

    # Grants follow a table through a rename and an UNDROP, but pass to no new table of its name.
    admin.query(f"ALTER TABLE {name}.open RENAME TO {name}.renamed")
    admin.query(f"CREATE TABLE {name}.open (id INT)")
    refused(guest, f"SELECT * FROM {name}.open")
    admin.query(f"DROP TABLE {name}.renamed")
    assert values(guest, "SHOW GRANTS") == []
    admin.query(f"UNDROP TABLE {name}.renamed")
    assert sorted(values(guest, f"SELECT * FROM {name}.renamed")) == [1, 2]


def test_a_grant_on_a_database_covers_its_later_tables(lake, admin, guest, name):
    admin.query(f"CREATE DATABASE {name}")
    admin.query(f"GRANT WRITE ON DATABASE {name} TO guest, reader")
    guest.query(f"CREATE TABLE {name}.t AS SELECT 1 AS a")
    with connect(lake, "reader") as reader:
        reader.query(f"INSERT INTO {name}.t VALUES (2)")
        refused(reader, f"CREATE TABLE default.{name} (a INT)")
    refused(guest, f"DROP DATABASE {name} CASCADE")
    admin.query(f"DROP DATABASE {name} CASCADE")
    admin.query(f"CREATE DATABASE {name}")
    refused(guest, f"UNDROP TABLE {name}.t")


def test_a_revoke_ends_prepared_statements_and_subscriptions(lake, admin, guest, name):
    admin.query(f"CREATE TABLE {name} (id INT PRIMARY KEY)")
    admin.query(f"GRANT SELECT ON {name} TO guest")
    sql = f"SELECT * FROM {name} WHERE id = ?"
    with lake.connect("guest") as link, link.cursor() as cursor, guest.subscribe(name) as changes:
        cursor.execute(sql, [1])
        assert cursor.fetchall() == []
        list(until_caught_up(changes))
        admin.query(f"REVOKE SELECT ON {name} FROM guest")
        admin.query(f"INSERT INTO {name} VALUES (1)")
        with pytest.raises(DriverError, match="a grant of SELECT"):
            cursor.execute(sql, [1])
        with pytest.raises(grebe.PermissionDenied):
            list(until_caught_up(changes))


def test_a_view_shows_only_its_own_rows_and_columns(admin, guest, name):
    admin.query(f"CREATE TABLE {name} (id INT PRIMARY KEY, code STRING, land STRING, pay INT)")
    admin.query(f"INSERT INTO {name} VALUES (1, '7', 'no', 10), (2, 'hidden', 'se', 20)")
    admin.query(f"CREATE TABLE {name}_lands AS SELECT 'no' AS land")
    conditions = "land = 'no'", "upper(land) LIKE 'N%'", f"land IN (SELECT * FROM {name}_lands)"
    for number, condition in enumerate(conditions):
        view = f"{name}_{number}"
        admin.query(f"CREATE VIEW {view} AS SELECT id, code FROM {name} WHERE {condition}")
        admin.query(f"GRANT SELECT ON {view} TO guest")
        assert values(guest, f"SELECT * FROM {view}") == [(1, "7")]
        # Each of these fails on the hidden row, if it ever meets it.
        for test in "CAST(code AS INT) = 7", "1 / (id - 2) = -1":
            assert values(guest, f"SELECT id FROM {view} WHERE {test}") == [1]
            joined = f"SELECT v.id FROM {view} v JOIN range(3) r ON v.id = r.value AND {test}"
            assert values(guest, joined) == [1]
        later = f"SELECT 1 FROM {view} b WHERE b.id > a.id OR b.code = 'x'"
        later = f"SELECT id FROM {view} a WHERE NOT EXISTS ({later})"
        assert values(guest, later) == [1]
        refused(guest, f"EXPLAIN ANALYZE SELECT * FROM {view}")
    refused(guest, f"SELECT * FROM {name}")


def test_a_guests_view_works_only_while_the_guest_may_read_its_tables(admin, guest, name):
    admin.query(f"CREATE DATABASE {name}")
    admin.query(f"CREATE TABLE {name} AS SELECT 1 AS a")
    admin.query(f"GRANT WRITE ON DATABASE {name} TO guest")
    create = f"CREATE VIEW {name}.v AS SELECT * FROM default.{name}"
    refused(guest, create)
    admin.query(f"GRANT SELECT ON {name} TO guest")
    guest.query(create)
    assert values(guest, f"SELECT * FROM {name}.v") == [1]
    admin.query(f"REVOKE SELECT ON {name} FROM guest")
    refused(guest, f"SELECT * FROM {name}.v")

    admin.query(f"CREATE VIEW {name}.names AS SELECT table_name FROM information_schema.tables")
    assert sorted(values(guest, f"SELECT * FROM {name}.names")) == ["names", "v"]


def test_grants_outlast_a_failover_and_are_logged(binary, tmp_path):
    with SecureCluster(binary, tmp_path, "--log-format=json", lease_seconds=3) as cluster:
        with connect(cluster) as admin:
            for table in "a", "b":
                admin.query(f"CREATE TABLE {table} AS SELECT 1 AS n")
                admin.query(f"GRANT SELECT ON {table} TO guest")
            admin.query("REVOKE ALL ON b FROM guest")
        cluster.leader.kill()
        with connect(cluster, "guest") as guest:
            assert wait_for("a new leader", lambda: values(guest, "SHOW TABLES")) == ["a"]
            refused(guest, "SELECT * FROM b")
        lines = [it for it in cluster.log.read_text().splitlines() if "REVOKE ALL" in it]
        assert "admin" in json.dumps(json.loads(lines[0]))
