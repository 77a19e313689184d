//! The seam between a coordinator and whatever keeps it the only one.
//!
//! Nothing here fences storage: a holder can pause, lose its lead and still write. That is the
//! decision log's job. Coordination only keeps rivals from wasting each other's work.

use std::sync::Arc;

use async_trait::async_trait;
use grebe_base::Result;
use uuid::Uuid;

use crate::Membership;

#[async_trait]
pub trait Coordination: Send + Sync {
    /// Waits until this node leads.
    async fn lead(self: Arc<Self>) -> Result<Arc<dyn Leadership>>;

    fn membership(&self) -> Arc<Membership>;
}

#[async_trait]
pub trait Leadership: Send + Sync {
    /// Whether this node still leads, by its own monotonic clock.
    fn holds(&self) -> bool;

    /// Stays the same for as long as no other node can have led. `None` while one could, because
    /// the lease is kept in storage that refuses to renew it.
    fn lease(&self) -> Option<u64> {
        Some(0)
    }

    /// Whether that is for another reason than lack of room. The lease is then back within seconds,
    /// or the lead is lost.
    fn is_suspended(&self) -> bool {
        false
    }

    /// Returns once there is a [`Self::lease`], or fails with the reason why there is none.
    async fn regain_lease(&self) -> Result<()> {
        Ok(())
    }

    /// Returns when the lead has ended, or should be given up.
    async fn lost(&self);

    /// Held, until dropped, while a commit is decided.
    async fn lock_commits(&self, table: Uuid) -> Result<Box<dyn Send + Sync>>;
}

/// Coordination for a single process, which has nobody to ask. A
/// [`WarehouseClaim`](crate::WarehouseClaim) keeps it single.
pub struct SoleLeader(Arc<Membership>);

impl SoleLeader {
    pub fn new(membership: Membership) -> Arc<Self> {
        Arc::new(Self(Arc::new(membership)))
    }
}

#[async_trait]
impl Coordination for SoleLeader {
    async fn lead(self: Arc<Self>) -> Result<Arc<dyn Leadership>> {
        Ok(self)
    }

    fn membership(&self) -> Arc<Membership> {
        Arc::clone(&self.0)
    }
}

#[async_trait]
impl Leadership for SoleLeader {
    fn holds(&self) -> bool {
        true
    }

    async fn lost(&self) {
        std::future::pending().await
    }

    /// The claim already covers every table.
    async fn lock_commits(&self, _table: Uuid) -> Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }
}
