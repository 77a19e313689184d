//! A table: in short among the others, or on a page of its own.

use std::cmp::Reverse;
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_coordinator::{QueryKind, Snapshot, TableDefinition, TableFormat, TableName};
use grebe_hudi::{FileSlice, TableType, type_name};
use maud::{Markup, html};

use super::page::Paging;
use super::words::{clip, counted, size};
use super::{file_groups, timeline};

const GROUPS_IN_SUMMARY: usize = 6;
const GROUPS_PER_PAGE: usize = 100;
const MOST_COLUMNS: usize = 200;

pub fn link(name: &TableName) -> Markup {
    html! { a href={ "/tables/" (name.database) "/" (name.table) } { (name) } }
}

pub fn unreadable(name: &TableName, error: &Error) -> Markup {
    html! { section.card { h2 { (link(name)) } p.failure { (clip(error)) } } }
}

pub fn summary(snapshot: &Snapshot) -> Result<Markup> {
    let (table, mut slices) = (&snapshot.table().definition, slices_of(snapshot)?);
    let (heading, total) = (heading(table, &slices), slices.len());
    let mut note = String::new();
    if total > GROUPS_IN_SUMMARY {
        slices.sort_by_key(|slice| Reverse((slice.logs.len(), slice.bytes())));
        slices.truncate(GROUPS_IN_SUMMARY);
        note = format!("the {GROUPS_IN_SUMMARY} with the most logs and bytes");
    }
    Ok(html! {
        section.card {
            (heading)
            @if table.format == TableFormat::Hudi {
                (timeline::draw(&snapshot.timeline()))
                @if total > 0 {
                    (file_groups::heading(&note))
                    (file_groups::draw(snapshot, &slices))
                }
            }
        }
    })
}

pub fn details(snapshot: &Snapshot, paging: Paging) -> Result<Markup> {
    let (table, slices) = (&snapshot.table().definition, slices_of(snapshot)?);
    let instants = snapshot.timeline();
    Ok(html! {
        section.card {
            (heading(table, &slices))
            p.quiet { code { (clip(&snapshot.table().info.location)) } }
            @if let Some(comment) = &table.comment { p.comment { (clip(comment)) } }
            @if table.format == TableFormat::Hudi {
                (timeline::draw(&instants))
                (file_groups::heading(""))
                (file_groups::draw(snapshot, paging.of(&slices, GROUPS_PER_PAGE)))
                (paging.links(slices.len(), GROUPS_PER_PAGE, "File groups"))
                h3 { "Latest instants" }
                (timeline::list(&instants))
            }
            h3 { "Columns" }
            (columns(table))
        }
    })
}

fn slices_of(snapshot: &Snapshot) -> Result<Vec<Arc<FileSlice>>> {
    Ok(snapshot.read(&QueryKind::Snapshot)?.slices())
}

fn heading(table: &TableDefinition, slices: &[Arc<FileSlice>]) -> Markup {
    let kind = match (table.format, table.config.table_type) {
        (TableFormat::HiveAcid, _) => "Hive ACID, read-only",
        (TableFormat::Parquet, _) => "Parquet, read-only",
        (_, TableType::CopyOnWrite) => "copy-on-write",
        (_, TableType::MergeOnRead) => "merge-on-read",
    };
    let total = |of: fn(&FileSlice) -> u64| slices.iter().map(|it| of(it)).sum::<u64>();
    html! {
        h2 {
            (link(&table.name))
            span.badge { (kind) }
            @if table.format == TableFormat::Hudi {
                span.totals {
                    (counted(total(|it| it.live_rows), "row")) " · "
                    (counted(slices.len(), "file group")) " · "
                    (counted(total(|it| it.logs.len() as u64), "log")) " · "
                    (size(total(FileSlice::bytes)))
                }
            }
        }
    }
}

fn columns(table: &TableDefinition) -> Markup {
    let (fields, config) = (table.schema.columns().fields(), &table.config);
    let roles = [
        ("key", &config.key_fields),
        ("partition", &config.partition_fields),
        ("ordering", &config.ordering_fields),
    ];
    html! {
        table.fields {
            @for column in fields.iter().take(MOST_COLUMNS) {
                tr {
                    td {
                        (clip(column.name()))
                        @for (role, names) in roles {
                            @if names.contains(column.name()) { " " span.badge { (role) } }
                        }
                    }
                    td { code { (clip(type_name(column.data_type()))) } }
                    td.quiet {
                        @if let Some(text) = table.column_comments.get(column.name()) { (clip(text)) }
                    }
                }
            }
        }
        @if fields.len() > MOST_COLUMNS {
            p.quiet { "and " (counted(fields.len() - MOST_COLUMNS, "more column")) }
        }
    }
}
