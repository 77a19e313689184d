//! Who leads, who owns each file group, and the log that makes a leader's decisions final.

mod coordination;
mod decisions;
mod membership;

pub use coordination::{Coordination, Leadership, WarehouseClaim};
pub use decisions::{DecidedState, DecisionLog, Takeover, Unpublished};
pub use membership::Membership;
