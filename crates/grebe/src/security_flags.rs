//! The flags for TLS and credentials. Their comments are the text of `--help`.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;
use grebe_base::Env;
use grebe_client::ConnectOptions;
use grebe_server::{Listener, Tls, Users};
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Result, invalid};

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
pub struct SecurityArgs {
    /// Who may connect, as `grebe user` writes it; read again on SIGHUP
    #[arg(long, env = "GREBE_USERS", value_name = "FILE")]
    pub users: Option<PathBuf>,
    /// Serve only TLS, with this certificate chain, in PEM
    #[arg(
        long,
        env = "GREBE_TLS_CERT",
        value_name = "FILE",
        requires = "tls_key"
    )]
    pub tls_cert: Option<PathBuf>,
    /// The key of that certificate, in PEM
    #[arg(
        long,
        env = "GREBE_TLS_KEY",
        value_name = "FILE",
        requires = "tls_cert"
    )]
    tls_key: Option<PathBuf>,
    /// Allow an address other than loopback, although no credentials are checked
    #[arg(long, env = "GREBE_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,
}

impl SecurityArgs {
    /// `missing` is the flag that would keep strangers out, unless it is given.
    pub async fn listen(&self, address: &str, missing: Option<&str>) -> Result<Listener> {
        let listener = Listener::bind(address, missing.filter(|_| !self.insecure)).await?;
        let (Some(certificate), Some(key)) = (&self.tls_cert, &self.tls_key) else {
            if missing.is_none() && !listener.address().ip().is_loopback() {
                tracing::warn!("without --tls-cert, credentials cross the network in plain text");
            }
            return Ok(listener);
        };
        Ok(listener.with_tls(Tls::from_pem(&read_pem(certificate)?, &read_pem(key)?)?))
    }

    pub async fn listen_for_users(&self, address: &str) -> Result<Listener> {
        let missing = self.users.is_none().then_some("--users");
        self.listen(address, missing).await
    }

    /// Reads the file now, and on each SIGHUP.
    pub fn follow_users(&self, env: &Env) -> Result<Option<Users>> {
        let Some(path) = &self.users else {
            return Ok(None);
        };
        let (users, mut hangups) = (Users::load(path)?, signal(SignalKind::hangup())?);
        let followed = users.clone();
        env.spawn(async move {
            while hangups.recv().await.is_some() {
                match followed.reload() {
                    Ok(count) => tracing::info!(count, "read the users again"),
                    Err(cause) => tracing::error!("keeping the users as they were: {cause}"),
                }
            }
            Ok(())
        });
        Ok(Some(users))
    }
}

#[derive(clap::Args)]
pub struct LoginArgs {
    /// The user to connect to the server as
    #[arg(long, env = "GREBE_USER", value_name = "NAME")]
    user: Option<String>,
    /// That user's password; prefer the variable, which other users cannot see
    #[arg(
        long,
        env = "GREBE_PASSWORD",
        value_name = "TEXT",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    password: Option<String>,
    /// A token, in place of a user and password
    #[arg(long, env = "GREBE_TOKEN", value_name = "TEXT", hide_env_values = true)]
    token: Option<String>,
    /// The certificate, in PEM, of the authority that signed the server's, for grpc+tls
    #[arg(long, env = "GREBE_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

impl LoginArgs {
    pub fn options(&self) -> Result<ConnectOptions> {
        Ok(ConnectOptions {
            user: self.user.clone(),
            password: self.password.clone(),
            token: self.token.clone(),
            ca_pem: self.tls_ca.as_deref().map(read_pem).transpose()?,
            // A command reports a failure at once, and leaves trying again to whoever runs it.
            retry_for: std::time::Duration::ZERO,
        })
    }
}

pub fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let refuse = |cause: &dyn Display| invalid(format!("{}: {cause}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|cause| refuse(&cause))?;
    if !text.contains("-----BEGIN ") {
        return Err(refuse(&"it is not in PEM").into());
    }
    Ok(text.into_bytes())
}
