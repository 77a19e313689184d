//! Checking passwords at a bounded cost.
//!
//! A password that has fitted once is known again at once. Any other costs a slow hash, for which
//! few threads are used. Each host's checks take turns, so that one host can neither guess faster
//! than a hash at a time nor crowd out the others.

use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Env, Error, Result};
use grebe_cluster::Secret;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use super::users::{Credential, PasswordHash, User, sha256};

/// Hosts share this many queues.
const QUEUES: usize = 256;
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const PURPOSE: &str = "password";

pub struct Passwords {
    queues: Vec<Arc<Mutex<()>>>,
    threads: Arc<Semaphore>,
    /// Of this process only.
    key: Secret,
    env: Env,
}

impl Passwords {
    pub fn new(env: Env) -> Result<Self> {
        Ok(Self {
            queues: (0..QUEUES).map(|_| Arc::default()).collect(),
            threads: Arc::new(Semaphore::new(env.parallelism().div_ceil(4))),
            key: Secret::new(&env.random_bytes())?,
            env,
        })
    }

    /// Takes as long for a user who does not exist as for a wrong password.
    pub async fn fits(&self, user: Option<&Arc<User>>, password: &str, host: &str) -> Result<bool> {
        let busy = || Error::exhausted("too many passwords are waiting to be checked");
        let queue = &self.queues[usize::from(sha256(host.as_bytes())[0]) % QUEUES];
        let turn = timeout(LONGEST_WAIT, Arc::clone(queue).lock_owned()).await;
        let turn = turn.map_err(|_| busy())?;
        let accepted = user.and_then(|user| user.accepted.get());
        if accepted.is_some_and(|it| self.key.has_signed(&[PURPOSE, password], it)) {
            return Ok(true);
        }

        let hash = match user.map(|user| &user.credential) {
            Some(Credential::Password(hash)) => hash.clone(),
            _ => PasswordHash::decoy(),
        };
        let signature = self.key.sign(&[PURPOSE, password]);
        let (user, password) = (user.cloned(), password.to_owned());
        let (threads, env) = (Arc::clone(&self.threads), self.env.clone());
        // On a task, so that giving up on a wrong guess does not end its turn early.
        let check = self.env.spawn(async move {
            let _held = (turn, threads.acquire().await);
            let fits = env.blocking(move || Ok(hash.fits(password.as_bytes())));
            let fits = fits.await?;
            if let Some(user) = user.filter(|_| fits) {
                user.accepted.get_or_init(|| signature);
            }
            Ok(fits)
        });
        timeout(LONGEST_WAIT, check).await.map_err(|_| busy())?
    }
}
