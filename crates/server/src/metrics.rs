//! `GET /metrics`, for Prometheus. Each node reports its own work, and a scrape reads no file.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::Extension;
use axum::routing::{MethodRouter, get};
use grebe_base::{Env, Identity, Right};
use grebe_coordinator::{Coordinator, Worker};
use grebe_sql::{Engine, SourceState};
use grebe_storage::Stores;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type ByTable = Family<[(&'static str, String); 2], Gauge>;

#[derive(Clone)]
pub struct Node {
    pub env: Env,
    pub stores: Arc<dyn Stores>,
    pub worker: Arc<Worker>,
    /// `None` on a worker.
    pub engine: Option<Engine>,
}

pub fn serve(node: Node) -> MethodRouter {
    get(move |who: Option<Extension<Identity>>| async move {
        // Only a member of the cluster has no identity.
        if let Some(Err(refusal)) = who.map(|it| it.require(Right::Read)) {
            return Err((StatusCode::FORBIDDEN, format!("{refusal}\n")));
        }
        let mut registry = Registry::with_prefix("grebe");
        storage(&mut registry, &*node.stores);
        memory(&mut registry, &node.worker);
        if let Some(engine) = &node.engine {
            statements(&mut registry, &node.env);
            tables(&mut registry, engine.coordinator());
            sources(&mut registry, engine);
        }
        let mut text = String::new();
        match encode(&mut text, &registry) {
            Ok(()) => Ok(([(CONTENT_TYPE, OPEN_METRICS)], text)),
            Err(cause) => Err((StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())),
        }
    })
}

fn storage(registry: &mut Registry, stores: &dyn Stores) {
    let requests = Family::<[(&str, &str); 1], Counter>::default();
    for (kind, count) in stores.requests() {
        requests.get_or_create(&[("kind", kind)]).inc_by(count);
    }
    let help = "Requests to object storage, retries included";
    registry.register("storage_requests", help, requests);

    let cache = stores.cache().map(|it| it.stats()).unwrap_or_default();
    for (name, help, count) in [
        ("file_cache_hits", "Segments read locally", cache.hits),
        ("file_cache_misses", "Segments fetched", cache.misses),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    let bytes = ConstGauge::new(cache.bytes as i64);
    registry.register("file_cache_bytes", "Local copies of remote files", bytes);
}

fn memory(registry: &mut Registry, worker: &Worker) {
    let (memory, cache) = (worker.memory(), worker.memory().cache_stats());
    for (name, help, count) in [
        ("cache_hits", "Reads that the cache answered", cache.hits),
        ("cache_misses", "Loads into the cache", cache.misses),
        ("cache_evictions", "Entries pushed out", cache.evictions),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    for (name, help, bytes) in [
        ("cache_bytes", "The size of the cache", cache.bytes),
        ("index_bytes", "Key indexes in the cache", cache.index_bytes),
        ("index_keys", "The keys in those", cache.index_keys),
        ("memory_bytes", "Queries and staged rows", memory.taken()),
        ("memory_limit_bytes", "The --memory flag", memory.limit()),
    ] {
        registry.register(name, help, ConstGauge::new(bytes as i64));
    }
}

fn statements(registry: &mut Registry, env: &Env) {
    let counted = env.metrics();
    registry.register(
        "commit_seconds",
        "From the end of a write's rows to its acknowledgement",
        counted.commit_seconds.clone(),
    );
    registry.register(
        "query_seconds",
        "From the start of a query to its last row",
        counted.query_seconds.clone(),
    );
    registry.register(
        "lock_wait_seconds",
        "Waits for locks, of the statements that had to wait",
        counted.lock_wait_seconds.clone(),
    );
    let (written, returned) = (&counted.rows_written, &counted.rows_returned);
    registry.register("rows_written", "Rows of committed writes", written.clone());
    registry.register("rows_returned", "Rows of query results", returned.clone());
}

fn tables(registry: &mut Registry, coordinator: &Coordinator) {
    let leads = ConstGauge::new(i64::from(coordinator.is_ready()));
    registry.register("leader", "1 while this node leads", leads);
    let workers = ConstGauge::new(coordinator.membership().workers.len() as i64);
    registry.register("workers", "Active workers, on the leader", workers);

    let [groups, logs, log_bytes] = <[ByTable; 3]>::default();
    // Names are letters, digits and underscores, so they need no escaping.
    for (name, view) in coordinator.loaded_views() {
        let labels = [("database", name.database), ("table", name.table)];
        let all_logs = || view.slices().flat_map(|slice| &slice.logs);
        let set = |family: &ByTable, value| family.get_or_create(&labels).set(value);
        set(&groups, view.slices().count() as i64);
        set(&logs, all_logs().count() as i64);
        set(&log_bytes, all_logs().map(|log| log.size as i64).sum());
    }
    registry.register("file_groups", "A table's file groups", groups);
    registry.register("log_backlog_files", "Logs that await compaction", logs);
    registry.register("log_backlog_bytes", "The size of those logs", log_bytes);
}

fn sources(registry: &mut Registry, engine: &Engine) {
    let states = Family::<[(&str, String); 2], Gauge>::default();
    let lags = Family::<[(&str, String); 1], Gauge<f64, AtomicU64>>::default();
    let errors = Family::<[(&str, String); 1], Gauge>::default();
    let rows = Family::<[(&str, String); 1], Counter>::default();
    for status in engine.source_statuses() {
        let name = ("source", status.source.name.clone());
        for state in SourceState::ALL {
            let labels = [name.clone(), ("state", state.name().to_owned())];
            states
                .get_or_create(&labels)
                .set((state == status.state).into());
        }
        let labels = [name];
        if let Some(seconds) = status.lag_seconds {
            lags.get_or_create(&labels).set(seconds);
        }
        errors
            .get_or_create(&labels)
            .set(status.error.is_some().into());
        rows.get_or_create(&labels).inc_by(status.rows);
    }
    registry.register(
        "source_state",
        "1 for the state that a source is in",
        states,
    );
    registry.register("source_lag_seconds", "How far a source is behind", lags);
    registry.register(
        "source_error",
        "1 while SHOW SOURCES gives an error",
        errors,
    );
    registry.register("source_rows", "Rows that a source has committed", rows);
}
