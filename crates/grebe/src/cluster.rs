//! `grebe coordinator` and `grebe worker`.

use std::time::Duration;

use grebe_server::{JoinOptions, Listener, Server, WorkerOptions, WorkerServer};
use grebe_storage::stores_with;

use crate::args::DEFAULT_MEMORY_BYTES;
use crate::cluster_flags::{CoordinatorArgs, WorkerArgs};
use crate::failure::Result;
use crate::faults;
use crate::serve::{StopSignals, announce, server_options};

pub async fn run_coordinator(args: CoordinatorArgs) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    let serve = &args.serve;
    let listener = Listener::bind(&serve.listen, serve.insecure).await?;
    let address = listener.address();
    let options = server_options(&serve.warehouse, &serve.engine)?;
    let cluster = JoinOptions {
        etcd: args.cluster.etcd_options(&serve.engine.lease)?,
        address: args.cluster.advertised(&listener)?,
        etcd_history: Some(seconds(args.etcd_history_seconds)).filter(|it| !it.is_zero()),
        paused_node_grace: seconds(args.pause_grace_seconds),
    };
    let join = async { Ok(Server::join(options, cluster).await?) };
    let server = signals.unless_stopped(join).await?;
    server.listen(listener);
    announce(&serve.warehouse, address);
    signals.then_stop(server.shutdown()).await
}

pub async fn run_worker(args: WorkerArgs) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    let listener = Listener::bind(&args.listen, args.insecure).await?;
    let address = listener.address();
    let env = faults::system_env();
    let options = WorkerOptions {
        etcd: args.cluster.etcd_options(&args.lease)?,
        address: args.cluster.advertised(&listener)?,
        memory_bytes: args.memory.unwrap_or(DEFAULT_MEMORY_BYTES),
        stores: stores_with(&env, args.storage.options()),
        env,
    };
    let join = async { Ok(WorkerServer::start(options, listener).await?) };
    let worker = signals.unless_stopped(join).await?;
    announce(worker.name(), address);
    (signals.then_stop(worker.drain(seconds(args.drain_seconds)))).await
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}
