//! The console.

use axum::Router;
use axum::routing::get;

use crate::api::ApiContext;

pub fn routes(_context: ApiContext) -> Router {
    Router::new().route("/", get(http::StatusCode::NOT_IMPLEMENTED))
}
