use super::Fixture;

#[tokio::test]
async fn a_whole_type_may_add_and_widen_nested_fields_but_not_move_them() {
    let db = Fixture::new().await;
    db.run("CREATE TABLE t (stops ARRAY<STRUCT<km: INT, tags: MAP<STRING, INT>>>)")
        .await;
    db.run("INSERT INTO t VALUES (array(named_struct('km', 1, 'tags', map('a', 2))))")
        .await;
    let wider = "ARRAY<STRUCT<km: BIGINT, tags: MAP<STRING, BIGINT>, name: STRING>>";
    db.run(&format!("ALTER TABLE t CHANGE stops legs {wider}"))
        .await;
    for refused in [
        "ARRAY<STRUCT<km: BIGINT>>",
        "ARRAY<STRUCT<name: STRING, km: BIGINT, tags: MAP<STRING, BIGINT>>>",
        "STRUCT<element: INT>",
    ] {
        let change = format!("ALTER TABLE t CHANGE legs legs {refused}");
        let error = db.attempt(&change).await.unwrap_err();
        assert!(error.message().contains("cannot be changed"), "{error}");
    }
    assert_eq!(
        db.run("DESCRIBE t").await.trim_end(),
        format!("legs {wider} YES")
    );
    assert_eq!(
        db.run("SELECT * FROM t").await,
        "[{km: 1, tags: {a: 2}, name: }]"
    );
}
