use futures::{StreamExt, stream};
use grebe_base::{ErrorKind, Identity, Right};

use super::Fixture;
use crate::{IfExists, IfMissing, IngestTarget};

const READ: &[&str] = &[
    "SELECT * FROM t",
    "EXPLAIN ANALYZE SELECT * FROM t",
    "SHOW LOCKS",
    "DESCRIBE t",
    "CALL show_savepoints('t')",
    "USE default",
    "SET lock_timeout = '1s'",
    "BEGIN",
    "COMMIT",
    "ROLLBACK",
];

const WRITE: &[&str] = &[
    "INSERT INTO t VALUES (1)",
    "UPDATE t SET a = 1",
    "DELETE FROM t",
    "MERGE INTO t USING t s ON true WHEN MATCHED THEN DELETE",
    "TRUNCATE TABLE t",
    "CREATE TABLE u AS SELECT 1 AS a",
    "ALTER TABLE t ADD COLUMN b INT",
    "ALTER TABLE t COMPACT 'major'",
    "ALTER TABLE t DROP PARTITION (a = 1)",
    "CALL run_clean('t')",
    "CALL delete_metadata_table('t')",
    "LOCK TABLE t SHARED",
    "UNLOCK TABLE t",
    "DROP TABLE t",
];

const ADMIN: &[&str] = &[
    "CREATE DATABASE d",
    "DROP DATABASE d",
    "CREATE TABLE u (a INT) LOCATION 'u'",
    "CREATE TABLE u USING hudi LOCATION 'u'",
    "DETACH TABLE t",
    "CALL rollback_to_savepoint('t')",
    "ABORT TRANSACTIONS 1",
];

#[tokio::test]
async fn each_statement_needs_its_right_also_if_another_prepared_it() {
    let db = Fixture::new().await;
    db.run("CREATE TABLE t (a INT)").await;
    let denied = Some(ErrorKind::PermissionDenied);
    for right in [Right::Read, Right::Write, Right::Admin] {
        let who = Identity::anonymous("localhost");
        let session = db.engine.session_for(Identity { right, ..who });
        for (needed, statements) in [
            (Right::Read, READ),
            (Right::Write, WRITE),
            (Right::Admin, ADMIN),
        ] {
            for sql in statements {
                let refusal = session.prepare(sql).await.err().map(|it| it.kind());
                assert_eq!(
                    refusal,
                    denied.filter(|_| right < needed),
                    "{sql} with {right}"
                );
                if right < needed {
                    let statement = db.session.prepare(sql).await.unwrap();
                    assert_eq!(
                        session.execute(&statement).await.err().map(|it| it.kind()),
                        denied
                    );
                }
            }
        }
        let target = IngestTarget {
            database: None,
            table: "t".to_owned(),
            if_missing: IfMissing::Fail,
            if_exists: IfExists::Append,
            options: Vec::new(),
        };
        let schema = db
            .session
            .prepare("SELECT * FROM t")
            .await
            .unwrap()
            .schema();
        let sent = session
            .ingest(target, schema, stream::empty().boxed())
            .await;
        assert_eq!(
            sent.err().map(|it| it.kind()),
            denied.filter(|_| right < Right::Write)
        );
    }
}
