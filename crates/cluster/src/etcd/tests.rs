use std::path::Path;
use std::process::Command;
use std::time::Duration;

use grebe_base::ErrorKind;
use tempfile::TempDir;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::*;
use crate::testing::{EtcdServer, soon, until};
use crate::{Coordination, Leadership};

/// Longer than any wait here, so that what happens sooner was not done by a lease running out.
const LONG_LEASE: u64 = 600;
const SHORT_LEASE: u64 = 4;
const TABLE: Uuid = Uuid::from_u128(7);

async fn node(options: EtcdOptions) -> Arc<Etcd> {
    soon("etcd", Etcd::connect(options, &Env::system()))
        .await
        .unwrap()
}

fn candidate(address: &str) -> Candidate {
    Candidate {
        address: address.to_owned(),
        warehouse: "/lake".to_owned(),
        warehouse_is_new: true,
        history: None,
    }
}

async fn coordinator(options: EtcdOptions, address: &str) -> Arc<Election> {
    let entered = Election::enter(node(options).await, candidate(address));
    entered.await.unwrap()
}

async fn lead(election: &Arc<Election>) -> Arc<dyn Leadership> {
    soon("the lead", Arc::clone(election).lead()).await.unwrap()
}

fn worker(name: &str, group_rows: u64) -> WorkerRecord {
    WorkerRecord {
        name: name.into(),
        address: format!("{name}:1"),
        state: WorkerState::Active,
        group_rows,
    }
}

async fn sees_owners(etcd: &Etcd, names: &[&str]) {
    let mut roster = etcd.roster();
    let listed = roster.wait_for(|it| {
        it.membership
            .workers
            .iter()
            .map(|it| &**it)
            .eq(names.to_vec())
    });
    soon("the roster", listed).await.unwrap();
}

async fn run(server: &EtcdServer, command: &str) -> String {
    server.etcdctl(command).await.unwrap()
}

/// How many keys the folder has, and etcd's revision.
async fn keys(server: &EtcdServer, folder: &str) -> (usize, i64) {
    let reply = run(server, &format!("get --prefix /grebe/{folder} -w json")).await;
    let reply: serde_json::Value = serde_json::from_str(&reply).unwrap();
    let count = reply["kvs"].as_array().map_or(0, Vec::len);
    (count, reply["header"]["revision"].as_i64().unwrap())
}

async fn refusal(options: EtcdOptions) -> Error {
    let outcome = soon("a refusal", Etcd::connect(options, &Env::system())).await;
    outcome.err().expect("it should be refused")
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn one_leads_and_the_next_follows_when_it_resigns() {
    let server = EtcdServer::start();
    let first = coordinator(server.options(LONG_LEASE), "first:1").await;
    let second = coordinator(server.options(LONG_LEASE), "second:1").await;
    let leading = lead(&first).await;
    let mut waiting = Arc::clone(&second).lead();
    assert!(timeout(Duration::from_secs(1), &mut waiting).await.is_err());
    assert!(leading.holds());

    drop(leading);
    assert!(soon("the lead", waiting).await.unwrap().holds());
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn workers_join_drain_and_leave() {
    let server = EtcdServer::start();
    let watcher = node(server.options(LONG_LEASE)).await;
    let others = node(server.options(LONG_LEASE)).await;
    let small = others.register(&worker("b", 10)).await.unwrap();
    let _large = others.register(&worker("a", 20)).await.unwrap();
    sees_owners(&watcher, &["a", "b"]).await;
    assert_eq!(watcher.roster().borrow().membership.group_rows, 10);

    let draining = WorkerRecord {
        state: WorkerState::Draining,
        ..worker("b", 10)
    };
    others.update(&small, &draining).await.unwrap();
    sees_owners(&watcher, &["a"]).await;
    let roster = Arc::clone(&watcher.roster().borrow());
    assert_eq!(roster.worker("b").unwrap().worker, draining);
    assert_eq!(roster.membership.group_rows, 20);

    let restarted = WorkerRecord {
        name: "c".into(),
        ..worker("a", 20)
    };
    let _restarted = others.register(&restarted).await.unwrap();
    sees_owners(&watcher, &["c"]).await;

    others.leave().await;
    assert_eq!(keys(&server, "").await.0, 0);
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn work_moves_away_from_a_cut_and_the_lead_to_a_standby_that_reaches_a_worker() {
    let server = EtcdServer::start();
    let etcd = node(server.options(LONG_LEASE)).await;
    let first = Election::enter(Arc::clone(&etcd), candidate("first:1")).await;
    let leading = lead(&first.unwrap()).await;
    let standby = coordinator(server.options(LONG_LEASE), "second:1").await;
    let successor = Env::system().spawn(standby.clone().lead());
    let others = node(server.options(LONG_LEASE)).await;
    let a = others.register(&worker("a", 1)).await.unwrap();
    let b = others.register(&worker("b", 1)).await.unwrap();
    let unreachable = etcd.unreachable_peers();

    unreachable.send_replace([a.registration()].into());
    sees_owners(&others, &["b"]).await;
    let roster = Arc::clone(&others.roster().borrow());
    let state = roster.worker("a").unwrap().worker.state;
    assert_eq!(state, WorkerState::Unreachable);
    unreachable.send_replace([].into());
    sees_owners(&others, &["a", "b"]).await;
    assert_eq!(keys(&server, "members/cuts/").await.0, 0);

    unreachable.send_replace([a.registration(), b.registration()].into());
    soon("the leader to give way", leading.lost()).await;
    drop(leading);
    let _leading = soon("the successor", successor).await.unwrap();
    sees_owners(&others, &["a", "b"]).await;
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn a_busy_tables_lock_is_one_write_and_needs_the_election_key() {
    let server = EtcdServer::start();
    let leading = lead(&coordinator(server.options(LONG_LEASE), "a:1").await).await;
    assert!(
        !leading.holds(),
        "its node is dropped, and with it the lease"
    );

    let election = coordinator(server.options(LONG_LEASE), "a:1").await;
    let leading = lead(&election).await;
    let (_, before) = keys(&server, "").await;
    let mut locks = Vec::new();
    for _ in 0..20 {
        locks.push(leading.lock_commits(TABLE).await.unwrap());
    }
    assert_eq!(keys(&server, "locks/").await, (1, before + 1));
    drop(locks);
    until("the release", async || keys(&server, "locks/").await.0 == 0).await;
    assert_eq!(keys(&server, "").await, (2, before + 2));

    run(&server, "del --prefix /grebe/members/").await;
    let refused = leading.lock_commits(TABLE).await.err().unwrap();
    assert_eq!(refused.kind(), ErrorKind::Unavailable);
    assert!(!leading.holds());
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn leases_and_watches_outlive_a_restart_and_a_compaction() {
    let mut server = EtcdServer::start();
    let etcd = node(server.options(12)).await;
    let lease = etcd.register(&worker("a", 1)).await.unwrap();
    let registered = Instant::now();
    sees_owners(&etcd, &["a"]).await;

    server.restart();
    run(&server, "put noise 1").await;
    let (_, revision) = keys(&server, "").await;
    run(&server, &format!("compact {revision}")).await;
    let _second = etcd.register(&worker("b", 1)).await.unwrap();
    sees_owners(&etcd, &["a", "b"]).await;
    tokio::time::sleep_until(registered + Duration::from_secs(13)).await;
    assert!(lease.holds());
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn while_etcd_is_frozen_locks_fail_and_the_lead_lapses() {
    let server = EtcdServer::start();
    let election = coordinator(server.options(SHORT_LEASE), "a:1").await;
    let leading = lead(&election).await;
    server.signal("STOP");
    let refused = soon("a failure", leading.lock_commits(TABLE)).await;
    assert_eq!(refused.err().unwrap().kind(), ErrorKind::Unavailable);
    // No renewal can have been sent later than the freeze.
    sleep(Duration::from_secs(SHORT_LEASE)).await;
    assert!(!leading.holds());
    soon("the loss", leading.lost()).await;

    server.signal("CONT");
    lead(&election).await.lock_commits(TABLE).await.unwrap();
    assert!(!leading.holds());
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn on_an_empty_etcd_all_start_over_and_earlier_leases_are_waited_out() {
    let mut server = EtcdServer::start();
    let etcd = node(server.options(SHORT_LEASE)).await;
    let election = Election::enter(Arc::clone(&etcd), candidate("a:1"))
        .await
        .unwrap();
    let leading = lead(&election).await;
    for _ in 0..20 {
        leading.lock_commits(TABLE).await.unwrap();
    }
    let lease = etcd.register(&worker("a", 1)).await.unwrap();
    sees_owners(&etcd, &["a"]).await;

    server.kill();
    let killed = Instant::now();
    server.restart_empty();
    soon("the loss", leading.lost()).await;
    soon("the loss", lease.lost()).await;
    let leading = lead(&election).await;
    assert!(killed.elapsed() >= Duration::from_secs(SHORT_LEASE));
    leading.lock_commits(TABLE).await.unwrap();
    let _lease = etcd.register(&worker("b", 1)).await.unwrap();
    sees_owners(&etcd, &["b"]).await;
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn the_leader_compacts_old_revisions() {
    let server = EtcdServer::start();
    let trimming = Candidate {
        history: Some(Duration::from_millis(100)),
        ..candidate("a:1")
    };
    let etcd = node(server.options(LONG_LEASE)).await;
    let election = Election::enter(etcd, trimming).await.unwrap();
    let leading = lead(&election).await;
    let (_, old) = keys(&server, "").await;
    leading.lock_commits(TABLE).await.unwrap();
    until("the compaction", async || {
        let then = server.etcdctl(&format!("get any --rev {old}")).await;
        then.is_err_and(|it| it.contains("compacted"))
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn a_prefix_is_for_one_warehouse_and_one_format() {
    let server = EtcdServer::start();
    let _first = coordinator(server.options(LONG_LEASE), "a:1").await;
    let enter_other = async |prefix: &str| {
        let options = EtcdOptions {
            prefix: prefix.to_owned(),
            ..server.options(LONG_LEASE)
        };
        let other = Candidate {
            warehouse: "/pond".to_owned(),
            ..candidate("b:1")
        };
        Election::enter(node(options).await, other).await
    };
    let refused = enter_other("/grebe/").await.err().unwrap();
    assert_eq!(refused.kind(), ErrorKind::AlreadyExists);
    assert!(refused.message().contains("/lake, not /pond"), "{refused}");
    lead(&enter_other("/grebe2").await.unwrap()).await;

    run(&server, r#"put /new/cluster {"format":2}"#).await;
    let refused = enter_other("/new").await.err().unwrap();
    assert!(refused.message().contains("has format 2"), "{refused}");
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn endpoints_that_are_down_or_frozen_are_passed_over() {
    let (server, frozen, mut down) = (
        EtcdServer::start(),
        EtcdServer::start(),
        EtcdServer::start(),
    );
    down.kill();
    frozen.signal("STOP");
    let options = EtcdOptions {
        endpoints: [&down, &frozen, &server].map(|it| it.url.clone()).into(),
        ..server.options(SHORT_LEASE)
    };
    let etcd = node(options).await;
    let _lease = etcd.register(&worker("a", 1)).await.unwrap();
    sees_owners(&etcd, &["a"]).await;
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn a_user_needs_only_the_prefix_and_logs_in_again_when_it_must() {
    let mut server = EtcdServer::start_with("http", &["--bcrypt-cost=4".to_owned()]);
    for name in ["root", "grebe"] {
        run(&server, &format!("user add {name}:secret")).await;
        run(&server, &format!("role add {name}")).await;
        run(&server, &format!("user grant-role {name} {name}")).await;
    }
    let permit = "role grant-permission grebe --prefix readwrite /grebe/";
    run(&server, permit).await;
    run(&server, "auth enable").await;

    let anonymous = server.options(LONG_LEASE);
    let with = |password: &str| EtcdOptions {
        login: Some(Login {
            user: "grebe".to_owned(),
            password: password.to_owned(),
        }),
        ..anonymous.clone()
    };
    for options in [anonymous.clone(), with("guess")] {
        assert_eq!(refusal(options).await.kind(), ErrorKind::PermissionDenied);
    }
    let etcd = node(with("secret")).await;
    let election = Election::enter(Arc::clone(&etcd), candidate("a:1"))
        .await
        .unwrap();
    let leading = lead(&election).await;
    // This voids the user's tokens, as their expiry does. No call may fail for it.
    for change in ["delete grebe", "add grebe:secret", "grant-role grebe grebe"] {
        run(&server, &format!("--user root:secret user {change}")).await;
    }
    leading.lock_commits(TABLE).await.unwrap();

    server.restart();
    until("a lock", async || leading.lock_commits(TABLE).await.is_ok()).await;
    let _lease = etcd.register(&worker("a", 1)).await.unwrap();
    sees_owners(&etcd, &["a"]).await;

    server.restart_empty();
    let _lease = etcd.register(&worker("b", 1)).await.unwrap();
    sees_owners(&etcd, &["b"]).await;
}

/// Makes `<name>.pem` and `<name>.key`: an authority, or else a certificate for loopback.
fn make_certificate(folder: &Path, name: &str, authority: Option<&str>) {
    let mut command = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
         -subj /CN={name} -out {name}.pem -keyout {name}.key"
    );
    if let Some(authority) = authority {
        command += &format!(
            " -CA {authority}.pem -CAkey {authority}.key -addext subjectAltName=IP:127.0.0.1 \
             -addext basicConstraints=CA:FALSE"
        );
    }
    let mut openssl = Command::new("openssl");
    let made = openssl
        .args(command.split(' '))
        .current_dir(folder)
        .output();
    let made = made.expect("openssl (Debian: openssl)");
    assert!(made.status.success(), "{made:?}");
}

#[tokio::test]
#[ignore = "needs etcd: ./x interop"]
async fn tls_checks_both_sides() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name);
    for (name, authority) in [
        ("ca", None),
        ("other", None),
        ("etcd", Some("ca")),
        ("node", Some("ca")),
    ] {
        make_certificate(folder.path(), name, authority);
    }
    let files = [
        ("cert-file", "etcd.pem"),
        ("key-file", "etcd.key"),
        ("trusted-ca-file", "ca.pem"),
    ];
    let mut flags = files
        .map(|(flag, file)| format!("--{flag}={}", path(file).display()))
        .to_vec();
    flags.push("--client-cert-auth".to_owned());
    let server = EtcdServer::start_with("https", &flags);

    let read = |name| std::fs::read(path(name)).unwrap();
    let with = |authority, key: Option<&'static str>| EtcdOptions {
        authority: Some(read(authority)),
        certificate: key.map(|key| ClientCertificate {
            certificate: read("node.pem"),
            key: read(key),
        }),
        ..server.options(LONG_LEASE)
    };
    let election = coordinator(with("ca.pem", Some("node.key")), "a:1").await;
    lead(&election).await.lock_commits(TABLE).await.unwrap();

    for (options, kind) in [
        (
            with("other.pem", Some("node.key")),
            ErrorKind::PermissionDenied,
        ),
        (with("ca.pem", None), ErrorKind::PermissionDenied),
        (
            with("ca.pem", Some("other.key")),
            ErrorKind::InvalidArgument,
        ),
        (server.options(LONG_LEASE), ErrorKind::InvalidArgument),
    ] {
        let refused = refusal(options).await;
        assert_eq!(refused.kind(), kind, "{refused}");
    }
}
