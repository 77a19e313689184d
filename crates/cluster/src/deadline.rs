use std::time::Duration;

use grebe_base::Env;
use tokio::time::Instant;

/// The end of a lease, by whichever clock gets there first. The monotonic clock stops while the
/// machine is suspended, and the wall clock can be set back.
#[derive(Clone)]
pub(crate) struct Deadline {
    pub instant: Instant,
    unix_millis: i64,
    env: Env,
}

impl Deadline {
    pub fn after(time: Duration, env: &Env) -> Self {
        Self {
            instant: Instant::now() + time,
            unix_millis: env.unix_millis().saturating_add(time.as_millis() as i64),
            env: env.clone(),
        }
    }

    pub fn is_ahead(&self) -> bool {
        Instant::now() < self.instant && self.env.unix_millis() < self.unix_millis
    }
}
