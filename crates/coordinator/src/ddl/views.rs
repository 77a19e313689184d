//! Views, which share their names with tables and have no files.

use std::sync::Arc;

use grebe_base::{Error, Result};

use super::{Ddl, name_is_taken};
use crate::catalog::Decision;
use crate::definition::ViewDefinition;
use crate::names::{TableName, check_name};

/// Every checkpoint of the catalog holds the text of every view.
const MAX_VIEW_BYTES: usize = 256 << 10;

impl Ddl {
    pub async fn create_view(
        self: Arc<Self>,
        mut view: ViewDefinition,
        replaces: bool,
    ) -> Result<()> {
        check_name("view", &view.name.table)?;
        if view.query.text.len() + view.comment.as_ref().map_or(0, String::len) > MAX_VIEW_BYTES {
            return Err(Error::invalid(format!(
                "a view may have {MAX_VIEW_BYTES} bytes of text"
            )));
        }
        let _name = self.directory.name_turn(&view.name).await;
        view.name.database = self.term.catalog().database(&view.name.database)?;
        if self.tables.get(&view.name).is_some() {
            return Err(name_is_taken(&view.name));
        }
        if !replaces {
            self.check_no_view(&view.name)?;
        }
        self.term
            .decide_in_catalog(vec![Decision::DefineView {
                view: Arc::new(view),
            }])
            .await
    }

    pub async fn drop_view(self: Arc<Self>, name: TableName) -> Result<()> {
        let _name = self.directory.name_turn(&name).await;
        if self.tables.get(&name).is_some() {
            return Err(Error::invalid(format!("{name} is a table: use DROP TABLE")));
        }
        if self.term.catalog().view(&name).is_none() {
            return Err(Error::not_found(format!("view {name} does not exist")));
        }
        self.term
            .decide_in_catalog(vec![Decision::DropView { name }])
            .await
    }

    pub(super) fn check_no_view(&self, name: &TableName) -> Result<()> {
        match self.term.catalog().view(name) {
            Some(_) => Err(Error::already_exists(format!("view {name} already exists"))),
            None => Ok(()),
        }
    }
}
