//! The frame around every page, and the paging of long lists.

use axum::response::{Html, IntoResponse, Response};
use grebe_base::{Error, ErrorKind, Result};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use maud::{DOCTYPE, Markup, html};

use super::words::{clip, number};

const POLICY: &str = "default-src 'none'; style-src 'self'; img-src data:; base-uri 'none'; \
                      form-action 'none'; frame-ancestors 'none'";

pub fn respond(title: &str, content: Result<Markup>) -> Response {
    let (status, content) = match content {
        Ok(content) => (StatusCode::OK, content),
        Err(error) => (
            status_of(error.kind()),
            html! { main { section.card { p.failure { (clip(&error)) } } } },
        ),
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (clip(title)) " · Grebe" }
                link rel="stylesheet" href="/console.css";
                link rel="icon" href="data:,";
            }
            body {
                header {
                    a.brand href="/" { "Grebe" }
                    span { (env!("CARGO_PKG_VERSION")) }
                    nav { a href="/" { "Tables" } a href="/metrics" { "Metrics" } }
                }
                div.columns { (content) }
            }
        }
    };
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    (status, headers, Html(page.into_string())).into_response()
}

fn status_of(kind: ErrorKind) -> StatusCode {
    match kind {
        ErrorKind::InvalidArgument => StatusCode::BAD_REQUEST,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
        ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
        ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// A page's number, from 1. One past the end stands for the last.
#[derive(Clone, Copy)]
pub struct Paging(usize);

impl Paging {
    pub fn from_query(query: Option<&str>) -> Result<Self> {
        let mut pairs = query.unwrap_or_default().split('&');
        let asked = pairs.find_map(|pair| pair.strip_prefix("page="));
        match asked.unwrap_or("1").parse() {
            Ok(page @ 1..) => Ok(Self(page)),
            _ => Err(Error::invalid("a page is a number, from 1")),
        }
    }

    fn within(self, total: usize, size: usize) -> usize {
        self.0.min(total.div_ceil(size)).max(1)
    }

    pub fn of<T>(self, items: &[T], size: usize) -> &[T] {
        let rest = &items[(self.within(items.len(), size) - 1) * size..];
        &rest[..size.min(rest.len())]
    }

    pub fn links(self, total: usize, size: usize, what: &str) -> Markup {
        let page = self.within(total, size);
        let (first, last) = ((page - 1) * size + 1, total.min(page * size));
        html! {
            @if total > size {
                nav.paging {
                    span { (what) " " (number(first)) "–" (number(last)) " of " (number(total)) }
                    @if page > 1 { a rel="prev" href={ "?page=" (page - 1) } { "Previous" } }
                    @if last < total { a rel="next" href={ "?page=" (page + 1) } { "Next" } }
                }
            }
        }
    }
}
