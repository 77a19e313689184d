//! Stores in HDFS.
//!
//! A file there is visible while it is being written, so each is written as a draft in the scratch
//! folder and then renamed. The NameNode does a rename whole or not at all, and can refuse it if
//! the name is taken, which makes create-if-absent exact.
//!
//! `hdfs-native-object-store` renames, deletes and sizes files. The rest goes to the client under
//! it: the wrapper would put its drafts beside the data, where Hudi takes them for log files, and
//! asks for a file's length and its blocks in two calls, between which the file may be replaced.

mod draft;
mod store;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Env, Error, ErrorKind, Result};
use hdfs_native::{Client, ClientBuilder, HdfsError};
use hdfs_native_object_store::HdfsObjectStore;
use object_store::path::Path;
use parking_lot::Mutex;

use crate::{Location, Store, Stores};
use store::HdfsStore;

const DEFAULT_PORT: u16 = 8020;
/// The client has no time-outs of its own.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// In place of a folder, so that the client does not look for one in `HADOOP_HOME`.
const NO_CONFIGURATION: &str = "/dev/null";

#[derive(Clone, Debug, Default)]
pub struct HdfsOptions {
    /// What `hdfs:///path` is on.
    pub default_fs: Option<Location>,
    /// The folder with `core-site.xml` and `hdfs-site.xml`.
    pub configuration: Option<String>,
}

/// Opens `hdfs:` URLs itself, and passes the others on.
#[derive(Debug)]
pub(crate) struct HdfsStores {
    others: Arc<dyn Stores>,
    options: HdfsOptions,
    connections: Mutex<HashMap<String, Arc<NameNode>>>,
    env: Env,
}

impl HdfsStores {
    pub(crate) fn new(others: Arc<dyn Stores>, options: HdfsOptions, env: &Env) -> Self {
        Self {
            others,
            options,
            connections: Mutex::default(),
            env: env.clone(),
        }
    }

    /// One spelling for each NameNode, as far as the options tell.
    fn authority(&self, location: &Location, given: &str) -> Result<String> {
        let default = self
            .options
            .default_fs
            .as_ref()
            .and_then(Location::hdfs_url);
        let default = default.map_or("", |(authority, _)| authority);
        let is_default =
            given.is_empty() || default.rsplit_once(':').is_some_and(|it| it.0 == given);
        match if is_default { default } else { given } {
            "" => Err(Error::invalid(format!(
                "{location} names no NameNode: write hdfs://HOST:PORT/PATH, or start Grebe with \
                 --default-fs hdfs://HOST:PORT"
            ))),
            // With Hadoop's configuration, a name without a port is that of a nameservice.
            host if !host.contains(':') && self.options.configuration.is_none() => {
                Ok(format!("{host}:{DEFAULT_PORT}"))
            }
            authority => Ok(authority.to_owned()),
        }
    }

    fn name_node(&self, authority: &str) -> Result<Arc<NameNode>> {
        let mut connections = self.connections.lock();
        if let Some(connection) = connections.get(authority) {
            return Ok(Arc::clone(connection));
        }
        let url = format!("hdfs://{authority}");
        let folder = self.options.configuration.as_deref();
        let client = ClientBuilder::new().with_url(&url);
        let client = client
            .with_config_dir(folder.unwrap_or(NO_CONFIGURATION))
            .build();
        let client = client.map_err(|cause| Error::invalid(describe(&cause)).context(url))?;
        let connection = Arc::new(NameNode {
            objects: HdfsObjectStore::new(client.clone()),
            client,
            env: self.env.clone(),
        });
        connections.insert(authority.to_owned(), Arc::clone(&connection));
        Ok(connection)
    }
}

impl Stores for HdfsStores {
    fn open(&self, location: &Location, scratch: &str) -> Result<Arc<dyn Store>> {
        let Some((authority, _)) = location.hdfs_url() else {
            return self.others.open(location, scratch);
        };
        let root = self.resolve(location)?;
        Ok(Arc::new(HdfsStore {
            name_node: self.name_node(&self.authority(location, authority)?)?,
            scratch: root.join(scratch)?,
            root,
        }))
    }

    fn resolve(&self, location: &Location) -> Result<Location> {
        let Some((authority, path)) = location.hdfs_url() else {
            return self.others.resolve(location);
        };
        Location::parse(&format!(
            "hdfs://{}{path}",
            self.authority(location, authority)?
        ))
    }
}

#[derive(Debug)]
struct NameNode {
    client: Client,
    objects: HdfsObjectStore,
    env: Env,
}

fn path_of(place: &Location) -> &str {
    place.hdfs_url().map_or("/", |(_, path)| path)
}

fn key_of(place: &Location) -> Result<Path> {
    Path::parse(path_of(place)).map_err(|cause| Error::invalid(cause).context(place))
}

/// Bounds the wait, and says what failed. A missing file is `NotFound`, and a name that is taken
/// `AlreadyExists`.
async fn call<T, E: std::error::Error + 'static>(
    verb: &str,
    place: &Location,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    let (kind, cause) = match tokio::time::timeout(CALL_TIMEOUT, work).await {
        Ok(Ok(done)) => return Ok(done),
        Ok(Err(failure)) => {
            let first: &(dyn std::error::Error + 'static) = &failure;
            let mut chain = std::iter::successors(Some(first), |it| it.source());
            match chain.find_map(|it| it.downcast_ref::<HdfsError>()) {
                Some(cause) => (kind_of(cause), describe(cause)),
                None => (ErrorKind::Unavailable, failure.to_string()),
            }
        }
        Err(_) => (
            ErrorKind::Unavailable,
            format!("no answer in {CALL_TIMEOUT:?}"),
        ),
    };
    Err(Error::new(kind, format!("cannot {verb} {place}: {cause}")))
}

fn kind_of(cause: &HdfsError) -> ErrorKind {
    let exception = match cause {
        HdfsError::FileNotFound(_) => return ErrorKind::NotFound,
        HdfsError::AlreadyExists(_) => return ErrorKind::AlreadyExists,
        HdfsError::UnsupportedFeature(_) => return ErrorKind::InvalidArgument,
        HdfsError::RPCError(class, _) => class.rsplit(['.', '$']).next().unwrap_or_default(),
        _ => "",
    };
    match exception {
        "FileNotFoundException" => ErrorKind::NotFound,
        "InvalidPathException" | "PathComponentTooLongException" => ErrorKind::InvalidArgument,
        _ if exception.ends_with("ExceededException") => ErrorKind::ResourceExhausted,
        _ => ErrorKind::Unavailable,
    }
}

/// The client's own texts leave the cause out, and the NameNode's end in a stack trace.
fn describe(cause: &HdfsError) -> String {
    match cause {
        HdfsError::RPCError(class, text) | HdfsError::FatalRPCError(class, text) => {
            format!("{class}: {}", text.lines().next().unwrap_or_default())
        }
        HdfsError::FileNotFound(_) => "it does not exist".to_owned(),
        HdfsError::AlreadyExists(text) => text.lines().next().unwrap_or_default().to_owned(),
        HdfsError::IOError(cause) => cause.to_string(),
        other => format!("{other:?}"),
    }
}

/// Turns "no such file" into `None`.
fn if_present<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// A draft that was swept away, or a file in the way of a folder, is no answer about the file.
fn write_failed(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::AlreadyExists => Error::unavailable(error),
        _ => error,
    }
}
