//! Who leads, who owns each file group, and the log that makes a leader's decisions final.

mod claim;
mod coordination;
mod decisions;
mod membership;

pub use claim::{Claimant, WarehouseClaim};
pub use coordination::{Coordination, Leadership, SoleLeader};
pub use decisions::{DecidedState, DecisionLog, Takeover, Unpublished};
pub use membership::Membership;
