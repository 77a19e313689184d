//! The text of a statement, for property tests and `./x fuzz`.

use grebe_coordinator::SqlDialect;
use grebe_fuzzing::Target;

use super::{Given, parse};

const STATEMENTS: &[&str] = &[
    "WITH w AS (SELECT a.*, x::ARRAY<STRUCT<b: INT>>, t._hoodie_record_key FROM t TIMESTAMP AS OF '2026-01-01') \
     SELECT CASE WHEN a IN (1, $1) THEN [1][1] END, sum(b) OVER (ORDER BY c) FROM w JOIN u USING (k) \
     UNION ALL VALUES (INTERVAL '1 day', E'\\n') ORDER BY 1 LIMIT 2",
    "EXPLAIN ANALYZE SELECT /* c */ `A b` FROM (SELECT 1) s",
    "CREATE TABLE IF NOT EXISTS d.t (id BIGINT PRIMARY KEY, m MAP<STRING, DECIMAL(9, 2)> NOT NULL COMMENT 'c') \
     USING hudi PARTITIONED BY (day DATE) CLUSTERED BY (id) INTO 4 BUCKETS STORED AS ORC \
     TBLPROPERTIES (type = 'mor', 'a.b' = -1)",
    "CREATE EXTERNAL TABLE h USING hive_acid LOCATION '/h' OPTIONS (assume_committed true)",
    "INSERT OVERWRITE TABLE t PARTITION (day = DATE '2026-01-01', h = ?, z) (a, b) VALUES (1, ?)",
    "UPDATE t AS x SET x.a = a + 1, b = NULL WHERE c < 2",
    "DELETE FROM grebe.d.t WHERE EXISTS (SELECT 1)",
    "MERGE INTO t USING (SELECT 1 AS k) s ON t.k = s.k WHEN MATCHED AND s.k > 0 THEN UPDATE SET * \
     WHEN NOT MATCHED THEN INSERT (k) VALUES (s.k) WHEN NOT MATCHED BY SOURCE THEN DELETE",
    "ALTER TABLE t ADD COLUMNS (s.a INT AFTER b, c VARCHAR(3) COMMENT 'c')",
    "ALTER TABLE t CHANGE COLUMN a b BIGINT COMMENT NULL CASCADE",
    "ALTER TABLE t PARTITION (p = 'a') COMPACT 'major' AND WAIT",
    "ALTER TABLE t DROP IF EXISTS PARTITION (p = NULL), PARTITION (p = 1)",
    "CALL run_clean(table => 'd.t', clean_policy => 'KEEP_LATEST_COMMITS', retain_commits => 3)",
    "CALL system.create_savepoint('t', '20260101000000000')",
    "SHOW LOCKS t PARTITION (p = 1) EXTENDED",
    "SHOW TABLES IN d LIKE 't*'",
    "LOCK TABLE t EXCLUSIVE",
    "CREATE OR REPLACE TEMPORARY VIEW v (a, `b c`) COMMENT 'c' AS SELECT 1L, 'é\\u00e9\\n'",
    "CREATE TABLE t (a TIMESTAMP DEFAULT now() NOT NULL) PARTITIONED BY (days(a))",
    "WITH a AS (SELECT 1) INSERT INTO t SELECT * FROM a",
    "COPY (SELECT 1) TO '/a.csv' (FORMAT csv, HEADER false)",
    "START TRANSACTION ISOLATION LEVEL SNAPSHOT, READ WRITE;",
    "ABORT TRANSACTIONS 1 2",
    "SET hive.txn.manager = org.apache.DbTxnManager",
];

pub const STATEMENT: Target = Target {
    seeds: || Ok(STATEMENTS.iter().map(|it| it.as_bytes().to_vec()).collect()),
    read: |input| {
        let read = |dialect| {
            parse(
                &String::from_utf8_lossy(input),
                "d",
                dialect,
                &Given::default(),
            )
            .map(drop)
        };
        read(SqlDialect::Default).or(read(SqlDialect::Spark))
    },
};

#[cfg(test)]
grebe_fuzzing::property_tests! {
    any_text_is_parsed_or_refused: STATEMENT,
}
