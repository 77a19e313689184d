//! `grebe coordinator` and `grebe worker`.

use grebe_server::{JoinOptions, Server, WorkerOptions, WorkerServer};
use grebe_storage::stores_with;

use crate::cluster_flags::{CoordinatorArgs, WorkerArgs};
use crate::failure::Result;
use crate::faults;
use crate::serve::{StopSignals, announce, process_memory, seconds};

pub async fn run_coordinator(args: CoordinatorArgs) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    let serve = &args.serve;
    let peering = args.cluster.peering(&serve.security)?;
    let listener = serve.security.listen_for_users(&serve.listen).await?;
    let (url, options) = (listener.url(), serve.server_options()?);
    let cluster = JoinOptions {
        etcd: args.cluster.etcd_options(&serve.engine.lease, &peering)?,
        address: args.cluster.advertised(&listener)?,
        peering,
        etcd_history: Some(seconds(args.etcd_history_seconds)).filter(|it| !it.is_zero()),
        paused_node_grace: args.pause_grace_seconds.map(seconds),
    };
    let join = async { Ok(Server::join(options, cluster).await?) };
    let server = signals.unless_stopped(join).await?;
    server.listen(listener);
    announce(&serve.warehouse, &url);
    signals.then_stop(server.shutdown()).await
}

pub async fn run_worker(args: WorkerArgs) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    let peering = args.cluster.peering(&args.security)?;
    let missing = peering.secret.is_none().then_some("--cluster-secret");
    let listener = args.security.listen(&args.listen, missing).await?;
    let url = listener.url();
    let env = faults::system_env();
    let mut storage = args.storage.options();
    storage.cache = args.cache.open(&env)?;
    let options = WorkerOptions {
        etcd: args.cluster.etcd_options(&args.lease, &peering)?,
        address: args.cluster.advertised(&listener)?,
        peering,
        users: args.security.follow_users(&env)?,
        memory_bytes: process_memory(args.memory),
        stores: stores_with(&env, storage),
        env,
    };
    let join = async { Ok(WorkerServer::start(options, listener).await?) };
    let worker = signals.unless_stopped(join).await?;
    announce(worker.name(), &url);
    (signals.then_stop(worker.drain(seconds(args.drain_seconds)))).await
}
