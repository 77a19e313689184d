use super::Fixture;

/// Only the full optimizer moves a filter into its scan.
const FULLY_OPTIMIZED: &str = ", filter=";

#[tokio::test]
async fn only_a_query_for_one_key_skips_the_optimizer() {
    let db = Fixture::new().await;
    db.run("CREATE TABLE t (id INT, n INT, p INT) PARTITIONED BY (p) TBLPROPERTIES (primaryKey = 'id')")
        .await;
    db.run("INSERT INTO t VALUES (1, 10, 1), (1, 11, 2), (2, 20, 1)")
        .await;
    for (query, is_lookup, rows) in [
        ("SELECT n FROM t WHERE id = 2", true, "20"),
        ("SELECT x.n FROM t x WHERE x.id = 1 AND p = 2", true, "11"),
        ("SELECT n FROM t WHERE id = 4294967298", true, ""),
        ("SELECT n FROM t WHERE p = 2", false, "11"),
        ("SELECT n FROM t WHERE id > 1", false, "20"),
    ] {
        let plan = db.run(&format!("EXPLAIN {query}")).await;
        assert_eq!(plan.contains(FULLY_OPTIMIZED), !is_lookup, "{plan}");
        assert_eq!(db.run(query).await, rows);
    }
}
