use grebe_base::ErrorKind;

use super::Fixture;

/// Runs `test` with the stacks that the server gives its threads.
fn on_server_stacks<F: Future<Output = ()>>(test: impl FnOnce() -> F + Send + 'static) {
    const STACK_BYTES: usize = 16 << 20;
    let thread = std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(|| {
            let mut runtime = tokio::runtime::Builder::new_multi_thread();
            runtime
                .thread_stack_size(STACK_BYTES)
                .enable_all()
                .build()
                .unwrap()
                .block_on(test());
        });
    thread.unwrap().join().unwrap();
}

fn series(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

#[test]
fn no_text_overflows_the_stack() {
    on_server_stacks(|| async {
        let db = Fixture::new().await;
        db.run("CREATE TABLE t AS SELECT 1 AS a").await;
        // Each is a start, what opens a level, the middle, and what closes a level.
        let shapes = [
            ("SELECT a", " + a", "", ""),
            ("SELECT a", " + 1", "", ""),
            ("SELECT a", "::int", "", ""),
            ("SELECT a", " IS NULL", "", ""),
            ("SELECT a", "[1]", "", ""),
            ("SELECT a", ".a", "", ""),
            ("SELECT ", "(", "a", ")"),
            ("SELECT ", "NOT ", "true", ""),
            ("SELECT ", "- ", "a", ""),
            ("SELECT ", "INTERVAL ", "'1 day'", ""),
            ("SELECT ", "CASE WHEN true THEN ", "a", " END"),
            ("SELECT a::", "ARRAY<", "INT", ">"),
            ("SELECT a::", "STRUCT<b: INT, a: ", "INT", ">"),
            ("SELECT a FROM t", " UNION SELECT a, a", "", ""),
            ("SELECT 1 FROM t", ", t", "", ""),
            ("SELECT 1 FROM t", " JOIN t", "", ""),
            ("SELECT 1 FROM t", " JOIN t", "", " ON true"),
            ("", "WITH w AS (", "SELECT a", ") SELECT a"),
            ("SELECT 1 FROM t", " PIVOT(sum(a) FOR a IN (1))", "", ""),
        ];
        for (start, open, middle, close) in shapes {
            for count in [600, 3_900, 7_900, 100_000] {
                let sql = format!(
                    "{start}{}{middle}{} FROM t",
                    open.repeat(count),
                    close.repeat(count)
                );
                let sql = if start.contains("FROM") {
                    sql.trim_end_matches(" FROM t")
                } else {
                    &sql
                };
                let error = db.attempt(sql).await.unwrap_err();
                assert_eq!(
                    error.kind(),
                    ErrorKind::InvalidArgument,
                    "{count} of {open}: {error}"
                );
            }
        }
    });
}

#[test]
fn a_comparison_with_a_column_named_like_a_type_is_no_bracket() {
    on_server_stacks(|| async {
        let db = Fixture::new().await;
        let chain = " < 1".repeat(7_000);
        for sql in [
            format!("SELECT 1{}", format!(" < t.map{chain}").repeat(39)),
            format!("SELECT 1{}", format!(" < t.map{chain} > 1").repeat(100)),
        ] {
            let error = db.attempt(&sql).await.unwrap_err();
            assert!(
                error.message().contains("8000 words and operators"),
                "{error}"
            );
        }
        let terms = ["(t.map < 2)"; 50].join(" AND ");
        assert_eq!(
            db.run(&format!("SELECT {terms} FROM (SELECT 1 AS map) t"))
                .await,
            "true"
        );
    });
}

#[test]
fn text_that_would_take_exponential_time_is_refused() {
    on_server_stacks(|| async {
        let db = Fixture::new().await;
        let doubling = series(60, ", ", |n| {
            format!("w{} AS (SELECT 1 FROM w{n} a, w{n} b)", n + 1)
        });
        for sql in [
            format!("WITH w0 AS (SELECT 1), {doubling} SELECT * FROM w60"),
            format!("SELECT {}1{}", "POSITION(".repeat(39), " x y)".repeat(39)),
            format!("SELECT {}1", "(SELECT * FROM ((".repeat(12)),
        ] {
            let error = db.attempt(&sql).await.unwrap_err();
            assert!(error.message().contains("too complex"), "{error}");
        }
    });
}

#[test]
fn long_statements_within_the_limits_run() {
    on_server_stacks(|| async {
        let db = Fixture::new().await;
        db.run("CREATE TABLE t (id INT PRIMARY KEY, v STRING)")
            .await;
        let rows = series(10_000, ", ", |n| format!("({n}, 'v')"));
        assert_eq!(
            db.run(&format!("INSERT INTO t VALUES {rows}")).await,
            "10000"
        );
        let count = "SELECT count(*) FROM t WHERE";
        let even = series(10_000, ", ", |n| (2 * n).to_string());
        assert_eq!(db.run(&format!("{count} id IN ({even})")).await, "5000");
        assert_eq!(
            db.run(&format!(
                "SELECT {} FROM t WHERE id = 1",
                ["id"; 490].join(" + ")
            ))
            .await,
            "490"
        );
        let ranges = series(490, " OR ", |n| format!("id < {n}"));
        assert_eq!(db.run(&format!("{count} {ranges}")).await, "489");
        let union = series(240, " UNION ALL ", |n| format!("SELECT {n} AS n"));
        assert_eq!(
            db.run(&format!("SELECT count(*) FROM ({union})")).await,
            "240"
        );
        let chain = series(80, ", ", |n| {
            format!("w{} AS (SELECT n + 1 AS n FROM w{n} LIMIT 1)", n + 1)
        });
        assert_eq!(
            db.run(&format!(
                "WITH w0 AS (SELECT 0 AS n), {chain} SELECT n FROM w80"
            ))
            .await,
            "80"
        );
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_larger_than_memory_spills() {
    let db = Fixture::new().await;
    let rows =
        |fill: char| format!("SELECT value AS id, repeat('{fill}', 400) AS v FROM range(100000)");
    db.run(&format!(
        "CREATE TABLE t TBLPROPERTIES (type = 'mor', primaryKey = 'id') AS {}",
        rows('a')
    ))
    .await;
    let merge = format!(
        "MERGE INTO t USING ({}) s ON t.id = s.id WHEN MATCHED AND t.v < s.v THEN UPDATE SET *",
        rows('b')
    );
    assert_eq!(db.run(&merge).await, "100000");
    assert_eq!(
        db.run("SELECT count(*) FROM t WHERE v LIKE 'b%'").await,
        "100000"
    );

    let error = db.attempt("SELECT array_agg(v) FROM t").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ResourceExhausted);
    assert!(error.message().contains("--memory"), "{error}");
}
