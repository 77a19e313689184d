//! One call: its writes are decided one group after another, and answered as they are published.

use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join;
use grebe_base::{Error, ErrorKind, Identity, Result};
use grebe_coordinator::{Caller, DecidedWrite, Privilege, WriteMode, WriteTarget};
use grebe_proto::v1::{WriteRequest, WriteResponse};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::requests::{Heading, Requests};
use super::rows::Stager;
use crate::api::call::client_gone;
use crate::api::{ApiContext, messages};

const GROUPS_UNANSWERED: usize = 2;

/// How long a server that is stopping waits for a client to take an answer.
const LAST_ANSWER_WAIT: Duration = Duration::from_secs(1);

/// The answers to a group, which lack their instant until it is published.
struct Answers {
    responses: Vec<WriteResponse>,
    decided: Option<DecidedWrite>,
}

struct Decider {
    api: ApiContext,
    who: Identity,
    caller: Caller,
    requests: Requests,
    unanswered: mpsc::Sender<Answers>,
}

pub(super) async fn run(
    api: ApiContext,
    who: Identity,
    requests: Requests,
    client: mpsc::Sender<WriteResponse>,
) -> Result<()> {
    let session = api.coordinator().open_session(&who);
    let (unanswered, decided) = mpsc::channel(GROUPS_UNANSWERED);
    let decider = Decider {
        api: api.clone(),
        who,
        caller: Caller::new(session.id()),
        requests,
        unanswered,
    };
    // A write's failure is reported only after the answers to those before it.
    try_join(decider.run().map(Ok), answer(&api, decided, client))
        .await?
        .0
}

async fn answer(
    api: &ApiContext,
    mut groups: mpsc::Receiver<Answers>,
    client: mpsc::Sender<WriteResponse>,
) -> Result<()> {
    while let Some(Answers { responses, decided }) = groups.recv().await {
        let mut instant = None;
        if let Some(decided) = decided {
            instant = decided.published().await?.instant.map(messages::instant);
        }
        for mut response in responses {
            if response.rows > 0 {
                response.instant.clone_from(&instant);
            }
            tokio::select! {
                biased;
                sent = client.send(response) => sent.map_err(client_gone)?,
                () = api.tasks.stopping.cancelled().then(|()| sleep(LAST_ANSWER_WAIT)) => {
                    return Err(Error::unknown(
                        "the server is shutting down, and writes that have no answer may have committed",
                    ));
                }
            }
        }
    }
    Ok(())
}

impl Decider {
    async fn run(mut self) -> Result<()> {
        // Between writes the call holds nothing, and may be silent for as long as it likes.
        while let group = self.requests.next_group().await?
            && !group.is_empty()
        {
            self.decide_all(&group).await?;
        }
        Ok(())
    }

    /// If a group fails, its halves are tried in turn, so the writes before a bad one commit.
    async fn decide_all(&mut self, mut writes: &[WriteRequest]) -> Result<()> {
        let mut at_once = writes.len();
        while !writes.is_empty() {
            let group = &writes[..at_once.min(writes.len())];
            match self.decide(group).await {
                Ok(answers) => {
                    writes = &writes[answers.responses.len()..];
                    self.unanswered.send(answers).await.map_err(client_gone)?;
                }
                Err(cause)
                    if group.len() == 1
                        || matches!(cause.kind(), ErrorKind::Unavailable | ErrorKind::Unknown) =>
                {
                    return Err(cause);
                }
                Err(_) => at_once = group.len() / 2,
            }
        }
        Ok(())
    }

    /// Answers the group, or just the duplicates at its front.
    async fn decide(&mut self, group: &[WriteRequest]) -> Result<Answers> {
        let heading = Heading::of(&group[0])?;
        self.api
            .coordinator()
            .authorize(&self.who, Privilege::Write, &heading.table)
            .await?;
        // The commit checks this again. Here it keeps the rows of a duplicate from being judged
        // by columns that have changed since.
        if let Some(duplicates) = self.duplicates(&heading, group).await? {
            let mut more = group[0].more;
            while more {
                more = self.requests.next_part(&heading).await?.more;
            }
            return Ok(duplicates);
        }
        let coordinator = self.api.coordinator();
        let table = coordinator.table(&heading.table).await?;
        let mut write = (coordinator.begin_write(WriteTarget::Table(&table), WriteMode::Merge))
            .await?
            .by(&self.who);
        if let Some((id, first)) = &heading.producer {
            write.from_producer(id, *first..=*first)?;
        }
        let (mut stager, mut responses) = (
            Stager::new(
                write,
                self.api.engine.defaults_of(&table)?,
                self.api.limits.message_bytes,
            ),
            Vec::new(),
        );
        for first in group {
            let (mut rows, mut more) = (stager.add(first).await?, first.more);
            while more {
                // A bad part is refused before the client sends the rest.
                stager.flush().await?;
                let part = self.requests.next_part(&heading).await?;
                (rows, more) = (rows + stager.add(&part).await?, part.more);
            }
            let (sequence, rows) = (first.sequence, rows as i64);
            responses.push(WriteResponse {
                sequence,
                rows,
                ..WriteResponse::default()
            });
        }
        let mut write = stager.finish().await?;
        // A write without rows commits nothing, not even its number.
        let last = responses.iter().rfind(|it| it.rows > 0);
        if let Some(((id, first), last)) = heading.producer.as_ref().zip(last) {
            write.from_producer(id, *first..=last.sequence as u64)?;
        }
        let decided = write.decide(&self.caller).await?;
        if decided.is_duplicate() {
            // Another attempt got there first.
            let duplicates = self.duplicates(&heading, group).await?;
            return duplicates.ok_or_else(|| Error::aborted("the table was replaced meanwhile"));
        }
        let decided = Some(decided);
        Ok(Answers { responses, decided })
    }

    async fn duplicates(
        &mut self,
        heading: &Heading,
        group: &[WriteRequest],
    ) -> Result<Option<Answers>> {
        let Some((id, first)) = &heading.producer else {
            return Ok(None);
        };
        let Some(last) = self
            .api
            .coordinator()
            .producer(&heading.table, id, *first)
            .await?
        else {
            return Ok(None);
        };
        let repeated = group
            .iter()
            .take_while(|it| it.sequence as u64 <= last.sequence);
        let response = |write: &WriteRequest| WriteResponse {
            sequence: write.sequence,
            instant: (write.sequence as u64 == last.sequence)
                .then(|| messages::instant(last.instant)),
            rows: 0,
            duplicate: true,
        };
        let responses = repeated.map(response).collect();
        Ok(Some(Answers {
            responses,
            decided: None,
        }))
    }
}
