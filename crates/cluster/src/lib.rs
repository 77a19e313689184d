//! Who leads, who owns each file group, and the log that makes a leader's decisions final.

mod claim;
mod coordination;
mod cuts;
mod deadline;
mod decisions;
mod etcd;
mod membership;
mod reserve;
mod secret;
pub mod testing;
mod versioned;

pub use claim::{Claimant, WarehouseClaim};
pub use coordination::{Coordination, Leadership, SoleLeader};
pub use cuts::Cuts;
pub use decisions::{DecidedState, DecisionLog, Handover, Takeover, Unpublished, is_undecided};
pub use etcd::*;
pub use membership::Membership;
pub use reserve::{Released, Reserve, Share};
pub use secret::Secret;
pub use versioned::{read_versioned, versioned};
