use std::sync::Arc;

use arrow::array::{
    ArrayRef, Float64Array, Int32Array, Int64Array, NullArray, RecordBatch, StringArray,
};
use grebe_base::{ErrorKind, Result};
use grebe_hudi::type_name;

use super::{Fixture, text_of};

const TABLE: &str = "CREATE TABLE t (id INT, fare DECIMAL(10,2), day DATE, city STRING) \
                     PARTITIONED BY (city) TBLPROPERTIES (type = 'mor', primaryKey = 'id')";

fn numbers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn texts(values: &[&str]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

fn doubles(values: &[f64]) -> ArrayRef {
    Arc::new(Float64Array::from(values.to_vec()))
}

impl Fixture {
    async fn with_rows() -> Self {
        let db = Self::new().await;
        db.run(TABLE).await;
        db.run("INSERT INTO t VALUES (1, 10, '2026-01-01', 'oslo'), (2, 20, '2026-01-02', 'oslo'), (3, 30, NULL, 'rome')").await;
        db
    }

    async fn attempt_with(&self, sql: &str, columns: &[ArrayRef]) -> Result<String> {
        let values =
            [RecordBatch::try_from_iter(columns.iter().map(|it| ("", Arc::clone(it)))).unwrap()];
        let statement = self.session.prepare(sql).await?;
        let statement = self.session.bind(&statement, &values).await?;
        text_of(
            self.session.execute_with(&statement, &values).await?,
            &statement,
        )
        .await
    }

    async fn run_with(&self, sql: &str, columns: &[ArrayRef]) -> String {
        (self.attempt_with(sql, columns).await).unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    async fn commits(&self) -> usize {
        let count = "SELECT count(*) FROM grebe_timeline('t') WHERE action = 'deltacommit'";
        self.run(count).await.parse().unwrap()
    }
}

#[tokio::test]
async fn each_place_suggests_its_type() {
    let db = Fixture::with_rows().await;
    for (sql, expected) in [
        (
            "SELECT * FROM t WHERE id = ? AND ? < fare LIMIT ? OFFSET ?",
            "INT DECIMAL(10,2) BIGINT BIGINT",
        ),
        (
            "SELECT * FROM t WHERE day BETWEEN $2 AND $2 AND id IN ($1, $3)",
            "INT DATE INT",
        ),
        (
            "SELECT ?, CAST(? AS DOUBLE), coalesce(day, ?) FROM t WHERE city LIKE ?",
            "STRING DOUBLE DATE STRING",
        ),
        (
            "SELECT * FROM t WHERE id IN (SELECT id FROM t WHERE day = ?)",
            "DATE",
        ),
        (
            "INSERT INTO t VALUES (?, -?, ?, upper(?))",
            "INT DECIMAL(10,2) DATE STRING",
        ),
        ("INSERT INTO t (city, id) SELECT ?, ?", "STRING INT"),
        (
            "UPDATE t SET day = ?, fare = fare + ? WHERE id = ?",
            "DATE DECIMAL(10,2) INT",
        ),
        (
            "MERGE INTO t USING (VALUES (?, ?)) s (id, day) ON t.id = s.id \
             WHEN NOT MATCHED THEN INSERT VALUES (s.id, ?, s.day, 'x')",
            "INT DATE DECIMAL(10,2)",
        ),
    ] {
        let statement = db.session.prepare(sql).await;
        let schema = statement
            .unwrap_or_else(|error| panic!("{sql}: {error}"))
            .parameter_schema();
        let types: Vec<_> = schema
            .fields()
            .iter()
            .map(|it| type_name(it.data_type()))
            .collect();
        assert_eq!(types.join(" "), expected, "{sql}");
    }
}

#[tokio::test]
async fn a_value_means_what_a_literal_would() {
    let db = Fixture::with_rows().await;
    let null: ArrayRef = Arc::new(NullArray::new(1));
    for (sql, values, expected) in [
        (
            "SELECT id FROM t WHERE id > ? ORDER BY id",
            vec![doubles(&[1.5])],
            "2; 3",
        ),
        (
            "SELECT id FROM t WHERE id = ?",
            vec![numbers([(1 << 32) + 1])],
            "",
        ),
        ("SELECT id FROM t WHERE id = ?", vec![null], ""),
        (
            "SELECT id / ? FROM t WHERE day = ?",
            vec![doubles(&[2.0]), texts(&["2026-01-01"])],
            "0.5",
        ),
        (
            "SELECT fare - ? FROM t WHERE id = 1",
            vec![doubles(&[0.1])],
            "9.90",
        ),
        (
            "SELECT id FROM t WHERE fare > ? ORDER BY id",
            vec![doubles(&[19.999])],
            "2; 3",
        ),
        (
            "SELECT array($1, 2), CASE WHEN id = $1 THEN $2 END, substr(city, $1 + 1) FROM t ORDER BY id + $1 LIMIT $1",
            vec![numbers([1]), texts(&["x"])],
            "[1, 2] x slo",
        ),
        (
            "SELECT $1 + $1, $2",
            vec![numbers([2]), texts(&["it's ?"])],
            "4 it's ?",
        ),
        (
            "SELECT id FROM t ORDER BY id LIMIT ? OFFSET ?",
            vec![numbers([1]), numbers([1])],
            "2",
        ),
        (
            "SELECT city, sum(id * ?) FROM t GROUP BY city HAVING count(*) > ?",
            vec![numbers([2]), numbers([1])],
            "oslo 6",
        ),
        (
            "SELECT city FROM t WHERE id = ?",
            vec![numbers([3, 9, 1])],
            "rome; oslo",
        ),
        (
            "SELECT count(*) FROM t TIMESTAMP AS OF ?",
            vec![texts(&["2999-01-01"])],
            "3",
        ),
        (
            "SELECT count(*) FROM hudi_table_changes('t', 'latest_state', ?)",
            vec![texts(&["2999-01-01"])],
            "0",
        ),
        (
            "TRUNCATE TABLE t PARTITION (city = ?)",
            vec![texts(&["rome"])],
            "1",
        ),
    ] {
        assert_eq!(db.run_with(sql, &values).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn values_prune_as_literals_do() {
    let db = Fixture::with_rows().await;
    let narrow: ArrayRef = Arc::new(Int32Array::from(vec![1]));
    let sql = "EXPLAIN SELECT fare FROM t WHERE id IN (?, ?) AND city = ?";
    let plan = db
        .run_with(sql, &[narrow, numbers([2]), texts(&["oslo"])])
        .await;
    assert!(
        plan.contains("partitions=1/2") && plan.contains("keys=2"),
        "{plan}"
    );
}

#[tokio::test]
async fn wrong_parameters_are_refused_by_name() {
    let db = Fixture::with_rows().await;
    for (sql, values, words) in [
        (
            "SELECT ?, ?",
            vec![numbers([1])],
            "2 parameters, and values are given for 1",
        ),
        ("SELECT 1", vec![numbers([1])], "0 parameters"),
        ("SELECT [?]", vec![numbers([1])], "write array(?, ?)"),
        ("SELECT ?, $1", vec![numbers([1])], "all ? or all numbered"),
        ("SELECT $0", vec![numbers([1])], "$0 is not a parameter"),
        ("SELECT $4000000000", vec![numbers([1])], "at most"),
        (
            "SELECT * FROM t WHERE id = ?",
            vec![texts(&["one"])],
            "parameter $1: 'one' does not fit INT",
        ),
        (
            "INSERT INTO t (id) VALUES (?)",
            vec![doubles(&[4.0, 4.5])],
            "column id: 4.5 does not fit INT",
        ),
        (
            "TRUNCATE TABLE t PARTITION (city = ?)",
            vec![texts(&["oslo", "rome"])],
            "one row of values",
        ),
    ] {
        let error = db.attempt_with(sql, &values).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
        assert!(error.message().contains(words), "{error}");
    }
    assert!(db.attempt("DELETE FROM t WHERE id = ?").await.is_err());
    assert_eq!(
        db.run_with("INSERT OVERWRITE t (id) VALUES (?)", &[numbers([])])
            .await,
        "0"
    );
    assert_eq!(db.run("SELECT count(*) FROM t").await, "3");
}

#[tokio::test]
async fn a_batch_of_inserts_is_one_commit_in_the_order_of_its_rows() {
    const ROWS: i64 = 100_000;
    let db = Fixture::with_rows().await;
    let before = db.commits().await;
    let sql = "INSERT INTO t (id, fare, city) VALUES ($1, $1 % 7, 'bern'), ($1 + 1, -1, 'bern')";
    assert_eq!(
        db.run_with(sql, &[numbers(0..ROWS)]).await,
        (2 * ROWS).to_string()
    );
    assert_eq!(db.commits().await, before + 1);
    let stored =
        "SELECT count(*), count(*) FILTER (WHERE fare = id % 7) FROM t WHERE city = 'bern'";
    assert_eq!(db.run(stored).await, format!("{} {ROWS}", ROWS + 1));
}

#[tokio::test]
async fn each_row_of_a_batch_sees_those_before_it_in_one_commit() {
    let db = Fixture::with_rows().await;
    for (sql, values, count, expected) in [
        (
            "UPDATE t SET fare = fare + ? WHERE id = ?",
            vec![numbers([1, 2]), numbers([1, 2])],
            "2",
            "11; 22; 30",
        ),
        (
            "UPDATE t SET fare = fare * ? WHERE id = ?",
            vec![numbers([2, 1, 3]), numbers([1, 2, 1])],
            "3",
            "66; 22; 30",
        ),
        (
            "UPDATE t SET fare = ? WHERE fare = ?",
            vec![numbers([30, 5]), numbers([22, 30])],
            "3",
            "66; 5; 5",
        ),
        (
            "DELETE FROM t WHERE id >= ?",
            vec![numbers([3, 2, 3])],
            "2",
            "66",
        ),
        (
            "MERGE INTO t USING (SELECT ? AS id) s ON t.id = s.id \
             WHEN MATCHED THEN UPDATE SET fare = fare + 1 WHEN NOT MATCHED THEN INSERT (id, fare) VALUES (s.id, 1)",
            vec![numbers([4, 4, 1])],
            "3",
            "67; 2",
        ),
        (
            "MERGE INTO t USING (SELECT ? AS id) s ON t.id = s.id \
             WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT (id, fare) VALUES (s.id + 1, 0)",
            vec![numbers([8, 9])],
            "2",
            "67; 2",
        ),
        (
            "INSERT INTO t (id, fare) SELECT max(id) + 1, ? FROM t",
            vec![numbers([7, 8])],
            "2",
            "67; 2; 7; 8",
        ),
    ] {
        let before = db.commits().await;
        assert_eq!(db.run_with(sql, &values).await, count, "{sql}");
        assert_eq!(db.commits().await, before + 1, "{sql}");
        assert_eq!(
            db.run("SELECT CAST(fare AS INT) FROM t ORDER BY id").await,
            expected,
            "{sql}"
        );
    }
}

#[tokio::test]
async fn a_batch_that_fails_half_way_changes_nothing() {
    let db = Fixture::with_rows().await;
    for (opening, ending) in [("SELECT 1", "SELECT 1"), ("BEGIN", "COMMIT")] {
        db.run(opening).await;
        db.run("UPDATE t SET day = NULL WHERE id = 1").await;
        let sql = "UPDATE t SET fare = fare + 100 / ? WHERE id > 0";
        db.attempt_with(sql, &[numbers([1, 2, 0])])
            .await
            .unwrap_err();
        db.run(ending).await;
        assert_eq!(
            db.run("SELECT sum(fare), count(day) FROM t").await,
            "60.00 1"
        );
    }
}

#[tokio::test]
async fn binding_follows_a_change_of_columns() {
    let db = Fixture::with_rows().await;
    let statement = db
        .session
        .prepare("SELECT * FROM t WHERE id = 3")
        .await
        .unwrap();
    db.run("ALTER TABLE t DROP COLUMN day").await;
    assert_eq!(
        db.execute(&statement).await.unwrap_err().kind(),
        ErrorKind::Aborted
    );
    let statement = db.session.bind(&statement, &[]).await.unwrap();
    assert_eq!(db.execute(&statement).await.unwrap(), "3 30.00 rome");
}
