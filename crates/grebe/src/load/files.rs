//! From the names on the command line to files: folders, patterns and URLs.

use std::io::Write;
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use glob::{MatchOptions, Pattern};
use grebe_base::{Env, Error, Result};
use grebe_load::Input;
use grebe_storage::{FileInfo, Location, Store, Stores};

const WILDCARDS: [char; 3] = ['*', '?', '['];
const AS_IN_A_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};
/// Their files hold old versions of rows too.
const TABLE_FOLDERS: [(&str, &str); 2] = [(".hoodie", "Hudi"), ("_delta_log", "Delta Lake")];
const FETCHES_AT_ONCE: usize = 8;
const FETCH_BYTES: u64 = 8 << 20;

pub async fn open_all(names: &[PathBuf], stores: &dyn Stores) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for name in names {
        let found = match name
            .to_str()
            .filter(|it| it.contains(":/") && !name.exists())
        {
            Some(url) => fetch_all(url, stores).await?,
            None => {
                let name = name.clone();
                Env::system()
                    .blocking(move || {
                        local_files(&name)?
                            .iter()
                            .map(|it| Input::open(it))
                            .collect()
                    })
                    .await?
            }
        };
        if found.is_empty() {
            return Err(Error::not_found(format!(
                "{} has or matches no file to load",
                name.display()
            )));
        }
        inputs.extend(found);
    }
    Ok(inputs)
}

fn local_files(name: &Path) -> Result<Vec<PathBuf>> {
    let text = name.to_string_lossy();
    let named = match name.exists() || !text.contains(WILDCARDS) {
        true => vec![name.to_owned()],
        false => matching(&text, AS_IN_A_SHELL)?,
    };
    let mut files = Vec::new();
    for path in named {
        if !path.is_dir() {
            files.push(path);
            continue;
        }
        let folder = Pattern::escape(&path.to_string_lossy());
        for file in matching(&format!("{folder}/**/*"), MatchOptions::new())? {
            let parts = |path: &Path| {
                path.iter()
                    .filter(|it| *it != ".")
                    .map(PathBuf::from)
                    .collect::<Vec<_>>()
            };
            let below = PathBuf::from_iter(parts(&file).into_iter().skip(parts(&path).len()));
            if is_data(&file.to_string_lossy(), &below.to_string_lossy())? && file.is_file() {
                files.push(file);
            }
        }
    }
    Ok(files)
}

fn matching(pattern: &str, options: MatchOptions) -> Result<Vec<PathBuf>> {
    let paths = glob::glob_with(pattern, options)
        .map_err(|cause| Error::invalid(format!("{pattern} is no pattern: {}", cause.msg)))?;
    paths.map(|it| it.map_err(Error::invalid)).collect()
}

/// Whether a file is loaded with its folder, from which the way `below` leads to it. Markers such as
/// `_SUCCESS` are not.
fn is_data(path: &str, below: &str) -> Result<bool> {
    match TABLE_FOLDERS
        .iter()
        .find(|(name, _)| below.split('/').any(|it| it == *name))
    {
        Some((_, format)) => Err(Error::invalid(format!(
            "{path} is part of a {format} table, whose files cannot be loaded as they are"
        ))),
        None => Ok(!below
            .split('/')
            .any(|it| it.starts_with('.') || (it.starts_with('_') && !it.contains('=')))),
    }
}

async fn fetch_all(url: &str, stores: &dyn Stores) -> Result<Vec<Input>> {
    let url = url.trim_end_matches('/');
    // A `?` would start a query, which could hold a key, so only the others are wildcards.
    Location::parse(url)?;
    let fixed = url.find(['*', '[']).unwrap_or(url.len());
    let (folder, name) = url.split_at(
        url[..fixed]
            .rfind('/')
            .filter(|at| !url[..*at].ends_with('/'))
            .unwrap_or(url.len()),
    );
    let (store, name) = (
        stores.open(&stores.resolve(&Location::parse(folder)?)?, "_unused")?,
        name.trim_start_matches('/'),
    );
    let is_pattern = fixed < url.len();
    let size = if is_pattern || name.is_empty() {
        None
    } else {
        store.size(name).await.unwrap_or_default()
    };
    let files = match size {
        Some(size) => vec![FileInfo {
            path: name.to_owned(),
            size,
        }],
        None => {
            let pattern = Pattern::new(&if is_pattern {
                name.to_owned()
            } else {
                Pattern::escape(name)
            });
            let pattern = pattern
                .map_err(|cause| Error::invalid(format!("{url} is no pattern: {}", cause.msg)))?;
            let mut files = Vec::new();
            for file in store.list(if is_pattern { "" } else { name }).await? {
                let path = &file.path;
                let mut ends = [0]
                    .into_iter()
                    .chain(path.match_indices('/').map(|(at, _)| at))
                    .chain([path.len()]);
                if let Some(end) = ends.find(|end| {
                    (*end > 0 || name.is_empty())
                        && pattern.matches_with(&path[..*end], AS_IN_A_SHELL)
                }) && is_data(path, &path[end..])?
                    && file.size > 0
                {
                    files.push(file);
                }
            }
            files
        }
    };
    stream::iter(files)
        .map(|file| fetch(&*store, file))
        .buffered(FETCHES_AT_ONCE)
        .try_collect()
        .await
}

/// Text is read twice, so the file is copied to the temporary folder.
async fn fetch(store: &dyn Store, file: FileInfo) -> Result<Input> {
    let url = store.location().join(&file.path)?.to_string();
    let failed = |cause| {
        Error::exhausted(format!(
            "cannot keep a copy of {url} in the temporary folder (TMPDIR): {cause}"
        ))
    };
    let mut copy = tempfile::NamedTempFile::new().map_err(failed)?;
    for start in (0..file.size).step_by(FETCH_BYTES as usize) {
        let range = start..file.size.min(start + FETCH_BYTES);
        for bytes in store
            .get_ranges(&file.path, std::slice::from_ref(&range))
            .await?
        {
            copy.write_all(&bytes).map_err(failed)?;
        }
    }
    Input::fetched(&url, copy.into_temp_path())
}
