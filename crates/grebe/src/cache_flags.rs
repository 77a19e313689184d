//! The flags for the local cache of remote files. Their comments are the text of `--help`.

use std::path::PathBuf;
use std::sync::Arc;

use grebe_base::{Env, Result};
use grebe_storage::FileCache;

use crate::args::parse_size;

#[derive(clap::Args, Default)]
pub struct CacheArgs {
    /// Where to keep copies of remote data files [default: ~/.cache/grebe/files]
    #[arg(long, env = "GREBE_CACHE_DIR", value_name = "FOLDER")]
    cache_dir: Option<PathBuf>,
    /// The most that they may take; 0 keeps none [default: 10GiB, or a quarter of the free disk]
    #[arg(long, env = "GREBE_CACHE_SIZE", value_name = "SIZE", value_parser = parse_size_or_zero)]
    cache_size: Option<u64>,
}

fn parse_size_or_zero(text: &str) -> Result<u64, String> {
    match text {
        "0" => Ok(0),
        size => parse_size(size).map(|bytes| bytes as u64),
    }
}

fn default_folder() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let in_home = || Some(std::env::home_dir()?.join(".cache"));
    let caches = named.filter(|it| it.is_absolute()).or_else(in_home)?;
    Some(caches.join("grebe/files"))
}

impl CacheArgs {
    /// A folder that was asked for must be usable. Without the default one, Grebe is only slower.
    pub fn open(&self, env: &Env) -> Result<Option<Arc<FileCache>>> {
        let folder = self.cache_dir.clone().or_else(default_folder);
        let Some(folder) = folder.filter(|_| self.cache_size != Some(0)) else {
            return Ok(None);
        };
        match FileCache::open(&folder, self.cache_size, env) {
            Ok(cache) => Ok(Some(cache)),
            Err(cause) if self.cache_dir.is_some() => Err(cause.context("--cache-dir")),
            Err(cause) => {
                tracing::warn!("remote files are not cached; give --cache-dir: {cause}");
                Ok(None)
            }
        }
    }
}
