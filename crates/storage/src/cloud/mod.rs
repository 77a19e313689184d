//! Stores in S3, Google Cloud Storage and Azure Blob Storage.
//!
//! An object appears whole, and is durable once its request succeeds, so these stores need no
//! scratch folder and no syncs. They have no locks.

mod connect;
mod options;
mod redact;
mod refusals;
mod requests;
mod retry;
mod store;
#[cfg(test)]
mod tests;
mod upload;

use std::collections::HashMap;
use std::fmt::{self, Debug};
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use grebe_base::{Env, Error, ErrorKind, Result};
use object_store::ObjectStore;
use object_store::memory::InMemory;
pub use options::{AzureOptions, CloudOptions, GcsOptions, S3Options, Secret};
use parking_lot::Mutex;
use requests::{Connector, RequestCounter};
use store::CloudStore;

use crate::location::{BucketUrl, Service};
use crate::{FileCache, Location, Store, Stores};

/// Some services answer a bad signature with the whole request, spelled out in hexadecimal.
const MAX_CAUSE_CHARS: usize = 600;

/// A client, with its connections and cached tokens.
struct Bucket {
    objects: Box<dyn ObjectStore>,
    options: Arc<CloudOptions>,
    env: Env,
}

impl Bucket {
    fn failed(&self, verb: &str, place: &Location, cause: &object_store::Error) -> Error {
        let (kind, text) = match causes(cause).find_map(|it| it.downcast_ref::<Error>()) {
            Some(judged) => (judged.kind(), judged.to_string()),
            None => (ErrorKind::Unavailable, with_root_cause(cause)),
        };
        let text = self.options.redact(&text);
        let text: String = text.chars().take(MAX_CAUSE_CHARS).collect();
        Error::new(kind, format!("cannot {verb} {place}: {text}"))
    }
}

type Cause = dyn std::error::Error + 'static;

fn causes(error: &Cause) -> impl Iterator<Item = &Cause> {
    std::iter::successors(Some(error), |it| it.source())
}

/// Whether `retry` has given up on the request, so that another would only wait as long.
fn is_judged(error: &Cause) -> bool {
    causes(error).any(|it| it.is::<Error>())
}

/// The HTTP client says "error sending request", and keeps the reason at the chain's end.
fn with_root_cause(error: &Cause) -> String {
    let (text, root) = (
        error.to_string(),
        causes(error).last().map(ToString::to_string),
    );
    match root.filter(|it| !text.contains(it)) {
        Some(root) => format!("{text}: {root}"),
        None => text,
    }
}

impl Debug for Bucket {
    /// A client's own `Debug` may show its keys.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Bucket")
    }
}

/// A store of the cloud kind at `s3://memory`, whose objects are in memory.
pub fn memory_bucket(env: &Env) -> Result<Arc<dyn Store>> {
    let bucket = Arc::new(Bucket {
        objects: Box::new(InMemory::new()),
        options: Arc::default(),
        env: env.clone(),
    });
    let root = Location::parse("s3://memory")?;
    Ok(Arc::new(CloudStore { bucket, root }))
}

/// A store with just this file.
pub fn file_in_memory(env: &Env, path: &str, content: Bytes) -> Result<Arc<dyn Store>> {
    let store = memory_bucket(env)?;
    let put = store.put(path, content).now_or_never();
    put.ok_or_else(|| Error::internal("a put into memory waits"))??;
    Ok(store)
}

/// Opens the URLs of buckets itself, and passes the other locations on.
pub(crate) struct CloudStores {
    others: Arc<dyn Stores>,
    options: Arc<CloudOptions>,
    buckets: Mutex<HashMap<String, Arc<Bucket>>>,
    requests: RequestCounter,
    env: Env,
}

impl Debug for CloudStores {
    /// A key may have been given where an endpoint or a file's name belongs.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CloudStores").field(&self.others).finish()
    }
}

impl CloudStores {
    pub(crate) fn new(others: Arc<dyn Stores>, options: CloudOptions, env: &Env) -> Self {
        Self {
            others,
            options: Arc::new(options),
            buckets: Mutex::default(),
            requests: RequestCounter::default(),
            env: env.clone(),
        }
    }

    fn bucket(&self, url: &BucketUrl) -> Result<Arc<Bucket>> {
        let mut buckets = self.buckets.lock();
        if let Some(bucket) = buckets.get(url.origin) {
            return Ok(Arc::clone(bucket));
        }
        let (counter, env) = (self.requests.clone(), self.env.clone());
        let objects = connect::client(url, &self.options, Connector { counter, env });
        let bucket = Arc::new(Bucket {
            objects: objects.map_err(|error| error.context(url.origin))?,
            options: Arc::clone(&self.options),
            env: self.env.clone(),
        });
        buckets.insert(url.origin.to_owned(), Arc::clone(&bucket));
        Ok(bucket)
    }
}

impl Stores for CloudStores {
    fn open(&self, location: &Location, scratch: &str) -> Result<Arc<dyn Store>> {
        match location.bucket_url() {
            None => self.others.open(location, scratch),
            Some(url) => Ok(Arc::new(CloudStore {
                bucket: self.bucket(&url)?,
                root: location.clone(),
            })),
        }
    }

    /// An `az://` URL becomes the `abfss://` URL of the same place, which names its account.
    fn resolve(&self, location: &Location) -> Result<Location> {
        let Some(url) = location.bucket_url() else {
            return self.others.resolve(location);
        };
        match (url.service, &self.options.azure.account) {
            (Service::Azure { account: None }, Some(account)) => {
                Location::in_azure(account, url.bucket, url.key)
            }
            _ => Ok(location.clone()),
        }
    }

    fn requests(&self) -> Vec<(&'static str, u64)> {
        self.requests.totals()
    }

    fn cache(&self) -> Option<&Arc<FileCache>> {
        self.options.cache.as_ref()
    }
}
