//! A table as its files say, whoever wrote them.
//!
//! Grebe knows its own tables from its own records. For any other it reads the properties, the
//! timeline and a listing of the folders, in that order, and changes nothing.

mod columns;
mod files;
mod instants;
mod layout;
mod replay;
mod settings;

use std::collections::HashSet;
use std::sync::Arc;

use grebe_base::{Env, Error, ErrorKind, Result};
use grebe_storage::Store;

use self::files::{Inspected, Inspector};
use self::instants::{Records, Timeline, timeline_paths};
use self::layout::KeySamples;
use self::replay::{Replay, Snapshots};
use self::settings::Settings;
use crate::base_file::damaged_file;
use crate::properties::Properties;
use crate::{
    Action, CommitMetadata, FileView, History, Instant, InstantTime, Savepoint, State, TableConfig,
    TableSchema, file_path,
};

const CONCURRENT_READS: usize = 16;
/// A writer may clean or archive what a survey is about to read.
const ATTEMPTS: usize = 5;
/// Version 6 archives instants into logs, which Grebe does not read.
const OLD_ARCHIVE: &str = ".hoodie/archived/.commits_.archive";

#[derive(Debug)]
pub struct Survey {
    pub config: TableConfig,
    pub schema: TableSchema,
    /// With `commits` applied one by one, it gives each past snapshot that can still be read, and
    /// at the end the present one.
    pub baseline: FileView,
    /// The greatest requested and completion time in `baseline`. `None` if no history is lost.
    pub horizon: Option<(InstantTime, InstantTime)>,
    /// In the order of completion, archived ones too. Their stats are those of the files as they
    /// lie, and they have no extra metadata.
    pub commits: Vec<(Instant, Arc<CommitMetadata>)>,
    /// The active timeline, savepoints aside.
    pub timeline: Vec<(Instant, Option<Arc<CommitMetadata>>)>,
    pub history: History,
    /// Each with its completion time and its snapshot.
    pub savepoints: Vec<(Savepoint, InstantTime, FileView)>,
    /// Data files that none of these snapshots needs, and no pending instant owns.
    pub unused: Vec<String>,
    /// Why Grebe cannot write the table as it is.
    pub write_refusal: Option<String>,
    timeline_paths: Vec<String>,
    records: Records,
    inspected: Inspected,
    key_samples: KeySamples,
}

/// Refuses by name what cannot be read right. Files that `earlier` has read are not read again.
pub async fn survey(
    store: &Arc<dyn Store>,
    env: &Env,
    earlier: Option<&Survey>,
) -> Result<Arc<Survey>> {
    let store = &**store;
    let refusal = |error: Error| match error.kind() {
        ErrorKind::InvalidArgument => {
            error.context(format_args!("the table at {}", store.location()))
        }
        _ => error,
    };
    for _ in 0..ATTEMPTS {
        let properties = Properties::read(store).await?;
        let settings = Settings::of(&properties).map_err(refusal)?;
        let version = settings.config.dialect.version;
        let paths = timeline_paths(store, version).await?;
        let attempt = Survey::take(store, env, &properties, settings, paths.clone(), earlier);
        match attempt.await {
            Err(error) if error.kind() != ErrorKind::DataLoss => return Err(refusal(error)),
            Err(error) if timeline_paths(store, version).await? == paths => return Err(error),
            Ok(survey) if survey.outlasted_cleaning(store).await? => return Ok(Arc::new(survey)),
            _ => {}
        }
    }
    Err(Error::unavailable(format!(
        "another writer keeps deleting files of {} while they are being listed",
        store.location()
    )))
}

impl Survey {
    /// Whether no writer has taken a step since.
    pub async fn is_current(&self, store: &dyn Store) -> Result<bool> {
        Ok(timeline_paths(store, self.config.dialect.version).await? == self.timeline_paths)
    }

    /// A commit that is known only by its files would not be missed if they were cleaned between the
    /// listing of the timeline and that of the folders. That takes a commit and then a clean.
    async fn outlasted_cleaning(&self, store: &dyn Store) -> Result<bool> {
        if self.horizon.is_none() {
            return Ok(true);
        }
        let now = timeline_paths(store, self.config.dialect.version).await?;
        let is_new = |path: &&String| self.timeline_paths.binary_search(path).is_err();
        let mut new = now.iter().filter(is_new);
        Ok(!new.any(|path| path.ends_with(".clean.requested")))
    }

    async fn take(
        store: &dyn Store,
        env: &Env,
        properties: &Properties,
        mut settings: Settings,
        timeline_paths: Vec<String>,
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let version = settings.config.dialect.version;
        let timeline = Timeline::of(&timeline_paths).map_err(|it| it.context(store.location()))?;
        let (mut records, known) = (Records::default(), earlier.map(|it| &it.records));
        let history = match version {
            6 => History::default(),
            _ => records.read_history(store, env, known).await?,
        };
        records.read_active(store, env, &timeline, known).await?;

        let listing = store.list("").await?;
        let inspector = Inspector {
            store,
            version,
            records: &records,
            start: timeline.start(),
            earlier: earlier.map(|it| &it.inspected),
        };
        let files = inspector.inspect(&listing).await?;
        let has_prehistory =
            records.is_partial || listing.iter().any(|it| it.path.starts_with(OLD_ARCHIVE));
        let (savepoints, others): (Vec<Instant>, Vec<Instant>) =
            (timeline.instants.iter()).partition(|it| it.action == Action::Savepoint);
        let saved: Vec<_> = savepoints.iter().map(|it| it.requested).collect();
        let replay = Replay::new(store, &records, has_prehistory);
        let mut snapshots = replay.run(files.pieces, &saved, timeline.last_in_seconds())?;
        // A folder that is marked already must not be marked again.
        for partition in &files.partitions {
            if !snapshots.present.has_partition(partition) {
                snapshots.baseline.groups_mut(partition);
            }
        }

        let schema = settings.read_schema(store, properties, &records, &listing);
        let schema = schema.await?;
        let (view, samples) = (&snapshots.present, earlier.map(|it| &it.key_samples));
        let key_samples = settings.check_keys(store, &schema, view, samples).await?;
        settings.check_folders(view);
        settings.check_buckets(view, &records, &listing);
        settings.check_generator(&schema)?;
        if timeline.has_old_names() {
            settings.refuse_writes("its timeline has instants in the form of an older version");
        }

        let with_metadata = |instant: Instant| {
            let write = records.writes.get(&instant.requested);
            (instant, write.map(|it| Arc::clone(&it.metadata)))
        };
        Ok(Self {
            config: settings.config,
            schema,
            history,
            savepoints: read_savepoints(store, &timeline, &savepoints, &snapshots).await?,
            unused: unused_files(files.paths, &snapshots, &others),
            timeline: others.into_iter().map(with_metadata).collect(),
            baseline: snapshots.baseline,
            horizon: snapshots.horizon,
            commits: snapshots.commits,
            write_refusal: settings.write_refusals.into_iter().next(),
            timeline_paths,
            records,
            inspected: files.inspected,
            key_samples,
        })
    }
}

async fn read_savepoints(
    store: &dyn Store,
    timeline: &Timeline,
    instants: &[Instant],
    snapshots: &Snapshots,
) -> Result<Vec<(Savepoint, InstantTime, FileView)>> {
    let mut savepoints = Vec::new();
    for instant in instants {
        if let (State::Completed(completed), Some(view)) =
            (instant.state, snapshots.saved.get(&instant.requested))
        {
            let path = timeline.stored_path(instant);
            let content = store.get(&path).await;
            let content = content.map_err(Error::missing_is_data_loss)?;
            let savepoint = Savepoint::from_avro(instant.requested, &content);
            let savepoint = savepoint.map_err(|cause| damaged_file(store, &path, cause))?;
            savepoints.push((savepoint, completed, view.clone()));
        }
    }
    Ok(savepoints)
}

fn unused_files(
    paths: Vec<(String, InstantTime)>,
    snapshots: &Snapshots,
    timeline: &[Instant],
) -> Vec<String> {
    let views = snapshots.saved.values().chain([&snapshots.baseline]);
    let in_views = (views.flat_map(FileView::slices))
        .flat_map(|slice| (slice.files()).map(|file| file_path(&slice.partition, &file.name)));
    let stats = snapshots.commits.iter().flat_map(|(_, it)| &it.stats);
    let used: HashSet<_> = in_views
        .chain(stats.map(|it| file_path(&it.partition, &it.file_name)))
        .collect();
    let is_pending = |time: InstantTime| {
        (timeline.iter()).any(|it| it.requested == time && !matches!(it.state, State::Completed(_)))
    };
    let unused = (paths.into_iter()).filter(|(path, at)| !used.contains(path) && !is_pending(*at));
    unused.map(|(path, _)| path).collect()
}
