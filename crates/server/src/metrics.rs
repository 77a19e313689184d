//! `GET /metrics`, in Prometheus's text format.

use std::sync::Arc;

use axum::routing::{MethodRouter, get};
use grebe_storage::Stores;

const REQUESTS: &str = "grebe_storage_requests_total";

pub fn route(stores: Arc<dyn Stores>) -> MethodRouter {
    get(move || async move {
        let mut text = format!(
            "# HELP {REQUESTS} Requests to object storage, retries included.\n\
             # TYPE {REQUESTS} counter\n"
        );
        for (kind, count) in stores.requests() {
            text += &format!("{REQUESTS}{{kind=\"{kind}\"}} {count}\n");
        }
        text
    })
}
