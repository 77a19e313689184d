//! Telling the cluster which peers this node cannot reach.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use grebe_base::Result;
use tokio::sync::watch;
use tokio::time::sleep;

use super::connection::Connection;
use super::messages::{DeleteRangeRequest, PutRequest};
use super::records::{self, CutsRecord};
use super::{Registration, Roster};

/// Time for the roster to show a report, or for etcd to get well.
const PAUSE_AFTER_REPORT: Duration = Duration::from_millis(500);

/// Goes by what the roster shows, so that a request that failed or came late is made good.
pub(super) async fn keep_reporting(
    connection: &Connection,
    lease: Registration,
    mut unreachable: watch::Receiver<BTreeSet<Registration>>,
    mut roster: watch::Receiver<Arc<Roster>>,
) {
    loop {
        let peers = unreachable.borrow_and_update().clone();
        let reported = roster.borrow_and_update().cuts.unreachable_from(&lease);
        if peers != reported {
            if let Err(cause) = report(connection, lease, peers).await {
                tracing::debug!("cannot report which peers are out of reach: {cause}");
            }
            sleep(PAUSE_AFTER_REPORT).await;
            continue;
        }
        tokio::select! {
            Ok(()) = unreachable.changed() => {}
            Ok(()) = roster.changed() => {}
            else => return,
        }
    }
}

async fn report(
    connection: &Connection,
    lease: Registration,
    unreachable: BTreeSet<Registration>,
) -> Result<()> {
    let key = connection.key(&format!("{}{lease:016x}", records::CUTS));
    if unreachable.is_empty() {
        let delete = DeleteRangeRequest { key };
        return (connection.request(|etcd| etcd.delete(delete)).await).map(drop);
    }
    let value = records::encode(&CutsRecord { unreachable })?;
    let put = PutRequest { key, value, lease };
    connection.request(|etcd| etcd.put(put)).await.map(drop)
}
