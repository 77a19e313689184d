//! What the addresses of all sources have in common.

use std::net::IpAddr;

use grebe_base::Error;

/// Whether traffic to `host` stays on this machine, and so needs no TLS.
pub(crate) fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|it: IpAddr| it.is_loopback())
}

pub(crate) fn password_in_sql() -> Error {
    Error::invalid(
        "a password must not be in SQL, since others can read the warehouse: put it in a file of the server's --secrets-dir, and give that file's name as WITH (secret = 'name')",
    )
}
