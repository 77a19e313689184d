use std::sync::Arc;
use std::time::Duration;

use grebe_proto::v1::TableName;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::servers::Servers;
use crate::session::Session;
use crate::write::OwnProducers;
use crate::{Channel, ConnectOptions, Error, Result};

/// The server keeps messages small, except that it cannot split a row.
pub(crate) const MESSAGE_BYTES: usize = i32::MAX as usize;

/// One session. Clones share it, and their calls may run at once.
#[derive(Clone)]
pub struct Client {
    pub(crate) servers: Arc<Servers>,
    pub(crate) session: Arc<Session>,
    pub(crate) producers: Arc<OwnProducers>,
}

impl Client {
    /// A plain connection: it has no credentials, and tries each call once.
    pub async fn connect(url: &str) -> Result<Self> {
        let options = ConnectOptions {
            retry_for: Duration::ZERO,
            ..ConnectOptions::default()
        };
        Self::connect_with(url, options).await
    }

    /// Takes the URLs of one or more coordinators, with commas between them: `grpc://host:port`,
    /// `grpc+tls://host:port`, or `host:port`, which means TLS if a CA is given.
    pub async fn connect_with(urls: &str, options: ConnectOptions) -> Result<Self> {
        Servers::connect(urls, &options).await.map(Self::of)
    }

    /// Speaks over a connection that is already open, such as a pipe to a server in this process.
    pub async fn over(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Self> {
        Servers::over(io).await.map(Self::of)
    }

    fn of(servers: Servers) -> Self {
        Self {
            servers: Arc::new(servers),
            session: Arc::default(),
            producers: Arc::default(),
        }
    }

    /// To the coordinator in use, for the rest of [`crate::api`]. Calls on it are not repeated.
    pub fn channel(&self) -> Channel {
        self.servers.attempts().channel()
    }

    /// From `table` or `database.table`.
    pub(crate) fn table_name(&self, name: &str) -> Result<TableName> {
        let (database, table) = name.split_once('.').unwrap_or(("", name));
        if database.is_empty() && self.session.has_changed_database() {
            return Err(Error::invalid(format!(
                "USE applies only to SQL: name the table as DATABASE.{table}"
            )));
        }
        Ok(TableName {
            database: database.to_owned(),
            table: table.to_owned(),
        })
    }
}
