"""A mirror has PostgreSQL's rows, whatever is done to them, and does PostgreSQL no harm."""

import datetime as dt
import subprocess
import uuid
from decimal import Decimal
from urllib.parse import quote

import pytest
from adbc_driver_flightsql import dbapi
from postgres import PASSWORD, Postgres
from processes import within_promise
from server import Server, clean_environment, wait_for
from sources import await_status, status

# Too random to compress, so it is stored out of line.
LARGE = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 200))"
ITEMS = """CREATE TABLE items (id INT PRIMARY KEY, name TEXT, n BIGINT);
    INSERT INTO items SELECT i, 'item ' || i, i FROM generate_series(1, 100) i;"""


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture
def mirror(postgres, server):
    """Gives a database with this script run, once its mirror streams."""
    made = []

    def start(script, **options):
        made.append(database := postgres.database(script))
        database.mirror_in(server, **options)
        await_status(server, database.name, "streaming")
        return database

    yield start
    for database in made:
        server.query(f"DROP SOURCE IF EXISTS {database.name}")


def copies(server, database):
    """How often the table `items` was overwritten."""
    timeline = server.query(f"SHOW TIMELINE {database.name}.items").to_pylist()
    return sum(row["action"] == "replacecommit" for row in timeline)


def test_a_copy_and_then_changes(postgres, deployment):
    shop = postgres.database(f"""{ITEMS} CREATE SCHEMA sales;
        CREATE TABLE sales.lines (a TEXT, b INT, note TEXT, PRIMARY KEY (a, b));
        INSERT INTO sales.lines VALUES ('é', 1, E'tab\\t line\\n back\\\\ \\\\N'), ('x', 2,
        NULL), ('y', 3, '');
        CREATE TABLE empty (id INT PRIMARY KEY)""")
    shop.mirror_in(deployment)
    shop.await_equal(deployment, "items", "sales.lines", "empty")
    shop.run("""UPDATE items SET n = -n WHERE id < 10; DELETE FROM items WHERE id > 90;
        UPDATE items SET id = id + 1000 WHERE id % 7 = 0; INSERT INTO items VALUES (7, 'again', 0);
        UPDATE sales.lines SET b = 9 WHERE a = 'é'; INSERT INTO empty VALUES (1)""")
    shop.await_equal(deployment, "items", "sales.lines", "empty")
    row = wait_for(
        "no lag", lambda: (it := status(deployment, shop.name))["lag_seconds"] == 0 and it
    )
    assert (row["state"], row["error"]) == ("streaming", None)
    assert "/" in row["position"]
    deployment.query(f"DROP SOURCE {shop.name}")
    assert shop.rows("SELECT FROM pg_replication_slots WHERE database = current_database()") == []
    assert shop.rows("SELECT FROM pg_publication") == []
    deployment.query(f"DELETE FROM {shop.name}.items")


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_large_values_that_an_update_leaves_alone(mirror, server, identity):
    shop = mirror(f"""CREATE TABLE items (id INT PRIMARY KEY, a TEXT, b TEXT, n INT);
        ALTER TABLE items REPLICA IDENTITY {identity};
        INSERT INTO items SELECT i, i || {LARGE}, i || {LARGE}, 0 FROM generate_series(1, 80) i""")
    for script in [
        "UPDATE items SET n = 1",
        (
            "UPDATE items SET a = 'small' WHERE id < 5; UPDATE items SET b = NULL"
            " WHERE id BETWEEN 3 AND 8"
        ),
        "UPDATE items SET id = id + 100",
        # Keys trade places, and a new row takes one that was just left.
        """UPDATE items SET id = 0 WHERE id = 110; UPDATE items SET id = 110 WHERE id = 111;
            UPDATE items SET id = 111 WHERE id = 0; UPDATE items SET n = 2 WHERE id = 111""",
        f"""UPDATE items SET id = 1 WHERE id = 120; INSERT INTO items VALUES (120, {LARGE},
            {LARGE}, 3);
            UPDATE items SET id = 2, n = 4 WHERE id = 120; UPDATE items SET n = 5""",
    ]:
        shop.run(script)
        shop.await_equal(server, "items")
    assert copies(server, shop) == 0


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("UUID", uuid.UUID(int=1), uuid.UUID(int=2)),
        ("TEXT", "it's \\ `a`", "b"),
        ("DATE", "2024-01-31", "0001-01-01"),
        ("TIMESTAMP", "2024-01-31 10:00:00.000001", "2300-01-01"),
        ("TIMESTAMPTZ", "2024-01-31 10:00+02", "1900-01-01"),
        ("NUMERIC(20,2)", "-1.5", "2"),
        ("BOOLEAN", "t", "f"),
        ("BYTEA", "a", "b"),
    ],
)
def test_a_large_value_follows_a_key_of_any_type(mirror, server, kind, old, new):
    shop = mirror(f"""CREATE TABLE items (id {kind} PRIMARY KEY, note TEXT);
        INSERT INTO items VALUES ($${old}$$, {LARGE})""")
    read = f"SELECT * FROM {shop.name}.items"
    [before] = server.query(read).to_pylist()
    shop.run(f"UPDATE items SET id = $${new}$$")
    [after] = wait_for("the key", lambda: (it := server.query(read).to_pylist()) != [before] and it)
    assert (after["note"], copies(server, shop)) == (before["note"], 0)


def test_a_key_that_is_stored_out_of_line(mirror, server):
    shop = mirror(f"""CREATE TABLE items (id TEXT PRIMARY KEY, n INT);
        INSERT INTO items VALUES (left({LARGE}, 2500), 0)""")
    shop.run("UPDATE items SET n = 1")
    shop.await_equal(server, "items")


def test_a_table_without_a_key_is_a_multiset(mirror, server):
    shop = mirror(f"""CREATE TABLE items (a INT, b TEXT, c INT[], d UUID);
        ALTER TABLE items REPLICA IDENTITY FULL;
        INSERT INTO items VALUES (1, 'x', '{{1}}'), (1, 'x', '{{1}}'), (1, 'x', '{{1}}'), (NULL,
        NULL, NULL), (2, {LARGE}, NULL);
        INSERT INTO items VALUES (7, NULL, NULL, gen_random_uuid())""")
    shop.run("""DELETE FROM items WHERE ctid = (SELECT min(ctid) FROM items) OR a = 7;
        UPDATE items SET a = 3 WHERE a = 2;
        INSERT INTO items VALUES (4), (4); UPDATE items SET a = 5 WHERE a = 4 OR a IS NULL""")
    shop.await_equal(server, "items")
    assert copies(server, shop) == 0


def test_partitions(mirror, server):
    shop = mirror("""CREATE TABLE items (id INT, kind INT, n INT, PRIMARY KEY (id, kind))
        PARTITION BY LIST (kind);
        CREATE TABLE zero PARTITION OF items FOR VALUES IN (0);
        CREATE TABLE one (n INT, kind INT NOT NULL, id INT NOT NULL); ALTER TABLE items ATTACH
        PARTITION one FOR VALUES IN (1);
        INSERT INTO items SELECT i, i % 2, -i FROM generate_series(1, 20) i""")
    for script in [
        "UPDATE items SET kind = 1 - kind, n = 7 WHERE id < 6",
        "TRUNCATE zero",
        """CREATE TABLE two (LIKE items); INSERT INTO two VALUES (1, 2, 3);
            ALTER TABLE items ATTACH PARTITION two FOR VALUES IN (2)""",
        "ALTER TABLE items DETACH PARTITION one",
    ]:
        shop.run(script)
        shop.await_equal(server, "items")


def test_columns_are_added_and_dropped_without_a_copy(mirror, server):
    shop = mirror(ITEMS)
    for script in [
        "ALTER TABLE items ADD price NUMERIC(6,2), ADD tags TEXT[]",
        "UPDATE items SET price = 1.5, tags = '{a}' WHERE id = 1",
        (
            "UPDATE items SET n = 0; ALTER TABLE items DROP n; UPDATE items SET name = 'b'"
            " WHERE id < 9"
        ),
        "ALTER TABLE items ADD code VARCHAR(3); INSERT INTO items (id, code) VALUES (0, 'abc')",
        (
            "ALTER TABLE items ALTER code TYPE VARCHAR(9); UPDATE items SET code = 'abcdefg'"
            " WHERE id = 2"
        ),
    ]:
        shop.run(script)
        shop.await_equal(server, "items")
    assert copies(server, shop) == 0


@pytest.mark.parametrize("is_behind", [False, True])
@pytest.mark.parametrize(
    "script",
    [
        "ALTER TABLE items ADD level INT NOT NULL DEFAULT 7",
        "ALTER TABLE items ADD luck FLOAT8 DEFAULT random()",
        "ALTER TABLE items RENAME name TO title",
        "ALTER TABLE items ALTER id TYPE BIGINT, ALTER n TYPE NUMERIC(30,3)",
        "ALTER TABLE items ALTER n TYPE BIGINT USING n * 2",
        "ALTER TABLE items DROP n; ALTER TABLE items ADD n BIGINT",
        """ALTER TABLE items RENAME n TO m; UPDATE items SET m = 5 WHERE id = 50;
            ALTER TABLE items RENAME m TO n""",
        "ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (name)",
        "TRUNCATE items; INSERT INTO items VALUES (3, 'only', 3)",
        "DROP TABLE items; CREATE TABLE items (id INT PRIMARY KEY); INSERT INTO items VALUES (2)",
    ],
)
def test_what_the_stream_cannot_say(mirror, server, script, is_behind):
    shop = mirror(f"{ITEMS} CREATE TABLE other (id INT PRIMARY KEY)")
    if is_behind:
        server.query(f"ALTER SOURCE {shop.name} PAUSE")
    shop.run("UPDATE items SET n = n + 1; INSERT INTO other VALUES (1)")
    shop.run(script)
    shop.run("DELETE FROM items WHERE id = 1; INSERT INTO other VALUES (2)")
    if is_behind:
        server.query(f"ALTER SOURCE {shop.name} RESUME")
    shop.await_equal(server, "items", "other")


UTC = dt.UTC
ID = uuid.UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")
# PostgreSQL's type and value, and Grebe's.
VALUES = [
    ("bool", "t", "BOOLEAN", True),
    ("int2", "-32768", "SMALLINT", -32768),
    ("int8", "-9223372036854775808", "BIGINT", -(2**63)),
    ("oid", "4294967295", "BIGINT", 2**32 - 1),
    ("float4", "-Infinity", "FLOAT", float("-inf")),
    ("float8", "0.30000000000000004", "DOUBLE", 0.1 + 0.2),
    ("float8", "NaN", "DOUBLE", float("nan")),
    (
        "numeric(38,10)",
        "-1234567890123456789012345678.0123456789",
        "DECIMAL(38,10)",
        Decimal("-1234567890123456789012345678.0123456789"),
    ),
    ("numeric(4,4)", "0.0012", "DECIMAL(4,4)", Decimal("0.0012")),
    ("numeric(5,2)", "NaN", "STRING", "NaN"),
    ("numeric(40)", "1", "STRING", "1"),
    ("numeric", "1.50", "STRING", "1.50"),
    ("char(3)", "a", "STRING", "a  "),
    ("bytea", "\\x00ff", "BINARY", b"\0\xff"),
    ("bytea", "", "BINARY", b""),
    ("date", "0001-01-01", "DATE", dt.date(1, 1, 1)),
    ("date", "infinity", "DATE", dt.date(9999, 12, 31)),
    ("date", "0044-03-15 BC", "STRING", "0044-03-15 BC"),
    ("date", "10000-01-01", "STRING", "10000-01-01"),
    ("timestamp", "-infinity", "TIMESTAMP_NTZ", dt.datetime(1, 1, 1)),
    (
        "timestamp",
        "2300-01-02 03:04:05.000006",
        "TIMESTAMP_NTZ",
        dt.datetime(2300, 1, 2, 3, 4, 5, 6),
    ),
    (
        "timestamptz",
        "2024-01-02 03:04:05+02",
        "TIMESTAMP",
        dt.datetime(2024, 1, 2, 1, 4, 5, tzinfo=UTC),
    ),
    ("time", "23:59:59.999999", "TIME", dt.time(23, 59, 59, 999999)),
    ("time", "24:00", "STRING", "24:00:00"),
    ("timetz", "03:04+02", "STRING", "03:04:00+02"),
    ("interval", "-14 months 3 days -00:00:01.000001", "INTERVAL", (-14, 3, -1_000_001_000)),
    ("interval", "9000000 hours", "STRING", "PT9000000H"),
    ("uuid", str(ID), "UUID", ID),
    ("jsonb", '{"b":1, "a":[]}', "STRING", '{"a": [], "b": 1}'),
    ("inet", "10.0.0.1/8", "STRING", "10.0.0.1/8"),
    ("int4range", "[1,2]", "STRING", "[1,3)"),
    ("mood", "calm", "STRING", "calm"),
    ("price", "1.5", "DECIMAL(6,2)", Decimal("1.50")),
    ("price[]", "{1,NULL}", "ARRAY<DECIMAL(6,2)>", [Decimal("1.00"), None]),
    (
        "text[]",
        '{"a b","NULL",NULL,"","q\\"\\\\",é}',
        "ARRAY<STRING>",
        ["a b", "NULL", None, "", 'q"\\', "é"],
    ),
    ("bytea[]", '{"\\\\x01"}', "ARRAY<BINARY>", [b"\1"]),
    ("int4[]", "{}", "ARRAY<INT>", []),
    ("int4[]", "{{1},{2}}", "STRING", "{{1},{2}}"),
    ("int4[]", "[0:0]={1}", "STRING", "[0:0]={1}"),
    ("box[]", "{(1,1),(0,0);(2,2),(0,0)}", "STRING", "{(1,1),(0,0);(2,2),(0,0)}"),
]


@pytest.mark.parametrize("way", ["copy", "stream"])
def test_every_value_keeps_its_meaning(mirror, server, way):
    columns = ", ".join(f"c{at} {kind}" for at, (kind, *_) in enumerate(VALUES))
    values = ", ".join(f"$${text}$$" for _, text, *_ in VALUES)
    insert = f"INSERT INTO t VALUES (1, {values}); INSERT INTO t VALUES (2);"
    shop = mirror(f"""CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN price AS NUMERIC(6,2);
        CREATE TABLE t (id INT PRIMARY KEY, {columns}); {insert if way == "copy" else ""}""")
    if way == "stream":
        shop.run(insert)
    read = f"SELECT * EXCEPT (id) FROM {shop.name}.t ORDER BY id"
    wait_for("the rows", lambda: server.query(read).num_rows == 2)
    # The second time, no value makes its table be copied.
    for _ in range(2):
        full, empty = server.query(read).to_pylist()
        types = server.query(f"DESCRIBE {shop.name}.t")["data_type"].to_pylist()[1:]
        for case, kind, value in zip(VALUES, types, full.values(), strict=True):
            assert (kind, value) == case[2:] or (kind, repr(value)) == (case[2], "nan"), case
        assert set(empty.values()) == {None}
        shop.run("UPDATE t SET id = id + 10")
        [(first,)] = shop.rows("SELECT min(id) FROM t")
        moved = f"SELECT 1 FROM {shop.name}.t WHERE id = {first}"
        wait_for("the update", lambda moved=moved: server.query(moved).num_rows)


def test_a_renamed_label_of_an_enum(mirror, server):
    shop = mirror("""CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE items (id INT PRIMARY KEY,
        m mood);
        INSERT INTO items VALUES (1, 'calm')""")
    shop.run("ALTER TYPE mood RENAME VALUE 'calm' TO 'quiet'")
    shop.await_equal(server, "items")


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("CREATE TABLE t (a INT)", 'ALTER TABLE "public"."t" REPLICA IDENTITY FULL'),
        ("CREATE TABLE t (a INT PRIMARY KEY DEFERRABLE)", "not deferrable"),
        (
            "CREATE TABLE t (a INT PRIMARY KEY); ALTER TABLE t REPLICA IDENTITY NOTHING",
            "no replica",
        ),
        (
            "CREATE TABLE t (a INT PRIMARY KEY, b INT GENERATED ALWAYS AS (a) STORED)",
            "b is generated",
        ),
        ("CREATE UNLOGGED TABLE t (a INT PRIMARY KEY)", "unlogged"),
        ("CREATE TABLE t (a INT) PARTITION BY LIST (a)", "needs a primary key"),
        ('CREATE TABLE t (a INT PRIMARY KEY, "A" INT)', "public.t cannot be mirrored"),
        ('CREATE TABLE t (a INT PRIMARY KEY); CREATE TABLE "T" (a INT PRIMARY KEY)', "already"),
    ],
)
def test_a_table_that_cannot_be_mirrored_is_refused_by_name(postgres, server, script, reason):
    shop = postgres.database(script)
    with pytest.raises(dbapi.Error, match=reason):
        shop.mirror_in(server)
    assert shop.rows("SELECT FROM pg_publication") == []


def test_a_table_that_loses_its_key_is_unpublished(mirror, server):
    shop = mirror(f"{ITEMS} CREATE TABLE other (id INT PRIMARY KEY)")
    shop.run("ALTER TABLE items DROP CONSTRAINT items_pkey")
    await_status(server, shop.name, "streaming", "public.items is no longer mirrored")
    wait_for("the publication", lambda: len(shop.rows("SELECT FROM pg_publication_rel")) == 1)
    shop.run("UPDATE items SET n = 0; INSERT INTO other VALUES (1)")
    shop.await_equal(server, "other")
    shop.run("ALTER TABLE items ADD PRIMARY KEY (id)")
    shop.await_equal(server, "items")


def test_tables_come_and_go_and_only_the_source_writes_them(mirror, server):
    shop = mirror(
        f"{ITEMS} CREATE TABLE later AS TABLE items; ALTER TABLE later ADD PRIMARY KEY (id)",
        tables="items",
    )
    items = f"{shop.name}.items"
    for sql in [
        f"INSERT INTO {items} (id) VALUES (0)",
        f"DELETE FROM {items}",
        f"TRUNCATE {items}",
        f"DROP TABLE {items}",
        f"ALTER TABLE {items} ADD COLUMN x INT",
        f"ALTER TABLE {items} RENAME TO other",
        f"CREATE OR REPLACE TABLE {items} AS SELECT 1 AS a",
        f"CALL rollback_to_savepoint(table => '{items}')",
        f"DROP DATABASE {shop.name} CASCADE",
    ]:
        with pytest.raises(dbapi.Error, match=f"written by the source {shop.name}"):
            server.query(sql)
    server.query(f"ALTER SOURCE {shop.name} ADD TABLE later")
    shop.run("UPDATE later SET n = 0; UPDATE items SET n = 1")
    shop.await_equal(server, "items", "later")
    server.query(f"ALTER SOURCE {shop.name} DROP TABLE items")
    shop.run("UPDATE later SET n = 2; UPDATE items SET n = 2")
    shop.await_equal(server, "later")
    assert server.query(f"SELECT DISTINCT n FROM {items}").to_pylist() == [{"n": 1}]
    with pytest.raises(dbapi.Error, match="it would replace"):
        server.query(f"ALTER SOURCE {shop.name} ADD TABLE items")


def test_the_slot_moves_on_while_the_tables_are_idle(mirror, server):
    shop = mirror(f"{ITEMS} CREATE TABLE noise (n INT)", tables="items")
    shop.run("INSERT INTO noise SELECT generate_series(1, 1000)")
    [(end,)] = shop.rows("SELECT pg_current_wal_lsn()::text")
    passed = (
        f"SELECT FROM pg_replication_slots WHERE database = current_database()"
        f" AND confirmed_flush_lsn >= '{end}'"
    )
    wait_for("the slot", lambda: shop.rows(passed))
    stored = status(server, shop.name)["position"]
    assert shop.rows(f"SELECT '{stored}'::pg_lsn >= '{end}'") == [(True,)]


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ("pg_drop_replication_slot(slot_name)", "the slot is gone"),
        ("pg_replication_slot_advance(slot_name, pg_current_wal_lsn())", "moved past changes"),
    ],
)
def test_a_gap_stops_the_source_until_resync(mirror, server, damage, reason):
    shop = mirror(ITEMS)
    server.query(f"ALTER SOURCE {shop.name} PAUSE")
    assert status(server, shop.name)["state"] == "paused"
    shop.run("UPDATE items SET n = 0")
    idle = "FROM pg_replication_slots WHERE database = current_database() AND NOT active"
    wait_for("the slot's release", lambda: shop.rows(f"SELECT {damage}::text {idle}"))
    server.query(f"ALTER SOURCE {shop.name} RESUME")
    assert (
        f"ALTER SOURCE {shop.name} RESYNC"
        in await_status(server, shop.name, "failed", reason)["error"]
    )
    assert f'grebe_source_error{{source="{shop.name}"}} 1' in server.http_get("/metrics")[1]
    assert reason in server.http_get("/")[1]
    server.query(f"ALTER SOURCE {shop.name} RESYNC")
    shop.await_equal(server, "items")


def test_each_missing_right_gives_its_statement_and_no_password_is_kept(postgres, binary, tmp_path):
    shop = postgres.database(f"{ITEMS} CREATE ROLE ann LOGIN PASSWORD '{PASSWORD}'")
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets/pg").write_text(f"{PASSWORD}\n")
    (tmp_path / "secrets/wrong").write_text("wrong")
    url = f"{shop.url_for('ann')}?sslrootcert={postgres.authority}"
    with Server(binary, tmp_path, f"--secrets-dir={tmp_path / 'secrets'}", "--log=debug") as server:

        def refusal(url=url, options="secret = 'pg'"):
            with pytest.raises(dbapi.Error) as caught:
                server.query(f"CREATE SOURCE {shop.name} FROM POSTGRES '{url}' WITH ({options})")
            assert "@me" not in str(caught.value)
            assert "%40me" not in str(caught.value)
            return str(caught.value)

        assert "must not be in SQL" in refusal(shop.url_for(f"ann:{quote(PASSWORD, safe='')}"))
        assert "must not be in SQL" in refusal(options=f"password = '{PASSWORD}'")
        assert "by its name" in refusal(options=f"secret = '{PASSWORD}'")
        assert "authentication failed" in refusal(options="secret = 'wrong'")
        assert "TLS failed" in refusal(f"{shop.url_for('ann')}?sslmode=verify-full")
        for mend in [
            'ALTER ROLE "ann" REPLICATION',
            f'GRANT CREATE ON DATABASE "{shop.name}" TO "ann"',
            'ALTER TABLE "public"."items" OWNER TO "ann"',
        ]:
            assert mend in refusal()
            shop.run(mend)
        server.query(f"CREATE SOURCE {shop.name} FROM POSTGRES '{url}' WITH (secret = 'pg')")
        shop.await_equal(server, "items")
        assert PASSWORD not in str(status(server, shop.name))
        server.query(f"DROP SOURCE {shop.name}")
    for path in [server.log, *server.warehouse.rglob("*")]:
        assert path.is_dir() or PASSWORD.encode() not in path.read_bytes()


def test_sources_need_the_admin_right(secure_cluster):
    with secure_cluster.connect("writer") as connection, connection.cursor() as cursor:
        for sql in ["SHOW SOURCES", "DROP SOURCE s", "CREATE SOURCE s FROM POSTGRES 'x'"]:
            with pytest.raises(dbapi.Error, match="admin"):
                cursor.execute(sql)


def test_a_wrong_wal_level_and_a_server_that_is_gone(server):
    with Postgres("wal_level=replica") as postgres:
        shop = postgres.database(ITEMS)
        with pytest.raises(dbapi.Error, match="ALTER SYSTEM SET wal_level = logical"):
            shop.mirror_in(server)
        postgres.kill()
        postgres.settings.append("wal_level=logical")
        postgres.start()
        shop.mirror_in(server)
        shop.await_equal(server, "items")
    await_status(server, shop.name, "failed", "cannot connect")
    with pytest.raises(dbapi.Error, match="pg_drop_replication_slot"):
        server.query(f"DROP SOURCE {shop.name}")
    server.query(f"DROP SOURCE {shop.name} FORCE")


def test_the_mirror_command(postgres, binary, tmp_path):
    shop = postgres.database(f"{ITEMS} CREATE ROLE bob LOGIN SUPERUSER PASSWORD '{PASSWORD}'")

    class Mirror(Server):
        def start(self):
            url = shop.url_for(f"bob:{quote(PASSWORD, safe='')}")
            self.use(self.add_node("mirror", url, f"--warehouse={self.warehouse}"))

    with Mirror(binary, tmp_path) as server:
        shop.await_equal(server, "items")
        server.kill()
        shop.run("UPDATE items SET n = 0")
        server.restart()
        shop.await_equal(server, "items")
        assert status(server, shop.name)["address"] == shop.url_for("bob")
    command = [binary, "mirror", shop.url_for("bob"), "--warehouse=other", "--listen=127.0.0.1:0"]
    environment = clean_environment() | {"PGPASSWORD": "wrong"}
    ended = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, timeout=60, check=False
    )
    assert ended.returncode != 0
    assert b"authentication failed" in ended.stderr


def test_a_transaction_larger_than_memory(postgres, binary, tmp_path):
    shop = postgres.database("CREATE TABLE items (id INT PRIMARY KEY, note TEXT)")
    with Server(binary, tmp_path, "--memory=256MiB") as server, within_promise(256, server.process):
        shop.mirror_in(server)
        await_status(server, shop.name, "streaming")
        shop.run(
            "INSERT INTO items SELECT i, repeat(md5(i::text), 50) FROM generate_series(1, 300000) i"
        )
        count = f"SELECT count(*) AS n FROM {shop.name}.items"
        assert wait_for("the rows", lambda: server.query(count)["n"][0].as_py(), 600) == 300_000
        server.query(f"DROP SOURCE {shop.name}")
