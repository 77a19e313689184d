//! What a source makes in PostgreSQL: a publication and a slot, which have one name.

use std::fmt;
use std::str::FromStr;

use grebe_base::{Error, ErrorKind, Result};
use grebe_coordinator::SourceDefinition;
use postgres_protocol::escape::escape_identifier;
use serde::{Deserialize, Serialize};

use super::address::Address;
use super::connection::{Connection, Login, malformed};
use super::table::Table;
use crate::job::Host;

/// The first that scans a range of a table's pages.
const OLDEST_VERSION: u32 = 14;
const MAX_NAME_PART: usize = 24;

/// A place in PostgreSQL's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Lsn(pub u64);

/// Grebe has every transaction whose commit starts before `lsn`.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Place {
    /// PostgreSQL's system identifier.
    pub system: String,
    pub lsn: Lsn,
}

/// It can be imported until its connection's next command.
pub(super) struct Snapshot {
    pub name: String,
    pub lsn: Lsn,
}

pub(super) struct Upstream {
    pub login: Login,
    /// Safe in SQL as it is.
    pub name: String,
    source: String,
}

fn name_of(source: &SourceDefinition) -> String {
    let name: String = super::plain_name(&source.name)
        .to_ascii_lowercase()
        .chars()
        .take(MAX_NAME_PART)
        .collect();
    format!("grebe_{name}_{:.12}", source.id.simple().to_string())
}

pub(crate) async fn clean_up(host: &Host, source: &SourceDefinition) -> Result<()> {
    let upstream = Upstream::of(host, source)?;
    let mut connection = upstream.login.connect().await?;
    upstream.drop_slot(&mut connection).await?;
    connection
        .query(&format!("DROP PUBLICATION IF EXISTS {}", upstream.name))
        .await
        .map(drop)
}

pub(crate) fn clean_up_by_hand(source: &SourceDefinition) -> String {
    format!(
        "SELECT pg_drop_replication_slot('{0}'); DROP PUBLICATION {0}",
        name_of(source)
    )
}

impl Upstream {
    pub fn of(host: &Host, source: &SourceDefinition) -> Result<Self> {
        let login = Login {
            address: Address::parse(&source.address)?,
            password: host.password(source)?,
        };
        Ok(Self {
            login,
            name: name_of(source),
            source: source.name.clone(),
        })
    }

    /// Gives a connection for replication.
    pub async fn check_server(&self, connection: &mut Connection) -> Result<Connection> {
        let [version, level, is_standby] = connection.one("SELECT current_setting('server_version_num')::int / 10000, current_setting('wal_level'), pg_is_in_recovery()").await?;
        if version.parse::<u32>().map_err(malformed)? < OLDEST_VERSION {
            return Err(Error::invalid(format!(
                "PostgreSQL {version} is too old: it must be {OLDEST_VERSION} or later"
            )));
        } else if level != "logical" {
            return Err(Error::invalid(format!(
                "PostgreSQL's wal_level is {level}: run ALTER SYSTEM SET wal_level = logical, and restart it"
            )));
        } else if is_standby == "t" {
            return Err(Error::invalid(format!(
                "{} is a standby: give the primary",
                self.login.address
            )));
        }
        let user = escape_identifier(&self.login.address.user);
        self.login
            .replicate()
            .await
            .map_err(|error| match error.kind() {
                ErrorKind::PermissionDenied => {
                    Error::invalid(format!("{error}. Run ALTER ROLE {user} REPLICATION"))
                }
                _ => error,
            })
    }

    /// For a publication and a slot that are yet to be made.
    pub async fn check_room(&self, connection: &mut Connection) -> Result<()> {
        let [may_create, slots, is_full] = connection.one("SELECT has_database_privilege(current_database(), 'CREATE'), count(*), count(*) >= current_setting('max_replication_slots')::int FROM pg_replication_slots").await?;
        let [database, user] = [&self.login.address.database, &self.login.address.user]
            .map(|it| escape_identifier(it));
        if may_create != "t" {
            return Err(Error::invalid(format!(
                "{user} cannot create a publication: run GRANT CREATE ON DATABASE {database} TO {user}"
            )));
        } else if is_full == "t" {
            return Err(Error::invalid(format!(
                "all {slots} of PostgreSQL's replication slots are in use: run ALTER SYSTEM SET max_replication_slots to a greater number, and restart it"
            )));
        }
        Ok(())
    }

    /// Makes the publication have just these tables.
    pub async fn publish(&self, connection: &mut Connection, tables: &[Table]) -> Result<()> {
        let name = &self.name;
        if connection
            .query(&format!(
                "SELECT FROM pg_publication WHERE pubname = '{name}'"
            ))
            .await?
            .is_empty()
        {
            connection
                .query(&format!(
                    "CREATE PUBLICATION {name} WITH (publish_via_partition_root)"
                ))
                .await?;
        }
        let oids: Vec<_> = tables
            .iter()
            .map(|it| it.found.layout.oid.to_string())
            .collect();
        let others = format!(
            "SELECT prrelid::regclass FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = '{name}' AND prrelid <> ALL ('{{{}}}')",
            oids.join(",")
        );
        let dropped = connection
            .query(&others)
            .await?
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| ("DROP", it));
        let added = tables
            .iter()
            .filter(|it| !it.found.is_published)
            .map(|it| ("ADD", it.found.sql_name()));
        for (verb, table) in dropped.chain(added).collect::<Vec<_>>() {
            connection
                .query(&format!(
                    "ALTER PUBLICATION {name} {verb} TABLE ONLY {table}"
                ))
                .await?;
        }
        Ok(())
    }

    /// A former leader that has stalled may still hold the slot.
    pub async fn free_slot(&self, connection: &mut Connection) -> Result<()> {
        let sql = format!(
            "SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE slot_name = '{}' AND active",
            self.name
        );
        connection.query(&sql).await.map(drop)
    }

    pub async fn drop_slot(&self, connection: &mut Connection) -> Result<()> {
        self.free_slot(connection).await?;
        let sql = format!(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '{}'",
            self.name
        );
        connection.query(&sql).await.map(drop)
    }

    pub async fn create_slot(&self, replication: &mut Connection) -> Result<Snapshot> {
        export(replication, &self.name).await
    }

    /// For a later copy. The slot ends with the connection.
    pub async fn create_temporary_slot(&self, replication: &mut Connection) -> Result<Snapshot> {
        let [process] = replication.one("SELECT pg_backend_pid()").await?;
        let process: u32 = process.parse().map_err(malformed)?;
        export(replication, &format!("{}_{process} TEMPORARY", self.name)).await
    }

    /// Fails unless the slot has every change from `place` on.
    pub async fn check_slot(
        &self,
        connection: &mut Connection,
        place: &Place,
        system: &str,
    ) -> Result<()> {
        let sql = format!(
            "SELECT confirmed_flush_lsn, wal_status, pg_current_wal_insert_lsn() FROM pg_replication_slots WHERE slot_name = '{}'",
            self.name
        );
        let cause = match connection.first(&sql).await? {
            _ if place.system != system => {
                "this is another PostgreSQL than the one that was mirrored"
            }
            None => "the slot is gone",
            Some([_, status, _]) if status == "lost" => {
                "PostgreSQL has deleted log that the slot needs"
            }
            Some([confirmed, ..]) if confirmed.parse::<Lsn>()? > place.lsn => {
                "the slot has moved past changes that the tables lack"
            }
            Some([.., end]) if end.parse::<Lsn>()? < place.lsn => {
                "PostgreSQL has gone back in time"
            }
            Some(_) => return Ok(()),
        };
        Err(Error::data_loss(format!(
            "slot {}: {cause}. Run ALTER SOURCE {} RESYNC to copy the tables again",
            self.name, self.source
        )))
    }
}

async fn export(replication: &mut Connection, slot: &str) -> Result<Snapshot> {
    let [_, lsn, name] = replication
        .one(&format!(
            "CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput EXPORT_SNAPSHOT"
        ))
        .await?;
    Ok(Snapshot {
        name,
        lsn: lsn.parse()?,
    })
}

impl FromStr for Lsn {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (high, low) = text.split_once('/').ok_or_else(|| malformed(()))?;
        let half = |digits| {
            u32::from_str_radix(digits, 16)
                .map(u64::from)
                .map_err(malformed)
        };
        Ok(Self(half(high)? << 32 | half(low)?))
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}
