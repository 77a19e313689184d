"""The stock JDBC driver: statements, batches, transactions, and DBeaver's catalog calls."""

import pytest
from jdbc import rows, run
from py4j.protocol import Py4JJavaError

PROPERTIES = "TBLPROPERTIES (type = 'mor', primaryKey = 'id', 'no_auto_compaction' = 'true')"


@pytest.fixture
def connection(jvm, deployment):
    opened = jvm.connect(deployment, "writer")
    yield opened
    opened.close()


@pytest.fixture
def table(connection, name):
    run(connection, f"CREATE TABLE {name} (id BIGINT, v STRING, fare DECIMAL(10,2)) {PROPERTIES}")
    assert run(connection, f"INSERT INTO {name} VALUES (1, 'a', 1.5), (2, 'b', NULL)") == 2
    return name


def words(connection, source):
    return "".join(v for (v,) in run(connection, f"SELECT v FROM {source} ORDER BY id"))


def timeline(connection, table):
    result = connection.createStatement().executeQuery(f"SHOW TIMELINE {table}")
    return rows(result, "requested_time", "completion_time")


def test_each_kind_of_query(connection, table):
    requested, completed = timeline(connection, table)[-1]
    assert run(connection, f"UPDATE {table} SET v = 'c' WHERE id = 2") == 1
    everything = run(connection, f"SELECT * FROM {table} ORDER BY id")
    assert everything == [("1", "a", "1.50"), ("2", "c", None)]
    assert words(connection, f"hudi_query('{table}', 'read_optimized')") == "ab"
    assert words(connection, f"{table} TIMESTAMP AS OF '{requested}'") == "ab"
    assert words(connection, f"hudi_table_changes('{table}', 'latest_state', '{completed}')") == "c"


def test_a_batch_is_one_commit(jvm, connection, table):
    before = len(timeline(connection, table))
    insert = connection.prepareStatement(f"INSERT INTO {table} VALUES (?, ?, ?)")
    assert insert.getParameterMetaData().getParameterCount() == 3
    for key, word in [(3, "c"), (4, "it's")]:
        insert.setLong(1, key)
        insert.setString(2, word)
        insert.setBigDecimal(3, jvm.java.math.BigDecimal("-0.05"))
        insert.addBatch()
    insert.executeBatch()
    assert len(timeline(connection, table)) == before + 1

    select = connection.prepareStatement(f"SELECT v, fare FROM {table} WHERE id = ?")
    for key, expected in [(4, [("it's", "-0.05")]), (1, [("a", "1.50")]), (9, [])]:
        select.setLong(1, key)
        assert rows(select.executeQuery()) == expected
    delete = connection.prepareStatement(f"DELETE FROM {table} WHERE v = $1")
    delete.setString(1, "c")
    assert delete.executeUpdate() == 1
    for statement in insert, select, delete:
        statement.close()


def test_parameters_keep_their_values(jvm, connection, name):
    run(
        connection,
        f"CREATE TABLE {name} (b BOOLEAN, n INT, f DOUBLE, d DATE, t TIMESTAMP_NTZ, s STRING)",
    )
    insert = connection.prepareStatement(f"INSERT INTO {name} VALUES (?, ?, ?, ?, ?, ?)")
    insert.setBoolean(1, True)
    insert.setInt(2, -7)
    insert.setDouble(3, 0.1)
    insert.setDate(4, jvm.java.sql.Date.valueOf("2024-02-29"))
    insert.setTimestamp(5, jvm.java.sql.Timestamp.valueOf("2024-02-29 01:02:03.456"))
    insert.setNull(6, jvm.java.sql.Types.VARCHAR)
    assert insert.executeUpdate() == 1
    insert.close()
    stored = run(connection, f"SELECT b, n, f, CAST(d AS STRING), CAST(t AS STRING), s FROM {name}")
    assert stored == [("true", "-7", "0.1", "2024-02-29", "2024-02-29T01:02:03.456", None)]


def test_transactions_are_sql(jvm, deployment, connection, table):
    other = jvm.connect(deployment, "writer")
    for end, expected in [("ROLLBACK", "ab"), ("COMMIT", "abc")]:
        run(connection, "BEGIN")
        run(connection, f"INSERT INTO {table} VALUES (3, 'c', 0)")
        assert (words(connection, table), words(other, table)) == ("abc", "ab")
        run(connection, end)
        assert words(other, table) == expected
    other.close()


@pytest.mark.parametrize(
    ("sql", "text"),
    [
        ("SELEC 1", "syntax error"),
        ("SELECT * FROM missing", "missing"),
        ("CREATE TABLE {t} (id INT)", "already exists"),
        ("INSERT INTO {t} VALUES (3, 'c', 0), (NULL, 'd', 0)", "column id"),
        ("SELECT id / 0 FROM {t}", "zero"),
    ],
)
def test_errors_name_their_cause(connection, table, sql, text):
    with pytest.raises(Py4JJavaError, match=text):
        run(connection, sql.format(t=table))
    assert words(connection, table) == "ab"


def test_the_catalog_as_dbeaver_reads_it(connection, table):
    catalog, place = connection.getMetaData(), ("grebe", "default", table)
    assert catalog.getDatabaseProductName() == "Grebe"
    assert catalog.supportsTransactions()
    assert rows(catalog.getCatalogs()) == [("grebe",)]
    assert ("default", "grebe") in rows(catalog.getSchemas(), "TABLE_SCHEM", "TABLE_CATALOG")
    assert rows(catalog.getTableTypes()) == [("TABLE",), ("VIEW",)]
    assert rows(catalog.getTables(*place, None), "TABLE_NAME", "TABLE_TYPE") == [(table, "TABLE")]
    columns = rows(catalog.getColumns(*place, "%"), "COLUMN_NAME", "DATA_TYPE", "DECIMAL_DIGITS")
    assert [column[:2] for column in columns] == [("id", "-5"), ("v", "12"), ("fare", "3")]
    assert columns[2][2] == "2"
    assert rows(catalog.getPrimaryKeys(*place), "COLUMN_NAME", "KEY_SEQ") == [("id", "1")]
    assert rows(catalog.getImportedKeys(*place)) == []
    assert rows(catalog.getExportedKeys(*place)) == []
    assert rows(catalog.getCrossReference(*place, *place)) == []
    assert rows(catalog.getIndexInfo(*place, False, True)) == []


def test_every_fact_about_the_server_has_an_answer(jvm, connection):
    """The driver throws on a fact that the server leaves out, or gives in another type."""
    catalog = connection.getMetaData()
    methods = jvm.java.lang.Class.forName("java.sql.DatabaseMetaData").getMethods()
    plain = ("boolean", "int", "java.lang.String")
    facts = [
        method.getName()
        for method in methods
        if method.getParameterCount() == 0
        and method.getReturnType().getName() in plain
        and not method.isDefault()
    ]
    assert len(facts) > 100
    for fact in facts:
        getattr(catalog, fact)()


def test_a_statement_runs_any_number_of_times_and_displaces_no_other(deployment, connection, table):
    count = connection.prepareStatement(f"SELECT count(*) FROM {table}")
    lookup = connection.prepareStatement(f"SELECT v FROM {table} WHERE id = ?")
    moved = connection.prepareStatement(f"SELECT 1 FROM {table}")
    assert rows(count.executeQuery()) == [("2",)]
    statement = connection.createStatement()
    for number in range(300):
        assert rows(statement.executeQuery(f"SELECT {number}")) == [(str(number),)]
    assert rows(count.executeQuery()) == [("2",)]
    lookup.setLong(1, 2)
    assert rows(lookup.executeQuery()) == [("b",)]
    lookup.close()

    # Its text would now name another table.
    deployment.query(f"CREATE DATABASE of_{table}")
    run(connection, f"USE of_{table}")
    run(connection, f"CREATE TABLE {table} (id BIGINT)")
    with pytest.raises(Py4JJavaError, match="prepare it again"):
        moved.executeQuery()
