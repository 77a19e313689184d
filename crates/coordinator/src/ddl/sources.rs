//! The definitions of sources, which are compared and set.

use std::sync::Arc;

use grebe_base::{Error, Result};

use super::Ddl;
use crate::catalog::Decision;
use crate::definition::SourceDefinition;
use crate::names::check_name;

impl Ddl {
    /// `old` is `None` for a new source.
    pub async fn define_source(
        self: Arc<Self>,
        old: Option<Arc<SourceDefinition>>,
        source: Arc<SourceDefinition>,
    ) -> Result<()> {
        check_name("source", &source.name)?;
        let _turn = self.source_turn.lock().await;
        match (self.term.catalog().source(&source.name), &old) {
            (Some(_), None) => {
                return Err(Error::already_exists(format!(
                    "source {} already exists",
                    source.name
                )));
            }
            (present, old) if present != old.as_ref() => {
                return Err(Error::aborted(format!(
                    "source {} was changed meanwhile",
                    source.name
                )));
            }
            _ => {}
        }
        for table in source.tables.values() {
            check_name("table", &table.name.table)?;
            // Several topics may feed one table.
            if !old.as_ref().is_some_and(|it| it.writes(&table.name)) {
                self.term.catalog().check_not_mirrored(&table.name)?;
            }
        }
        self.term
            .decide_in_catalog(vec![Decision::DefineSource { source }])
            .await
    }

    pub async fn drop_source(self: Arc<Self>, name: String) -> Result<()> {
        let _turn = self.source_turn.lock().await;
        self.term
            .decide_in_catalog(vec![Decision::DropSource { name }])
            .await
    }
}
