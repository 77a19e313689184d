//! Flipped bits in the files that Grebe reads back. Each answer is right, or names the file.

use std::sync::Arc;

use grebe_base::{ErrorKind, Result};
use grebe_coordinator::QueryKind;
use grebe_hudi::TableType;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::lake::{Lake, Machine, ScanOptions, let_background_work_run};
use crate::model::{Edit, Statement, upserts};
use crate::rows::{Row, Shape, TABLE_TYPES, row};
use crate::subject::Subject;
use crate::tended::SHORT_TIMELINE;
use crate::trials::{at_every_step, run_alone};

const FLIPS_OF_EACH_KIND: u64 = 31;

/// Gives the file's name.
async fn flip(machine: &Machine, path: &str, bit: impl FnOnce(usize) -> usize) -> String {
    let (folder, name) = path.rsplit_once('/').unwrap();
    let store = machine.files(folder);
    let mut content = store.get(name).await.unwrap().to_vec();
    let bit = bit(content.len() * 8);
    content[bit / 8] ^= 1 << (bit % 8);
    store.put(name, content.into()).await.unwrap();
    name.to_owned()
}

async fn lookup(lake: &Lake, id: i64) -> Result<Vec<Row>> {
    let read = lake.snapshot().await.read(&QueryKind::Snapshot)?;
    let options = ScanOptions {
        keys: Some(Arc::new(vec![id.to_string()].into())),
        extra_parts: 0,
    };
    let found = lake.scan(&read, &read.slices(), &options).await?;
    let rows = found.iter().map(|stored| stored.row);
    Ok(rows.filter(|row| row.id == id).collect())
}

/// A table with each kind of file, all of them in use.
async fn lived_in() -> (Machine, Vec<Row>) {
    let shape = Shape::plain(TableType::MergeOnRead);
    let manual = [
        ("no_auto_compaction", "true"),
        ("hoodie.clean.automatic", "false"),
    ];
    let properties = [manual, SHORT_TIMELINE].concat();
    let mut subject = Subject::with_properties(0, shape, &properties).await;
    subject
        .write((0..300).map(|id| Edit::Upsert(row(id, 'a', 1))))
        .await;
    subject.write([Edit::DeleteEvent(row(7, 'a', 5))]).await;
    subject.lake.compact(true).await.unwrap();
    subject.write([Edit::Upsert(row(1, 'a', 2))]).await;
    subject.lake.clean(1).await.unwrap();
    subject.lake = subject.lake.restart().await;
    for ts in 3..9 {
        let changed = (10 * ts..10 * ts + 5).map(|id| Edit::Upsert(row(id, 'a', ts)));
        subject
            .write(changed.chain([Edit::DeleteEvent(row(100 + ts, 'a', 5))]))
            .await;
    }
    let rows = subject.lake.rows().await.unwrap();
    let_background_work_run().await;
    (subject.lake.machine.fork(0), rows)
}

/// Reads the table in each way, has it rewritten, and reads what was written.
async fn exercise(machine: &Machine, rows: &[Row]) -> Result<()> {
    let lake = machine.boot().await?;
    lake.coordinator()
        .snapshot(&crate::rows::table_name())
        .await?;
    assert_eq!(lookup(&lake, 200).await?, [row(200, 'a', 1)]);
    // These are late, as long as the tombstones and the key filter are right.
    let late = [7, 103, 104, 105, 106, 107, 108, 2, 299].map(|id| row(id, 'a', 0));
    lake.execute(&upserts(late)).await?;
    lake.compact(true).await?;
    assert_eq!(lake.restart().await.rows().await?, rows);
    Ok(())
}

#[test]
fn a_flipped_bit_changes_no_answer() {
    let (machine, rows) = run_alone(lived_in());
    let files = run_alone(async {
        exercise(&machine.fork(0), &rows).await.unwrap();
        let mut files = Vec::new();
        for folder in ["default", ".grebe"] {
            let listed = machine.files(folder).list("").await.unwrap();
            files.extend(listed.iter().map(|it| format!("{folder}/{}", it.path)));
        }
        files
    });
    let kinds: [(&str, &str); 8] = [
        ("part=a/", ".parquet"),
        (".log.", ""),
        ("/tombstones/", ""),
        (".aux/grebe/checkpoints/", ""),
        (".grebe/checkpoints/", ""),
        ("/timeline/", ".deltacommit"),
        ("/history/", ".parquet"),
        ("/decisions/", ""),
    ];
    for (part, ending) in kinds {
        let of_kind = files
            .iter()
            .rfind(|it| it.contains(part) && it.ends_with(ending));
        let path = of_kind.unwrap_or_else(|| panic!("no {part} in {files:?}"));
        let caught = std::sync::atomic::AtomicU64::new(0);
        at_every_step(path, async |trial| {
            let (machine, mut random) = (machine.fork(trial), StdRng::seed_from_u64(trial));
            let name = flip(&machine, path, |bits| random.random_range(0..bits)).await;
            if let Err(error) = exercise(&machine, &rows).await {
                assert_eq!(error.kind(), ErrorKind::DataLoss, "{error}");
                assert!(error.message().contains(&name), "{error}");
                caught.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            }
            trial < FLIPS_OF_EACH_KIND
        });
        assert!(
            caught.into_inner() > FLIPS_OF_EACH_KIND / 2,
            "{path} is hardly read"
        );
    }
}

#[tokio::test]
async fn a_rewrite_does_not_copy_a_damaged_page_and_a_lookup_checks_only_its_own() {
    for table_type in TABLE_TYPES {
        let lake = Lake::with_table(0, Shape::plain(table_type)).await;
        // Two row groups, of which the change leaves the first alone.
        lake.upsert((0..33_000).map(|id| row(id, 'a', 1))).await;
        let path = format!("default/t/{}", lake.current_files().await.first().unwrap());
        let (folder, name) = path.rsplit_once('/').unwrap();
        let content = lake.machine.files(folder).get(name).await.unwrap();
        let footer = parquet::file::metadata::ParquetMetaDataReader::new();
        let footer = footer.parse_and_finish(&content).unwrap();
        let (start, length) = footer.row_group(0).columns().last().unwrap().byte_range();
        flip(&lake.machine, &path, |_| (start + length - 1) as usize * 8).await;

        let lake = lake.restart().await;
        assert_eq!(lookup(&lake, 5).await.unwrap(), [row(5, 'a', 1)]);
        let rewrite = async {
            let change = Statement::Blind(vec![Edit::Upsert(row(32_999, 'a', 2))]);
            lake.execute(&change).await?;
            lake.compact(true).await
        };
        let errors = [
            lookup(&lake, 32_767).await.unwrap_err(),
            rewrite.await.unwrap_err(),
            lake.rows().await.unwrap_err(),
        ];
        for error in errors {
            assert_eq!(error.kind(), ErrorKind::DataLoss, "{error}");
            let cause = format!("{name} is damaged: the checksum of the page");
            assert!(error.message().contains(&cause), "{error}");
        }
    }
}
