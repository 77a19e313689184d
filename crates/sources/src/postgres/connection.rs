//! A connection for queries, COPY and replication. The kept drivers lack the last.

use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use grebe_base::{Error, ErrorKind, Result};
use grebe_guard::memory;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;

use super::address::Address;
use super::tls::{self, Socket};

const CONNECT_TIME: Duration = Duration::from_secs(15);
/// Creating a slot waits for the transactions that are open.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);
const READ_BYTES: usize = 256 << 10;
const HEADER_BYTES: usize = 5;

/// They fix the text of values, and override limits that a role may have.
const SETTINGS: [(&str, &str); 12] = [
    ("application_name", "grebe"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO"),
    ("IntervalStyle", "iso_8601"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("search_path", "pg_catalog"),
    // Rows that a policy hides are then an error.
    ("row_security", "off"),
    ("jit", "off"),
    ("statement_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
];

/// Not every version has these, and one that lacks a setting refuses it at the start.
const NEWER_SETTINGS: &str = "SELECT set_config(name, '0', false) FROM pg_settings \
    WHERE name IN ('idle_session_timeout', 'transaction_timeout')";

#[derive(Clone)]
pub(super) struct Login {
    pub address: Address,
    pub password: Option<String>,
}

pub(super) struct Connection {
    pub reader: Reader,
    pub writer: Writer,
}

pub(super) struct Reader {
    socket: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
}

pub(super) struct Writer(WriteHalf<Box<dyn Socket>>);

pub(super) type Row = Vec<Option<String>>;

fn lost(cause: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("the connection to PostgreSQL was lost: {cause}"))
}

pub(super) fn malformed(_: impl Sized) -> Error {
    Error::unavailable("PostgreSQL has sent a message that Grebe cannot read")
}

impl Login {
    pub async fn connect(&self) -> Result<Connection> {
        // Waiting in a lock's queue would hold up PostgreSQL's other clients.
        self.open(("lock_timeout", "5s")).await
    }

    pub async fn replicate(&self) -> Result<Connection> {
        self.open(("replication", "database")).await
    }

    async fn open(&self, own: (&str, &str)) -> Result<Connection> {
        let open = async {
            let (socket, writer) = tokio::io::split(tls::connect(&self.address).await?);
            let mut connection = Connection {
                reader: Reader {
                    socket,
                    buffer: BytesMut::new(),
                },
                writer: Writer(writer),
            };
            let who = [
                ("user", &*self.address.user),
                ("database", &*self.address.database),
                own,
            ];
            connection
                .writer
                .send(|out| frontend::startup_message(who.into_iter().chain(SETTINGS), out))
                .await?;
            self.authenticate(&mut connection).await?;
            connection.rows().await?;
            connection.query(NEWER_SETTINGS).await?;
            Ok(connection)
        };
        let opened = timeout(CONNECT_TIME, open)
            .await
            .unwrap_or_else(|_| Err(Error::unavailable("it does not answer")));
        opened.map_err(|error| error.context(format_args!("cannot connect to {}", self.address)))
    }

    async fn authenticate(&self, Connection { reader, writer }: &mut Connection) -> Result<()> {
        let password = || {
            let password = self.password.as_deref().map(str::as_bytes);
            password.ok_or_else(|| {
                Error::invalid("it asks for a password: give WITH (secret = 'name')")
            })
        };
        let mut scram = None;
        loop {
            let (b'R', mut body) = reader.next().await? else {
                return Err(malformed(()));
            };
            match (body.try_get_u32().map_err(malformed)?, &mut scram) {
                // After SCRAM has begun, only the server's proof may end it.
                (0, None) => return Ok(()),
                (3, None) => {
                    let password = password()?;
                    writer
                        .send(|out| frontend::password_message(password, out))
                        .await?;
                }
                (5, None) => {
                    let hash = md5_hash(
                        self.address.user.as_bytes(),
                        password()?,
                        body[..].try_into().map_err(malformed)?,
                    );
                    writer
                        .send(|out| frontend::password_message(hash.as_bytes(), out))
                        .await?;
                }
                (10, None) => {
                    let scram =
                        scram.insert(ScramSha256::new(password()?, ChannelBinding::unsupported()));
                    writer
                        .send(|out| {
                            frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out)
                        })
                        .await?;
                }
                (11, Some(scram)) => {
                    scram.update(&body).map_err(Error::invalid)?;
                    writer
                        .send(|out| frontend::sasl_response(scram.message(), out))
                        .await?;
                }
                (12, Some(begun)) => {
                    begun.finish(&body).map_err(Error::invalid)?;
                    scram = None;
                }
                _ => {
                    return Err(Error::invalid(
                        "it asks for a way to log in other than a password",
                    ));
                }
            }
        }
    }
}

impl Connection {
    pub async fn start(&mut self, sql: &str) -> Result<()> {
        self.writer.send(|out| frontend::query(sql, out)).await
    }

    /// After an error, the connection is of no more use.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.start(sql).await?;
        self.rows().await
    }

    /// The values of the first row, with an empty text for a null. `None` if there is no row.
    pub async fn first<const N: usize>(&mut self, sql: &str) -> Result<Option<[String; N]>> {
        let values = |row: Row| {
            row.into_iter()
                .take(N)
                .map(Option::unwrap_or_default)
                .collect::<Vec<_>>()
                .try_into()
                .map_err(malformed)
        };
        self.query(sql)
            .await?
            .into_iter()
            .next()
            .map(values)
            .transpose()
    }

    pub async fn one<const N: usize>(&mut self, sql: &str) -> Result<[String; N]> {
        self.first(sql).await?.ok_or_else(|| malformed(()))
    }

    /// Reads until the server is ready for the next query.
    async fn rows(&mut self) -> Result<Vec<Row>> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        loop {
            match self.reader.next().await? {
                (b'Z', _) => return Ok(rows),
                (b'D', mut body) => {
                    bytes += body.len() as u64;
                    memory::check("PostgreSQL's catalog", bytes)?;
                    let values = (0..body.try_get_u16().map_err(malformed)?).map(|_| {
                        let value = take_value(&mut body)?;
                        value
                            .map(|it| String::from_utf8(it.into()).map_err(malformed))
                            .transpose()
                    });
                    rows.push(values.collect::<Result<_>>()?);
                }
                _ => {}
            }
        }
    }
}

/// Bytes after their length, which is -1 for a null.
pub(super) fn take_value(body: &mut Bytes) -> Result<Option<Bytes>> {
    match usize::try_from(body.try_get_i32().map_err(malformed)?) {
        Ok(length) if length > body.len() => Err(malformed(())),
        length => Ok(length.ok().map(|it| body.split_to(it))),
    }
}

impl Writer {
    pub async fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message).map_err(Error::invalid)?;
        self.0.write_all(&message).await.map_err(lost)?;
        self.0.flush().await.map_err(lost)
    }
}

impl Reader {
    /// The tag and the body of the next message, if all of it has arrived.
    pub fn buffered(&mut self) -> Result<Option<(u8, Bytes)>> {
        let Some(&[tag, a, b, c, d]) = self.buffer.first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes([a, b, c, d]) as usize + 1;
        if length < HEADER_BYTES {
            return Err(malformed(()));
        } else if length > self.buffer.len() {
            memory::check("a row from PostgreSQL", length as u64)?;
            self.buffer.reserve(length - self.buffer.len());
            return Ok(None);
        }
        self.buffer.advance(HEADER_BYTES);
        match (tag, self.buffer.split_to(length - HEADER_BYTES).freeze()) {
            (b'E', body) => Err(server_error(&body)),
            message => Ok(Some(message)),
        }
    }

    /// Waits for more bytes, and gives their number. Cancelling it loses none.
    pub async fn fill(&mut self) -> Result<usize> {
        if self.buffer.capacity() - self.buffer.len() < READ_BYTES / 8 {
            self.buffer.reserve(READ_BYTES);
        }
        match timeout(LONGEST_SILENCE, self.socket.read_buf(&mut self.buffer)).await {
            Ok(Ok(0)) => Err(lost("it was closed")),
            Ok(read) => read.map_err(lost),
            Err(_) => Err(lost("it has been silent for ten minutes")),
        }
    }

    pub async fn next(&mut self) -> Result<(u8, Bytes)> {
        loop {
            match self.buffered()? {
                Some(message) => return Ok(message),
                None => drop(self.fill().await?),
            }
        }
    }
}

fn server_error(body: &[u8]) -> Error {
    let field = |tag: u8| {
        body.split(|it| *it == 0)
            .find_map(|it| it.strip_prefix(&[tag]))
            .map(String::from_utf8_lossy)
    };
    let kind = match &*field(b'C').unwrap_or_default() {
        "42501" => ErrorKind::PermissionDenied,
        code if ["28", "3D", "42"]
            .iter()
            .any(|class| code.starts_with(class)) =>
        {
            ErrorKind::InvalidArgument
        }
        _ => ErrorKind::Unavailable,
    };
    // The message, its detail and its hint.
    let parts: Vec<_> = b"MDH".iter().filter_map(|tag| field(*tag)).collect();
    Error::new(
        kind,
        format!(
            "PostgreSQL says: {}",
            parts.join("; ").trim_end_matches('.')
        ),
    )
}
