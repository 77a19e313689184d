//! The flags of `grebe coordinator` and `grebe worker`. Their comments are the text of `--help`.

use std::path::PathBuf;

use grebe_cluster::{ClientCertificate, EtcdOptions, Login, Secret};
use grebe_server::{Listener, Peering};

use crate::args::{LeaseArgs, ServeArgs, parse_size};
use crate::cache_flags::CacheArgs;
use crate::failure::{Result, invalid};
use crate::security_flags::{SecurityArgs, read_pem};
use crate::storage_flags::StorageArgs;

#[derive(clap::Args)]
pub struct CoordinatorArgs {
    #[command(flatten)]
    pub serve: ServeArgs,
    #[command(flatten)]
    pub cluster: ClusterArgs,
    /// Compact away etcd's revisions that are older than this; 0 leaves that to etcd
    #[arg(
        long,
        env = "GREBE_ETCD_HISTORY_SECONDS",
        value_name = "N",
        default_value_t = 300
    )]
    pub etcd_history_seconds: u32,
    /// How long storage may still take a paused node's request; archival waits that long for it
    /// [default: 1200; 3900 on Google Cloud Storage, 5700 on Azure]
    #[arg(long, env = "GREBE_PAUSE_GRACE_SECONDS", value_name = "N")]
    pub pause_grace_seconds: Option<u32>,
}

#[derive(clap::Args)]
pub struct WorkerArgs {
    /// The address for other nodes and health checks; port 0 picks a free one
    #[arg(
        long,
        env = "GREBE_LISTEN",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:50052"
    )]
    pub listen: String,
    /// Memory for queries, writes and caches, such as 512MiB [default: 2GiB]
    #[arg(long, env = "GREBE_MEMORY", value_name = "SIZE", value_parser = parse_size)]
    pub memory: Option<usize>,
    /// How long to go on with the work that it holds, after SIGTERM
    #[arg(
        long,
        env = "GREBE_DRAIN_SECONDS",
        value_name = "N",
        default_value_t = 20
    )]
    pub drain_seconds: u32,
    #[command(flatten)]
    pub cache: CacheArgs,
    #[command(flatten)]
    pub lease: LeaseArgs,
    #[command(flatten)]
    pub storage: StorageArgs,
    #[command(flatten)]
    pub security: SecurityArgs,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// The members of one etcd cluster, such as http://127.0.0.1:2379
    #[arg(
        long,
        env = "GREBE_ETCD",
        value_name = "URL",
        value_delimiter = ',',
        required = true
    )]
    etcd: Vec<String>,
    /// The address at which other nodes reach this one [default: the one it listens on]
    #[arg(long, env = "GREBE_ADVERTISE", value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// What all nodes share, of 16 characters or more; prefer the variable, or the next flag
    #[arg(
        long,
        env = "GREBE_CLUSTER_SECRET",
        value_name = "TEXT",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    cluster_secret: Option<String>,
    /// A file that holds that secret
    #[arg(
        long,
        env = "GREBE_CLUSTER_SECRET_FILE",
        value_name = "FILE",
        conflicts_with = "cluster_secret"
    )]
    cluster_secret_file: Option<PathBuf>,
    /// The certificate, in PEM, of the authority that signed the nodes'; needed with --tls-cert
    #[arg(long, env = "GREBE_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Where this cluster's keys are in etcd; one for each warehouse
    #[arg(
        long,
        env = "GREBE_ETCD_PREFIX",
        value_name = "KEY",
        default_value = "/grebe"
    )]
    etcd_prefix: String,
    /// The certificate, in PEM, of the authority that signed etcd's; needed for https
    #[arg(long, env = "GREBE_ETCD_CA", value_name = "FILE")]
    etcd_ca: Option<PathBuf>,
    /// A client certificate for etcd, in PEM
    #[arg(
        long,
        env = "GREBE_ETCD_CERT",
        value_name = "FILE",
        requires = "etcd_key"
    )]
    etcd_cert: Option<PathBuf>,
    /// The key of that certificate, in PEM
    #[arg(
        long,
        env = "GREBE_ETCD_KEY",
        value_name = "FILE",
        requires = "etcd_cert"
    )]
    etcd_key: Option<PathBuf>,
    /// A user of etcd who may read and write the prefix
    #[arg(
        long,
        env = "GREBE_ETCD_USER",
        value_name = "NAME",
        requires = "etcd_password"
    )]
    etcd_user: Option<String>,
    /// That user's password; prefer the variable, which other users cannot see
    #[arg(
        long,
        env = "GREBE_ETCD_PASSWORD",
        value_name = "TEXT",
        requires = "etcd_user",
        hide_env_values = true
    )]
    etcd_password: Option<String>,
}

impl ClusterArgs {
    pub fn peering(&self, security: &SecurityArgs) -> Result<Peering> {
        if security.tls_cert.is_some() != self.tls_ca.is_some() {
            return Err(
                invalid("a node of a cluster needs --tls-cert and --tls-ca, or neither").into(),
            );
        }
        let from_file = self.cluster_secret_file.as_ref().map(|path| {
            std::fs::read(path).map_err(|cause| invalid(format!("{}: {cause}", path.display())))
        });
        let given = self.cluster_secret.clone().map(String::into_bytes);
        let secret = from_file.transpose()?.or(given);
        let secret = secret.map(|it| Secret::new(it.trim_ascii())).transpose();
        Ok(Peering {
            secret: secret.map_err(|error| error.context("--cluster-secret"))?,
            authority: self.tls_ca.as_deref().map(read_pem).transpose()?,
        })
    }

    pub fn etcd_options(&self, lease: &LeaseArgs, peering: &Peering) -> Result<EtcdOptions> {
        let certificate = match (&self.etcd_cert, &self.etcd_key) {
            (Some(certificate), Some(key)) => Some(ClientCertificate {
                certificate: read_pem(certificate)?,
                key: read_pem(key)?,
            }),
            _ => None,
        };
        let login = self.etcd_user.clone().zip(self.etcd_password.clone());
        Ok(EtcdOptions {
            endpoints: self.etcd.clone(),
            prefix: self.etcd_prefix.clone(),
            lease: lease.duration(),
            authority: self.etcd_ca.as_deref().map(read_pem).transpose()?,
            certificate,
            login: login.map(|(user, password)| Login { user, password }),
            secret: peering.secret.clone(),
        })
    }

    /// The address to give other nodes. Port 0 stands for the one that is listened on.
    pub fn advertised(&self, listener: &Listener) -> Result<String> {
        let bound = listener.address();
        let Some(address) = &self.advertise else {
            if bound.ip().is_unspecified() {
                let advice = "is no address that another node can call: give --advertise";
                return Err(invalid(format!("{bound} {advice}")).into());
            }
            return Ok(bound.to_string());
        };
        let is_host = |host: &str| {
            let allowed = |it: char| it.is_ascii_alphanumeric() || "-._:[]".contains(it);
            !host.is_empty() && host.chars().all(allowed)
        };
        let parts = address.rsplit_once(':').filter(|(host, _)| is_host(host));
        match parts.map(|(host, port)| (host, port.parse::<u16>())) {
            Some((host, Ok(0))) => Ok(format!("{host}:{}", bound.port())),
            Some((_, Ok(_))) => Ok(address.clone()),
            _ => Err(invalid(format!("--advertise {address} is not HOST:PORT")).into()),
        }
    }
}
