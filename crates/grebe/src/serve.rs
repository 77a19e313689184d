//! `grebe serve`, and the server that the other commands embed.

use std::io::{self, Write};
use std::time::Duration;

use grebe_base::Env;
use grebe_coordinator::NodeOptions;
use grebe_server::{Listener, Server, ServerOptions};
use grebe_storage::{Location, system_stores};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::args::{DEFAULT_MEMORY_BYTES, DEFAULT_QUERY_SECONDS, EngineArgs, ServeArgs};
use crate::failure::{Failure, Result};

pub async fn run(args: ServeArgs) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    // Binding comes first: a taken port fails at once, and early clients wait out the recovery.
    let listener = Listener::bind(&args.listen, args.insecure).await?;
    let address = listener.address();
    let server = signals
        .unless_stopped(start(&args.warehouse, &args.engine))
        .await?;
    server.listen(listener);
    // A server does not stop because nobody reads its output.
    drop(writeln!(
        io::stdout(),
        "Serving {} on grpc://{address}",
        args.warehouse
    ));

    signals.next().await;
    tracing::info!("stopping; a second signal stops at once");
    signals
        .unless_stopped(async {
            server.shutdown().await;
            Ok(())
        })
        .await
}

pub async fn start(warehouse: &str, args: &EngineArgs) -> Result<Server> {
    let env = Env::system();
    let allowed = args
        .allow_location
        .iter()
        .map(|location| Location::parse(location));
    let node = NodeOptions {
        warehouse: Location::parse(warehouse)?,
        allowed_locations: allowed.collect::<Result<_, _>>()?,
        memory_bytes: args.memory.unwrap_or(DEFAULT_MEMORY_BYTES),
        stores: system_stores(&env),
        env,
    };
    let query_time =
        Duration::from_secs(args.query_seconds.unwrap_or(DEFAULT_QUERY_SECONDS).into());
    Ok(Server::start(ServerOptions { node, query_time }).await?)
}

/// SIGINT and SIGTERM, which from its creation on no longer end the process by themselves.
pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    pub fn listen() -> Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
        })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }

    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            () = self.next() => Err(Failure::Interrupted),
        }
    }
}
