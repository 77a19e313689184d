//! The statements about sources, and what carries them out.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use grebe_base::{Error, Result};
use grebe_coordinator::{SourceDefinition, SourceKind, TableName};

use crate::Engine;

/// Sources run statements themselves, so they are a crate above this one.
#[async_trait]
pub trait SourceControl: Send + Sync {
    /// Gives a message for the user.
    async fn run(&self, name: &str, command: &SourceCommand) -> Result<String>;

    /// Empty unless this node leads.
    fn list(&self) -> Vec<SourceStatus>;
}

pub type SourceOptions = BTreeMap<String, String>;

/// Tables are named as they are upstream.
pub enum SourceCommand {
    Create(NewSource),
    Pause,
    Resume,
    Set(SourceOptions),
    AddTable(String),
    DropTable(String),
    /// One table, or all.
    Resync(Option<String>),
    Drop {
        /// Even if what it made upstream cannot be removed.
        force: bool,
    },
}

pub struct NewSource {
    pub kind: SourceKind,
    pub address: String,
    pub into: Option<TableName>,
    pub options: SourceOptions,
}

pub struct SourceStatus {
    pub source: Arc<SourceDefinition>,
    pub state: SourceState,
    pub position: Option<String>,
    pub lag_seconds: Option<f64>,
    pub error: Option<String>,
    /// Of the copy that is under way.
    pub progress: Option<String>,
    /// Those that this leader has committed.
    pub rows: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceState {
    Copying,
    Streaming,
    Paused,
    Failed,
}

impl SourceState {
    pub const ALL: [Self; 4] = [Self::Copying, Self::Streaming, Self::Paused, Self::Failed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Copying => "copying",
            Self::Streaming => "streaming",
            Self::Paused => "paused",
            Self::Failed => "failed",
        }
    }
}

impl Engine {
    pub fn with_sources(self, sources: Arc<dyn SourceControl>) -> Self {
        Self {
            sources: Some(sources),
            ..self
        }
    }

    pub fn source_statuses(&self) -> Vec<SourceStatus> {
        self.sources.as_ref().map_or_else(Vec::new, |it| it.list())
    }

    pub(crate) fn source_control(&self) -> Result<&dyn SourceControl> {
        self.sources
            .as_deref()
            .ok_or_else(|| Error::invalid("this node runs no sources"))
    }
}
