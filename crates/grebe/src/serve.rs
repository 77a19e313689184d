//! `grebe serve` and `grebe mirror`, and the server that the other commands embed.

use std::io::{self, Write};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{self, BoxFuture};
use grebe_coordinator::NodeOptions;
use grebe_server::{Server, ServerOptions};
use grebe_sources::{Mirror, Secrets};
use grebe_storage::{Location, stores_with};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::args::{
    DEFAULT_IDLE_SECONDS, DEFAULT_MEMORY_BYTES, DEFAULT_QUERY_SECONDS, EngineArgs, LoneServerArgs,
    MirrorArgs, ServeArgs,
};
use crate::failure::{Failure, Result};
use crate::faults;

pub async fn mirror(args: MirrorArgs) -> Result<()> {
    let password = std::env::var("PGPASSWORD").ok();
    let mirror = Mirror::new(&args.url, password, args.source, args.tables)?;
    run(args.server, Some(mirror)).await
}

pub async fn run(args: LoneServerArgs, mirror: Option<Mirror>) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    if args.stop_on_eof {
        signals.add_end_of_input();
    }
    let args = args.serve;
    // Binding comes first: a taken port fails at once, and early clients wait out the recovery.
    let listener = args.security.listen_for_users(&args.listen).await?;
    let (url, mut options) = (listener.url(), args.server_options()?);
    if let Some(mirror) = &mirror {
        mirror.add_password_to(&mut options.secrets);
    }
    let start = async { Ok(Server::start(options).await?) };
    let server = signals.unless_stopped(start).await?;
    if server.has_new_warehouse() {
        tracing::info!("{} had no warehouse, so this is a new one", args.warehouse);
    }
    if let Some(mirror) = mirror {
        let create = async { Ok(mirror.create_in(server.sources()).await?) };
        if let Err(failure) = signals.unless_stopped(create).await {
            server.shutdown().await;
            return Err(failure);
        }
    }
    server.listen(listener);
    announce(&args.warehouse, &url);
    signals.then_stop(server.shutdown()).await
}

pub fn announce(what: &str, url: &str) {
    // A server does not stop because nobody reads its output.
    drop(writeln!(io::stdout(), "Serving {what} on {url}"));
}

pub async fn start(warehouse: &str, args: &EngineArgs) -> Result<Server> {
    Ok(Server::start(server_options(warehouse, args)?).await?)
}

impl ServeArgs {
    pub fn server_options(&self) -> Result<ServerOptions> {
        let options = server_options(&self.warehouse, &self.engine)?;
        let users = self.security.follow_users(&options.node.env)?;
        Ok(ServerOptions { users, ..options })
    }
}

/// The value of `--memory`, which also holds for the decoders of files.
pub fn process_memory(flag: Option<usize>) -> usize {
    let bytes = flag.unwrap_or(DEFAULT_MEMORY_BYTES);
    grebe_guard::memory::set_process_memory(bytes);
    bytes
}

fn server_options(warehouse: &str, args: &EngineArgs) -> Result<ServerOptions> {
    let env = faults::system_env();
    let allowed = args
        .allow_location
        .iter()
        .map(|location| Location::parse(location));
    let allowed_locations: Vec<_> = allowed.collect::<Result<_, _>>()?;
    let (warehouse, mut storage) = (Location::parse(warehouse)?, args.storage.options());
    if !(warehouse.is_local() && allowed_locations.iter().all(Location::is_local)) {
        storage.cache = args.cache.open(&env)?;
    }
    let node = NodeOptions {
        warehouse,
        allowed_locations,
        memory_bytes: process_memory(args.memory),
        lease: args.lease.duration(),
        stores: stores_with(&env, storage),
        env,
    };
    Ok(ServerOptions {
        node,
        query_time: seconds(args.query_seconds.unwrap_or(DEFAULT_QUERY_SECONDS)),
        idle_time: seconds(args.idle_seconds.unwrap_or(DEFAULT_IDLE_SECONDS)),
        users: None,
        dialect: args.dialect.unwrap_or_default(),
        secrets: Secrets::new(args.secrets_dir.clone()),
    })
}

pub fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

/// SIGINT and SIGTERM, which from its creation on no longer end the process by themselves.
pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
    end_of_input: BoxFuture<'static, ()>,
}

impl StopSignals {
    pub fn listen() -> Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            end_of_input: future::pending().boxed(),
        })
    }

    /// Makes the end of standard input count as the first signal.
    fn add_end_of_input(&mut self) {
        let (ended, end) = tokio::sync::oneshot::channel();
        // Not one of the runtime's few waiting threads, which commits need.
        std::thread::spawn(|| ended.send(io::copy(&mut io::stdin(), &mut io::sink())));
        self.end_of_input = end.map(drop).boxed();
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            () = &mut self.end_of_input => {}
        }
        self.end_of_input = future::pending().boxed();
    }

    /// Waits for a signal, and then runs `stop`.
    pub async fn then_stop(&mut self, stop: impl Future<Output = ()>) -> Result<()> {
        self.next().await;
        tracing::info!("stopping; a second signal stops at once");
        self.unless_stopped(stop.map(Ok)).await
    }

    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            () = self.next() => Err(Failure::Interrupted),
        }
    }
}
