//! Copies tables from one snapshot, by ranges of pages, over several connections.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{BinaryBuilder, RecordBatch};
use grebe_base::Result;
use grebe_coordinator::Change;
use parking_lot::Mutex;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio::sync::mpsc;

use super::Halt;
use super::connection::{Connection, malformed};
use super::plan::Plan;
use super::slot::{Snapshot, Upstream};
use super::table::Table;
use crate::job::{Job, Owned};
use crate::progress::Copying;
use crate::sink::Sink;

const MOST_CONNECTIONS: usize = 4;
const PIECE_PAGES: u64 = 2048;
const BATCH_BYTES: usize = 2 << 20;

struct Piece {
    /// Its place among those that are copied.
    table: usize,
    sql: String,
}

/// Rows of a table, or `None` at the end of one of its pieces.
type Delivery = Result<(usize, Option<RecordBatch>), Halt>;

/// Connections that see the snapshot, and keep DDL off the tables.
pub(super) struct Copiers {
    tables: Vec<Arc<Table>>,
    connections: Vec<Connection>,
}

impl Copiers {
    pub async fn open(
        job: &Job,
        upstream: &Upstream,
        plan: &mut Plan,
        snapshot: &Snapshot,
    ) -> Result<Self, Halt> {
        let tables: Vec<_> = plan
            .tables
            .iter()
            .filter(|it| !it.is_synced)
            .cloned()
            .collect();
        let mut sql = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {};",
            escape_literal(&snapshot.name)
        );
        // All lock at the start. One that asked later could wait behind DDL that waits for the others.
        sql.extend(
            tables
                .iter()
                .map(|it| format!("LOCK {} IN ACCESS SHARE MODE;", it.found.sql_name())),
        );
        let mut connections = Vec::new();
        for _ in 0..job.host.env.parallelism().clamp(2, MOST_CONNECTIONS) {
            let mut connection = upstream.login.connect().await?;
            let locked = connection.query(&sql).await;
            // A table that was rewritten after the snapshot would look empty.
            if !plan.is_current().await? {
                return Err(Halt::Changed);
            }
            locked?;
            connections.push(connection);
        }
        Ok(Self {
            tables,
            connections,
        })
    }

    /// Stages the tables' new rows in the sink's transaction.
    pub async fn copy(mut self, job: &Job, sink: &mut Sink) -> Result<(), Halt> {
        let pieces = self.pieces().await?;
        let mut left = vec![0; self.tables.len()];
        pieces.iter().for_each(|it| left[it.table] += 1);
        let mut copying = Copying {
            pieces: pieces.len(),
            ..Copying::default()
        };
        let (pieces, tables) = (Arc::new(Mutex::new(pieces)), Arc::<[_]>::from(self.tables));
        let (sender, mut deliveries) = mpsc::channel(self.connections.len());
        let start = |connection| {
            Owned(job.host.env.spawn(work(
                connection,
                Arc::clone(&pieces),
                Arc::clone(&tables),
                sender.clone(),
            )))
        };
        let _copiers: Vec<_> = self.connections.into_iter().map(start).collect();
        drop(sender);

        let mut is_begun = vec![false; tables.len()];
        while copying.pieces_done < copying.pieces {
            let (place, rows) = deliveries.recv().await.ok_or_else(|| malformed(()))??;
            let table = &tables[place];
            if !std::mem::replace(&mut is_begun[place], true) {
                sink.replace(table.spec()).await?;
            }
            if let Some(rows) = rows {
                copying.rows += rows.num_rows() as u64;
                sink.push(&table.name, Change::Upsert, rows).await?;
            } else {
                (copying.pieces_done, left[place]) = (copying.pieces_done + 1, left[place] - 1);
                if left[place] == 0 {
                    sink.close(&table.name).await?;
                }
            }
            job.progress.lock().copy = Some(copying);
        }
        Ok(())
    }

    /// Each table has at least one.
    async fn pieces(&mut self) -> Result<VecDeque<Piece>> {
        let mut pieces = VecDeque::new();
        for (place, table) in self.tables.iter().enumerate() {
            let columns: Vec<_> = table
                .fields
                .iter()
                .map(|it| escape_identifier(it.name()))
                .collect();
            let (select, name) = (
                format!("SELECT {} FROM", columns.join(", ")),
                table.found.sql_name(),
            );
            let mut add = |from: String| {
                pieces.push_back(Piece {
                    table: place,
                    sql: format!("COPY ({select} {from}) TO STDOUT"),
                })
            };
            if table.found.layout.leaves.is_empty() {
                add(format!("{name} WHERE false"));
            }
            for leaf in &table.found.layout.leaves {
                let sql = format!(
                    "SELECT {0}::regclass, pg_relation_size({0}) / current_setting('block_size')::int",
                    leaf.oid
                );
                let [leaf, pages] = self.connections[0].one(&sql).await?;
                let pages: u64 = pages.parse().map_err(malformed)?;
                // No row of the snapshot lies in a page that is added later.
                for first in (0..pages.max(1)).step_by(PIECE_PAGES as usize) {
                    let last = (first + PIECE_PAGES).min(u32::MAX.into());
                    add(format!(
                        "ONLY {leaf} WHERE ctid >= '({first},0)' AND ctid < '({last},0)'"
                    ));
                }
            }
        }
        Ok(pieces)
    }
}

async fn work(
    mut connection: Connection,
    pieces: Arc<Mutex<VecDeque<Piece>>>,
    tables: Arc<[Arc<Table>]>,
    sender: mpsc::Sender<Delivery>,
) -> Result<()> {
    let next = || pieces.lock().pop_front();
    while let Some(piece) = next() {
        let outcome = read(&mut connection, &piece, &tables[piece.table], &sender).await;
        let has_failed = outcome.is_err();
        if sender
            .send(outcome.map(|()| (piece.table, None)))
            .await
            .is_err()
            || has_failed
        {
            break;
        }
    }
    Ok(())
}

async fn read(
    connection: &mut Connection,
    piece: &Piece,
    table: &Table,
    sender: &mpsc::Sender<Delivery>,
) -> Result<(), Halt> {
    connection.start(&piece.sql).await?;
    let (mut columns, mut bytes) = (
        Vec::from_iter(table.fields.iter().map(|_| BinaryBuilder::new())),
        0,
    );
    loop {
        let (tag, body) = match connection.reader.buffered()? {
            Some(message) => message,
            None => connection.reader.next().await?,
        };
        if tag == b'd' {
            // A null takes room too.
            bytes += body.len() + 4 * columns.len();
            append_row(&body, &mut columns)?;
        }
        if bytes >= BATCH_BYTES || (tag == b'Z' && bytes > 0) {
            bytes = 0;
            let rows = table.batch(0..columns.len(), &mut columns)?;
            sender
                .send(Ok((piece.table, Some(rows))))
                .await
                .map_err(|_| Halt::Changed)?;
        }
        if tag == b'Z' {
            return Ok(());
        }
    }
}

/// A line of COPY's text: tabs between the values, `\N` for null, and backslashes before the rest.
fn append_row(line: &[u8], columns: &mut [BinaryBuilder]) -> Result<()> {
    let mut rest = line;
    for column in columns {
        let end = memchr::memchr3(b'\t', b'\n', b'\\', rest).ok_or_else(|| malformed(()))?;
        if rest[end] != b'\\' {
            column.append_value(&rest[..end]);
            rest = &rest[end + 1..];
            continue;
        }
        let end = memchr::memchr2(b'\t', b'\n', rest).ok_or_else(|| malformed(()))?;
        column.append_option((&rest[..end] != b"\\N").then(|| unescaped(&rest[..end])));
        rest = &rest[end + 1..];
    }
    rest.is_empty().then_some(()).ok_or_else(|| malformed(()))
}

fn unescaped(mut text: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(text.len());
    while let Some(at) = memchr::memchr(b'\\', text).filter(|at| at + 1 < text.len()) {
        plain.extend_from_slice(&text[..at]);
        plain.push(match text[at + 1] {
            b'b' => 8,
            b't' => b'\t',
            b'n' => b'\n',
            b'v' => 11,
            b'f' => 12,
            b'r' => b'\r',
            other => other,
        });
        text = &text[at + 2..];
    }
    plain.extend_from_slice(text);
    plain
}
