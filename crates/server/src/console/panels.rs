//! The queries, sources, workers, locks and compactions beside the tables.

use std::cmp::Reverse;
use std::collections::HashMap;

use grebe_base::{Identity, Result};
use grebe_coordinator::{CompactionKind, CompactionRecord, CompactionState, LockEntry, TableName};
use grebe_proto::v1::worker;
use grebe_sql::{QueryState, QueryStatus, SourceState, SourceStatus};
use maud::{Markup, html};

use super::table::link;
use super::words::{clip, counted, date_and_time, number};
use crate::api::ApiContext;

const MOST_WORKERS: usize = 64;
const MOST_QUERIES: usize = 8;
const MOST_SOURCES: usize = 20;
const MOST_LOCKS: usize = 20;
const MOST_COMPACTIONS: usize = 8;

pub async fn all(api: &ApiContext, who: &Identity, only: Option<&TableName>) -> Result<Markup> {
    let access = api.coordinator().access(who).await?;
    let is_shown = |name: &TableName| only.is_none_or(|only| only == name) && access.sees(name);
    let mut locks = access.locks().await?;
    locks.retain(|lock| is_shown(&lock.table));
    let mut compactions = access.compactions().await?;
    compactions.retain(|(name, _)| is_shown(name));
    compactions.sort_by_key(|(_, record)| Reverse(record.id));
    let mut sources = api.engine.source_statuses();
    sources.retain(|it| access.sees_all() && only.is_none_or(|only| it.source.writes(only)));
    let queries = api.engine.queries(who).await?;
    Ok(html! {
        @if only.is_none() { (panel("Queries", queries.iter().map(query), MOST_QUERIES)) }
        @if !sources.is_empty() { (panel("Sources", sources.iter().map(source), MOST_SOURCES)) }
        (workers(api, is_shown))
        (panel("Locks", locks.iter().map(lock), MOST_LOCKS))
        (panel("Compactions", compactions.iter().map(compaction), MOST_COMPACTIONS))
    })
}

fn panel(title: &str, items: impl ExactSizeIterator<Item = Markup>, most: usize) -> Markup {
    let total = items.len();
    html! {
        section.card id=(title.to_lowercase()) {
            h2 { (title) span.totals { (number(total)) } }
            @if total == 0 { p.quiet { "None" } }
            ul { @for item in items.take(most) { li { (item) } } }
            @if total > most { p.quiet { "and " (number(total - most)) " more" } }
        }
    }
}

fn workers(api: &ApiContext, is_shown: impl Fn(&TableName) -> bool) -> Markup {
    let membership = api.coordinator().membership();
    let mut groups = HashMap::<&str, usize>::new();
    let views = api.coordinator().loaded_views();
    let shown = views.iter().filter(|(name, _)| is_shown(name));
    for slice in shown.flat_map(|(_, view)| view.slices()) {
        if let Ok(owner) = membership.owner(&slice.file_id) {
            *groups.entry(owner).or_default() += 1;
        }
    }
    let workers = api.nodes().workers;
    let items = workers.iter().map(|it| {
        let (class, state) = match it.state() {
            worker::State::Draining => ("waiting", "draining"),
            worker::State::Unreachable => ("bad", "unreachable"),
            _ => ("good", "active"),
        };
        let groups = groups.get(it.name.as_str()).copied().unwrap_or(0);
        html! {
            div { span { (clip(&it.name)) } span class={ "state " (class) } { (state) } }
            p.quiet {
                @if !it.address.is_empty() { (clip(&it.address)) " · " }
                (counted(groups, "file group"))
            }
        }
    });
    panel("Workers", items, MOST_WORKERS)
}

fn query(query: &QueryStatus) -> Markup {
    let class = match query.state {
        QueryState::Finished => "good",
        QueryState::Running | QueryState::Cancelled => "waiting",
        QueryState::Failed | QueryState::Killed => "bad",
    };
    html! {
        div { span { (clip(&query.sql)) } span class={ "state " (class) } { (query.state.name()) } }
        p.quiet {
            (query.id) " · " (clip(&query.who.user)) " · " (format!("{:.2}", query.seconds)) " s"
            @if let Some(cause) = &query.waiting_for { " · waits for " (clip(cause)) }
        }
    }
}

fn source(status: &SourceStatus) -> Markup {
    let class = match status.state {
        SourceState::Streaming => "good",
        SourceState::Copying | SourceState::Paused => "waiting",
        SourceState::Failed => "bad",
    };
    html! {
        div { span { (clip(&status.source.name)) } span class={ "state " (class) } { (status.state.name()) } }
        p.quiet {
            (status.source.kind.name())
            @if let Some(progress) = &status.progress { " · " (progress) }
            @if let Some(seconds) = status.lag_seconds { " · " (format!("{seconds:.1}")) " s behind" }
        }
        @if let Some(error) = &status.error { p.failure { (clip(error)) } }
    }
}

fn lock(lock: &LockEntry) -> Markup {
    html! {
        div {
            (link(&lock.table))
            @if lock.acquired { span.state.good { "held" } } @else { span.state.waiting { "waiting" } }
        }
        p.quiet {
            (lock.mode)
            @if let Some(partition) = &lock.partition { " on " (clip(partition)) }
            " · " (clip(&lock.user)) "@" (clip(&lock.host))
        }
    }
}

fn compaction((table, record): &(TableName, CompactionRecord)) -> Markup {
    let (class, state) = match record.state {
        CompactionState::Initiated => ("waiting", "initiated"),
        CompactionState::Working => ("waiting", "working"),
        CompactionState::Succeeded => ("good", "succeeded"),
        CompactionState::Failed => ("bad", "failed"),
    };
    html! {
        div { (link(table)) span class={ "state " (class) } { (state) } }
        p.quiet {
            @match record.kind {
                CompactionKind::Minor => "minor",
                CompactionKind::Major => "major",
            }
            " · " (date_and_time(record.id))
            @if let Some(millis) = record.duration_millis { " · " (number(millis)) " ms" }
        }
        @if let Some(error) = &record.error { p.failure { (clip(error)) } }
    }
}
