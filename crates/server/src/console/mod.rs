//! The read-only console: plain HTML and SVG, made for each request.
//!
//! Names and values reach a page only through `maud`, which escapes them. The pages also have no
//! script, and their policy forbids any.

mod file_groups;
mod page;
mod panels;
mod table;
mod timeline;
mod words;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::response::Response;
use axum::routing::get;
use grebe_base::{Error, ErrorKind, Identity, Result};
use grebe_coordinator::{Privilege, TableName};
use http::header::CONTENT_TYPE;
use maud::{Markup, html};

use self::page::Paging;
use crate::api::ApiContext;

const STYLE: &str = include_str!("console.css");
const TABLES_PER_PAGE: usize = 12;

pub fn routes(context: ApiContext) -> Router {
    let style = async || ([(CONTENT_TYPE, "text/css; charset=utf-8")], STYLE);
    Router::new()
        .route("/", get(all_tables))
        .route("/tables/{database}/{table}", get(one_table))
        .route("/console.css", get(style))
        .with_state(context)
}

async fn all_tables(State(api): State<ApiContext>, request: Request) -> Response {
    let admitted = admit(request);
    let content = async {
        let (who, paging) = admitted?;
        let tables = api.coordinator().access(&who).await?.all_tables().await?;
        let names = Vec::from_iter(tables.iter().map(|it| it.definition.name.clone()));
        let mut cards = Vec::new();
        for name in paging.of(&names, TABLES_PER_PAGE) {
            cards.push(match api.coordinator().snapshot(name).await {
                Ok(snapshot) => table::summary(&snapshot)?,
                Err(error) => table::unreadable(name, &error),
            });
        }
        let main = html! {
            @if names.is_empty() { section.card { p.quiet { "There are no tables yet." } } }
            @for card in cards { (card) }
            (paging.links(names.len(), TABLES_PER_PAGE, "Tables"))
        };
        beside_panels(&api, &who, main, None).await
    };
    page::respond("Tables", content.await)
}

async fn one_table(
    State(api): State<ApiContext>,
    Path((database, table)): Path<(String, String)>,
    request: Request,
) -> Response {
    let (name, admitted) = (TableName::new(database, table), admit(request));
    let content = async {
        let (who, paging) = admitted?;
        api.coordinator()
            .authorize(&who, Privilege::Select, &name)
            .await?;
        let main = table::details(&api.coordinator().snapshot(&name).await?, paging)?;
        beside_panels(&api, &who, main, Some(&name)).await
    };
    page::respond(&name.to_string(), content.await)
}

fn admit(request: Request) -> Result<(Identity, Paging)> {
    let anonymous = || Error::new(ErrorKind::Unauthenticated, "the call has no identity");
    let who = request.extensions().get::<Identity>();
    let who = who.ok_or_else(anonymous)?;

    Ok((who.clone(), Paging::from_query(request.uri().query())?))
}

async fn beside_panels(
    api: &ApiContext,
    who: &Identity,
    main: Markup,
    only: Option<&TableName>,
) -> Result<Markup> {
    let panels = panels::all(api, who, only).await?;
    Ok(html! { main { (main) } aside { (panels) } })
}
