//! A timeline, drawn with a mark for each instant, in order and evenly spaced.

use std::collections::BTreeSet;

use grebe_coordinator::TimelineEntry;
use grebe_hudi::{Action, Operation, State};
use maud::{Markup, html};

use super::words::{counted, date_and_time, number, size};

const MOST_DRAWN: usize = 80;
const FEWEST_SLOTS: usize = 30;
const MOST_LISTED: usize = 15;
/// In pixels.
const AXIS: f64 = 44.0;
const SHORTEST_BAR: f64 = 5.0;

/// What the reader knows an instant as, which is also its class in the style sheet.
fn kind(entry: &TimelineEntry) -> &'static str {
    match (entry.instant.action, &entry.operation) {
        (Action::Compaction | Action::LogCompaction, _)
        | (_, Some(Operation::Compact | Operation::LogCompact)) => "compaction",
        (Action::Clustering, _) | (_, Some(Operation::Cluster)) => "clustering",
        (Action::Commit, _) => "commit",
        (Action::DeltaCommit, _) => "deltacommit",
        (Action::ReplaceCommit, _) => "replacecommit",
        (Action::Clean, _) => "clean",
        (Action::Rollback, _) => "rollback",
        (Action::Savepoint, _) => "savepoint",
        (Action::Restore, _) => "restore",
        (Action::Indexing, _) => "indexing",
    }
}

fn state(entry: &TimelineEntry) -> &'static str {
    match entry.instant.state {
        State::Requested => "requested",
        State::Inflight => "inflight",
        State::Completed(_) => "completed",
    }
}

pub fn draw(all: &[TimelineEntry]) -> Markup {
    let entries = &all[all.len().saturating_sub(MOST_DRAWN)..];
    let slot = 100.0 / entries.len().max(FEWEST_SLOTS) as f64;
    let most_bytes = entries.iter().map(|it| it.bytes).max().unwrap_or(0).max(1);
    let kinds: BTreeSet<_> = entries.iter().map(kind).collect();
    let percent = |slots: f64| format!("{:.2}%", slots * slot);
    html! {
        h3 {
            "Timeline"
            span.quiet {
                @if entries.len() < all.len() { "the last " (entries.len()) " of " }
                (counted(all.len(), "active instant"))
                @if let Some(last) = entries.last() {
                    ", up to " (date_and_time(last.instant.requested))
                }
            }
            span.legend { @for kind in kinds { span { i class=(kind) {} (kind) } } }
        }
        svg.timeline width="100%" height=(AXIS + 6.0) role="img" aria-label="Timeline" {
            line x1="0" x2="100%" y1=(AXIS) y2=(AXIS) {}
            @for (at, entry) in entries.iter().enumerate() {
                g class={ "instant " (kind(entry)) " " (state(entry)) } {
                    title { (tooltip(entry)) }
                    @if entry.bytes == 0 {
                        circle cx=(percent(at as f64 + 0.5)) cy=(AXIS) r="4" {}
                    } @else {
                        // By the square root, a small write still shows beside a bulk load.
                        @let share = (entry.bytes as f64 / most_bytes as f64).sqrt();
                        @let height = (share * (AXIS - 2.0)).max(SHORTEST_BAR).round();
                        rect x=(percent(at as f64 + 0.15)) width=(percent(0.7))
                            y=(AXIS - height) height=(height) rx="1.5" {}
                    }
                }
            }
        }
    }
}

fn tooltip(entry: &TimelineEntry) -> String {
    format!(
        "{} {}, {}\n{} inserted, {} updated, {} deleted\n{}, {}",
        kind(entry),
        entry.instant.requested,
        state(entry),
        number(entry.inserts),
        number(entry.updates),
        number(entry.deletes),
        counted(entry.files, "file"),
        size(entry.bytes),
    )
}

pub fn list(entries: &[TimelineEntry]) -> Markup {
    html! {
        table.instants {
            tr {
                th { "Requested" } th { "Action" } th { "Operation" } th { "State" }
                @for name in ["Inserted", "Updated", "Deleted", "Written"] { th.number { (name) } }
            }
            @for entry in entries.iter().rev().take(MOST_LISTED) {
                tr {
                    td { code { (entry.instant.requested) } }
                    td { i class=(kind(entry)) {} (entry.instant.action) }
                    td { @if let Some(operation) = &entry.operation { (operation) } }
                    td { (state(entry)) }
                    @for rows in [entry.inserts, entry.updates, entry.deletes] {
                        td.number { (number(rows)) }
                    }
                    td.number { (size(entry.bytes)) }
                }
            }
        }
    }
}
