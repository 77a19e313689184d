//! The security flags and `grebe user`. What they then enforce is tested with stock clients, in
//! `tests/interop`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use crate::support::{Server, fails, grebe, succeeds};

#[test]
fn a_new_token_replaces_the_old_one() {
    let folder = TempDir::new().unwrap();
    let users = folder.path().join("users");
    let new_token = |name| {
        let flags = ["--right", "read", "--new-token", "--users"];
        let token = succeeds(grebe().args(["user", name]).args(flags).arg(&users));
        token.trim().to_owned()
    };
    let [old, other, new] = ["ann", "anna", "ann"].map(new_token);
    assert_eq!(fs::metadata(&users).unwrap().permissions().mode() & 0o77, 0);

    let server = Server::start_with(|command| command.arg("--users").arg(&users));
    let select = || {
        let mut command = server.cli("sql");
        command.args(["-c", "SELECT 1"]);
        command
    };
    succeeds(select().env("GREBE_TOKEN", new));
    succeeds(select().env("GREBE_TOKEN", other));
    fails(select().env("GREBE_TOKEN", old), &["UNAUTHENTICATED"]);
    fails(&mut select(), &["UNAUTHENTICATED", "needs credentials"]);
}

#[test]
fn settings_that_would_not_protect_are_refused() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("empty"), "").unwrap();
    fs::write(folder.path().join("notes"), "-----BEGIN NOTES-----\n").unwrap();
    let serve = "serve --warehouse lake --listen 127.0.0.1:0";
    let worker = "worker --etcd http://127.0.0.1:1 --listen 127.0.0.1:0";
    for (command, flags, cause) in [
        (serve, "--users missing", "missing"),
        (serve, "--users notes", "line 1"),
        (serve, "--tls-cert notes", "--tls-key"),
        (
            serve,
            "--tls-cert notes --tls-key notes",
            "no unencrypted key",
        ),
        (worker, "--users empty", "needs --cluster-secret"),
        (worker, "--cluster-secret short", "16 characters"),
        (worker, "--cluster-secret-file empty", "16 characters"),
        (worker, "--tls-ca notes", "--tls-cert and --tls-ca"),
        (
            "user ann",
            "--right all --users empty",
            "read, write or admin",
        ),
        (
            "user ann",
            "--right read --users empty",
            "password is empty",
        ),
        ("user a:b", "--right read --users empty --new-token", "name"),
        (
            "user ann",
            "--right read --users notes --new-token",
            "line 1",
        ),
        ("sql -c 1", "--warehouse lake --token t", "need --server"),
    ] {
        let words = command.split(' ').chain(flags.split(' '));
        fails(grebe().current_dir(folder.path()).args(words), &[cause]);
    }
}
