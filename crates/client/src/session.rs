//! What the client knows of its session on the server, and so which statements it may repeat.

use parking_lot::Mutex;
use tonic::metadata::AsciiMetadataValue;
use tonic::{Request, Response, Status};

use crate::{Code, Error, Result};

const SESSION_ENDED: &str = "the session has ended";

/// A statement as its first word tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Read,
    /// May change tables, but leaves nothing in the session.
    Change,
    Begin,
    End,
    Use,
    /// SET, LOCK TABLE, a temporary view, or anything that is not understood here.
    Other,
}

impl Kind {
    pub fn of(sql: &str) -> Self {
        match first_word(sql).unwrap_or_default().to_lowercase().as_str() {
            "create"
                if sql.split_whitespace().any(|it| {
                    ["temp", "temporary"]
                        .iter()
                        .any(|word| it.eq_ignore_ascii_case(word))
                }) =>
            {
                Self::Other
            }
            "select" | "values" | "show" | "describe" | "desc" => Self::Read,
            "with" | "explain" | "insert" | "update" | "delete" | "merge" | "truncate"
            | "create" | "alter" | "drop" | "detach" | "call" | "copy" | "kill" => Self::Change,
            "begin" | "start" => Self::Begin,
            "commit" | "rollback" => Self::End,
            "use" => Self::Use,
            _ => Self::Other,
        }
    }
}

fn first_word(mut sql: &str) -> Option<&str> {
    loop {
        sql = sql.trim_start_matches(|it: char| it.is_whitespace() || it == '(');
        if sql.starts_with("--") {
            sql = sql.split_once('\n')?.1;
        } else if let Some(rest) = sql.strip_prefix("/*") {
            // Dialects differ on where nested comments end.
            sql = rest.split_once("*/").filter(|it| !it.0.contains("/*"))?.1;
        } else {
            return sql.split(|it: char| !it.is_ascii_alphabetic()).next();
        }
    }
}

#[derive(Default)]
pub(crate) struct Session {
    /// A channel reconnects unseen. With the cookie, the server can say that the session is gone.
    cookie: Mutex<Option<AsciiMetadataValue>>,
    state: Mutex<State>,
}

/// What a new session would lack.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct State {
    transaction: bool,
    database: bool,
    other: bool,
}

impl Session {
    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        let none_yet = AsciiMetadataValue::from_static("grebe_session=new");
        let cookie = self.cookie.lock().clone().unwrap_or(none_yet);
        request.metadata_mut().insert("cookie", cookie);
        request
    }

    pub fn accept<T>(&self, reply: Result<Response<T>, Status>) -> Result<T, Status> {
        let metadata = (reply.as_ref()).map_or_else(Status::metadata, Response::metadata);
        if let Some(cookie) = metadata.get("set-cookie") {
            *self.cookie.lock() = Some(cookie.clone());
        }
        reply.map(Response::into_inner)
    }

    pub fn succeeded(&self, kind: Kind) {
        let mut state = self.state.lock();
        match kind {
            Kind::Read | Kind::Change => {}
            Kind::Begin => state.transaction = true,
            Kind::End => state.transaction = false,
            Kind::Use => state.database = true,
            Kind::Other => state.other = true,
        }
    }

    /// Says whether the statement would do just the same if it were sent again, to any session.
    pub fn failed(&self, kind: Kind, error: &Error) -> bool {
        let mut state = self.state.lock();
        let is_like_new = *state == State::default();
        match error.code() {
            Code::Aborted if error.message().starts_with(SESSION_ENDED) => {
                *state = State::default();
                is_like_new
            }
            Code::Aborted => {
                state.transaction &= kind != Kind::End;
                false
            }
            Code::Unavailable => is_like_new,
            Code::Unknown => is_like_new && kind == Kind::Read,
            _ => false,
        }
    }

    pub fn is_in_transaction(&self) -> bool {
        self.state.lock().transaction
    }

    pub fn has_changed_database(&self) -> bool {
        self.state.lock().database
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_statement_that_surely_reads_counts_as_a_read() {
        for sql in ["select 1", " (SELECT 1)", "-- insert\n/* x */Show tables"] {
            assert_eq!(Kind::of(sql), Kind::Read, "{sql}");
        }
        for sql in [
            "/* select */ INSERT INTO t VALUES (1)",
            "/* /* */ select */ INSERT INTO t VALUES (1)",
            "WITH x AS (SELECT 1) INSERT INTO t SELECT * FROM x",
            "-- select",
            "",
        ] {
            assert_ne!(Kind::of(sql), Kind::Read, "{sql}");
        }
    }

    #[test]
    fn nothing_is_repeated_in_a_session_that_holds_state() {
        let session = Session::default();
        let repeats = |kind, code, message| session.failed(kind, &Error::new(code, message));
        assert!(repeats(Kind::Change, Code::Unavailable, ""));
        assert!(repeats(Kind::Read, Code::Unknown, ""));
        assert!(!repeats(Kind::Change, Code::Unknown, ""));
        assert!(!repeats(Kind::Change, Code::Aborted, "lock_timeout"));

        session.succeeded(Kind::Begin);
        assert!(!repeats(Kind::Read, Code::Unavailable, ""));
        assert!(!repeats(Kind::Change, Code::Aborted, SESSION_ENDED));
        assert!(repeats(Kind::Change, Code::Aborted, SESSION_ENDED));
    }
}
