//! Which folders of one partition make up its rows. Compaction leaves its inputs behind until the
//! cleaner comes, and reading both would double rows.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use grebe_base::{Error, Result};
use grebe_storage::FileInfo;

use crate::Settings;
use crate::names::{FolderKind, FolderName, bucket_number, is_bucket_file};
use crate::settings::{TRANSACTIONS, ValidIds, WRITE_IDS};

pub(crate) struct Folder {
    /// From the table's root.
    pub path: String,
    pub name: FolderName,
    /// Whether Hive 3's marker file says that the compactor wrote it.
    pub is_marked_compacted: bool,
    pub files: Vec<FileInfo>,
}

impl Folder {
    fn is_compacted(&self) -> bool {
        self.name.compaction.is_some() || self.is_marked_compacted
    }

    fn filled_files(&self) -> impl Iterator<Item = &FileInfo> {
        self.files.iter().filter(|file| file.size > 0)
    }

    /// Files that are not of events all count as one bucket, since compaction merges them.
    fn buckets(&self) -> BTreeSet<Option<u32>> {
        let bucket = |path| bucket_number(path).filter(|_| is_bucket_file(path));
        self.filled_files().map(|file| bucket(&file.path)).collect()
    }
}

/// The base, if there is one, and then the deltas in the order of their writes.
pub(crate) fn choose<'a>(folders: &'a [Folder], settings: &Settings) -> Result<Vec<&'a Folder>> {
    let has_committed = |folder: &&Folder| match (folder.name.compaction, &settings.transactions) {
        (Some(id), Some(transactions)) => transactions.is_valid(id),
        _ => true,
    };
    let (bases, deltas): (Vec<_>, Vec<_>) = (folders.iter().filter(has_committed))
        .partition(|folder| folder.name.kind == FolderKind::Base);
    let base = choose_base(&bases, &settings.writes)?;
    let covered = base.map_or(0, |base| base.name.last);
    let deltas = choose_deltas(deltas, covered, &settings.writes);
    let chosen: Vec<_> = base.into_iter().chain(deltas).collect();
    for folder in &chosen {
        check_divisible(folder, &settings.writes)?;
        if folder.name.compaction.is_some() && settings.transactions.is_none() {
            check_finished(folder, folders, &settings.writes)?;
        }
    }
    Ok(chosen)
}

fn choose_base<'a>(bases: &[&'a Folder], writes: &ValidIds) -> Result<Option<&'a Folder>> {
    let is_usable = |base: &&Folder| match base.is_compacted() {
        true => writes.is_settled(base.name.last),
        false => writes.is_valid(base.name.last),
    };
    let usable = bases.iter().copied().filter(is_usable);
    let best = usable.max_by_key(|it| (it.name.last, it.is_compacted(), it.name.compaction));
    match bases.iter().min_by_key(|base| base.name.last) {
        Some(oldest) if best.is_none() && oldest.is_compacted() => Err(too_new(oldest)),
        _ => Ok(best),
    }
}

fn choose_deltas<'a>(
    mut deltas: Vec<&'a Folder>,
    mut covered: i64,
    writes: &ValidIds,
) -> Vec<&'a Folder> {
    let ids = |name: &FolderName| (name.first, Reverse(name.last), name.statement);
    deltas.retain(|delta| writes.has_valid(delta.name.first, delta.name.last));
    deltas.sort_by_key(|it| (ids(&it.name), it.name.kind, Reverse(it.name.compaction)));
    // A compaction that ran twice left the same rows twice.
    deltas.dedup_by_key(|delta| (ids(&delta.name), delta.name.kind));
    let mut kept: Vec<&Folder> = Vec::new();
    for delta in deltas {
        let name = &delta.name;
        let is_further = name.last > covered && writes.has_valid(covered + 1, name.last);
        let is_sibling = kept.last().is_some_and(|last| {
            let is_next_statement = name.last == covered && last.name.statement.is_some();
            is_next_statement || ids(&last.name) == ids(name)
        });
        if is_further || is_sibling {
            covered = name.last;
            kept.push(delta);
        }
    }
    kept
}

/// Only events say which write each row came from.
fn check_divisible(folder: &Folder, writes: &ValidIds) -> Result<()> {
    let name = &folder.name;
    let is_merged = name.kind == FolderKind::Delta && name.first != name.last;
    if is_merged && folder.buckets().contains(&None) && !writes.is_settled(name.last) {
        return Err(too_new(folder));
    }
    Ok(())
}

/// Without the list of transactions, a compaction that died shows only in what its output lacks.
fn check_finished(output: &Folder, folders: &[Folder], writes: &ValidIds) -> Result<()> {
    let is_delete = |folder: &Folder| folder.name.kind == FolderKind::DeleteDelta;
    let is_input = |folder: &&Folder| {
        let name = &folder.name;
        (output.name.first <= name.first && name.last <= output.name.last)
            && writes.has_valid(name.first.max(0), name.last)
    };
    let twin_of = |input: &Folder| {
        let span = |it: &Folder| (it.name.first, it.name.last, it.name.compaction);
        let mut outputs = folders.iter().filter(|it| span(it) == span(output));
        outputs.find(|it| is_delete(it) == is_delete(input))
    };
    for input in folders.iter().filter(is_input) {
        // A base leaves deleted rows out, and so keeps no delete events.
        if is_delete(input) && output.name.kind == FolderKind::Base {
            continue;
        }
        let written = twin_of(input).map(Folder::buckets).unwrap_or_default();
        let is_missing = |bucket: &Option<u32>| match bucket {
            Some(_) => !written.contains(bucket),
            None => written.is_empty(),
        };
        if input.buckets().iter().any(is_missing) {
            return Err(Error::invalid(format!(
                "{} lacks a bucket that {} has, so its compaction may have failed: give \
                 '{TRANSACTIONS}' too, which says whether it committed",
                output.path, input.path
            )));
        }
    }
    Ok(())
}

fn too_new(folder: &Folder) -> Error {
    Error::invalid(format!(
        "{} was compacted from writes that '{WRITE_IDS}' has as open or not yet begun, and that \
         history is gone: give a newer list",
        folder.path
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: &str = "t:99:9223372036854775807::";

    /// A folder is `name`, which has bucket 0, or `name:file,file`.
    fn chosen(folders: &str, writes: &str, transactions: Option<&str>) -> Result<String> {
        let folder = |text: &str| {
            let (name, files) = text.split_once(':').unwrap_or((text, "bucket_00000"));
            let files = files.split(',').filter(|it| !it.is_empty());
            let file = |path: &str| FileInfo {
                path: path.to_owned(),
                size: 1,
            };
            Folder {
                path: name.to_owned(),
                name: FolderName::parse(name).unwrap().unwrap(),
                is_marked_compacted: false,
                files: files.map(file).collect(),
            }
        };
        let folders: Vec<_> = folders.split(' ').map(folder).collect();
        let mut properties = vec![(WRITE_IDS.to_owned(), writes.to_owned())];
        properties.extend(transactions.map(|it| (TRANSACTIONS.to_owned(), it.to_owned())));
        let chosen = choose(&folders, &Settings::from_properties(&properties)?)?;
        let paths: Vec<_> = chosen.iter().map(|it| it.path.as_str()).collect();
        Ok(paths.join(" "))
    }

    #[test]
    fn each_write_is_read_once() {
        for (folders, writes, expected) in [
            (
                "delta_1_1_0 base_2 delta_2_2_0 delta_3_3_0",
                ALL,
                "base_2 delta_3_3_0",
            ),
            (
                "delta_1_1_0 delta_2_2_0 delta_2_2_1 delta_1_2",
                ALL,
                "delta_1_2",
            ),
            (
                "delete_delta_2_2_1 delta_2_2_1 delta_2_2_0 delete_delta_2_2_2",
                ALL,
                "delta_2_2_0 delta_2_2_1 delete_delta_2_2_1 delete_delta_2_2_2",
            ),
            (
                "delete_delta_4_4_0 delete_delta_4_4",
                ALL,
                "delete_delta_4_4",
            ),
            (
                "delta_1_3_v7 delete_delta_1_3_v7 delta_1_3_v9 delete_delta_1_3_v9",
                ALL,
                "delta_1_3_v9 delete_delta_1_3_v9",
            ),
            ("base_5 base_5_v8 base_3", ALL, "base_5_v8"),
            (
                "base_-9223372036854775808 delta_1_1_0",
                ALL,
                "base_-9223372036854775808 delta_1_1_0",
            ),
            (
                "delta_1_1_0 base_2 delta_3_3_0",
                "t:3:99::2",
                "delta_1_1_0 delta_3_3_0",
            ),
            (
                "base_1 delta_2_2_0 base_3_v9",
                "t:3:3:3:",
                "base_1 delta_2_2_0",
            ),
            ("delta_1_1_0 base_2_v9", "t:2:99::2", "base_2_v9"),
        ] {
            assert_eq!(
                chosen(folders, writes, None).unwrap(),
                expected,
                "{folders}"
            );
        }
    }

    #[test]
    fn a_compaction_counts_only_if_it_committed() {
        let folders = "delta_1_1_0:bucket_0,bucket_1 base_1_v9";
        assert_eq!(
            chosen(folders, ALL, Some("9:99::9")).unwrap(),
            "delta_1_1_0"
        );
        assert_eq!(chosen(folders, ALL, Some("9:99::")).unwrap(), "base_1_v9");
        for doubtful in [
            folders,
            "delta_1_1_0:000000_0 base_1_v9:",
            "delta_1_1_0 delete_delta_2_2_0 delta_1_2_v9",
        ] {
            let error = chosen(doubtful, ALL, None).unwrap_err();
            assert!(error.message().contains(TRANSACTIONS), "{error}");
        }
    }

    #[test]
    fn history_that_is_gone_is_refused() {
        for folders in ["base_3_v9", "delta_1_3_v9:000000_0"] {
            let error = chosen(folders, "t:2:99::", None).unwrap_err();
            assert!(error.message().contains("history is gone"), "{error}");
        }
    }
}
