//! A real etcd on loopback, for tests. They are marked `ignore`, and `./x interop` runs them.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::{EtcdOptions, Registration};

/// Generous, for a machine that is busy with other tests.
const DEADLINE: Duration = Duration::from_secs(60);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// Killed when dropped.
pub struct EtcdServer {
    pub url: String,
    command: Command,
    process: Option<Child>,
    folder: TempDir,
}

impl EtcdServer {
    pub fn start() -> Self {
        Self::start_with("http", &[])
    }

    pub fn start_with(scheme: &str, flags: &[String]) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").expect("a free port"));
        let [client, peer] = ports.map(|port| port.local_addr().expect("its address"));
        let url = format!("{scheme}://{client}");
        let mut command = without_settings("etcd");
        command
            .args([
                "--listen-client-urls",
                &url,
                "--advertise-client-urls",
                &url,
            ])
            .args(["--listen-peer-urls", &format!("http://{peer}")])
            .args(["--heartbeat-interval", "10", "--election-timeout", "100"])
            .args(flags)
            .arg("--data-dir")
            .arg(folder.path().join("data"));
        let mut server = Self {
            url,
            command,
            process: None,
            folder,
        };
        server.restart();
        server
    }

    pub fn options(&self, lease_seconds: u64) -> EtcdOptions {
        EtcdOptions {
            secret: None,
            endpoints: vec![self.url.clone()],
            prefix: "/grebe".to_owned(),
            lease: Duration::from_secs(lease_seconds),
            authority: None,
            certificate: None,
            login: None,
        }
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            drop(process.kill().and_then(|()| process.wait()));
        }
    }

    /// Sends a signal, such as `STOP` or `CONT`.
    pub fn signal(&self, name: &str) {
        signal(self.process.as_ref().expect("etcd runs"), name);
    }

    /// Starts it again at the same address, with all that it had.
    pub fn restart(&mut self) {
        self.kill();
        let log = self.path("log");
        let command = self.command.stderr(File::create(&log).expect("a log"));
        let started = command.spawn().expect("etcd (Debian: etcd-server)");
        let process = self.process.insert(started);
        let (_, address) = self.url.split_once("://").expect("a URL");
        let began = Instant::now();
        while TcpStream::connect(address).is_err() {
            let is_running = matches!(process.try_wait(), Ok(None));
            let said = || fs::read_to_string(&log).unwrap_or_default();
            assert!(is_running && began.elapsed() < DEADLINE, "{}", said());
            sleep(CHECK_INTERVAL);
        }
    }

    pub fn restart_empty(&mut self) {
        self.kill();
        fs::remove_dir_all(self.path("data")).expect("etcd's data");
        self.restart();
    }

    /// Ends a node's lease behind its back.
    pub async fn revoke(&self, registration: Registration) {
        let revoke = format!("lease revoke {registration:x}");
        self.etcdctl(&revoke).await.expect("the lease");
    }

    /// What etcd's own client prints for these arguments, or its complaint.
    pub async fn etcdctl(&self, arguments: &str) -> Result<String, String> {
        let mut command = tokio::process::Command::from(without_settings("etcdctl"));
        command.args(["--command-timeout=60s", "--dial-timeout=60s"]);
        command.args(["--endpoints", &self.url]);
        let output = command.args(arguments.split(' ')).output().await;
        let output = output.expect("etcdctl (Debian: etcd-client)");
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into_owned());
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Drop for EtcdServer {
    fn drop(&mut self) {
        self.kill();
    }
}

/// etcd's programs would otherwise take settings, and proxies, from the environment.
fn without_settings(program: &str) -> Command {
    let mut command = Command::new(program);
    let path = std::env::var_os("PATH").map(|path| ("PATH", path));
    command.env_clear().envs(path);
    command
}

pub fn signal(process: &Child, name: &str) {
    let kill = format!("kill -{name} {}", process.id());
    let status = Command::new("sh").args(["-c", &kill]).status();
    assert!(status.is_ok_and(|status| status.success()), "{kill}");
}

/// Fails the test unless `work` ends in good time.
pub async fn soon<T>(what: &str, work: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(DEADLINE, work).await;
    outcome.unwrap_or_else(|_| panic!("waited in vain for {what}"))
}

/// Fails the test unless `holds` comes true in good time.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !holds().await {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    })
    .await;
}
