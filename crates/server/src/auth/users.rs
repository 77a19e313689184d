//! The users file: a line for each user, with a name, a right, and the hash of a password or token.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use grebe_base::{Env, Error, Result, Right, check_user_name};
use parking_lot::RwLock;
use ring::{digest, pbkdf2};

const ITERATIONS: NonZeroU32 = NonZeroU32::new(600_000).expect("not zero");
/// Bounds what one check can cost, whatever the file says.
const MOST_ITERATIONS: u32 = 10_000_000;

pub(super) type Hash = [u8; 32];

pub(super) fn sha256(bytes: &[u8]) -> Hash {
    let mut hash = Hash::default();
    hash.copy_from_slice(digest::digest(&digest::SHA256, bytes).as_ref());
    hash
}

#[derive(Clone)]
pub(super) struct PasswordHash {
    iterations: NonZeroU32,
    salt: Vec<u8>,
    hash: Hash,
}

impl PasswordHash {
    /// Costs what a real one does, and fits no password.
    pub fn decoy() -> Self {
        Self {
            iterations: ITERATIONS,
            salt: Vec::new(),
            hash: Hash::default(),
        }
    }

    /// Slow by design.
    pub fn fits(&self, password: &[u8]) -> bool {
        let algorithm = pbkdf2::PBKDF2_HMAC_SHA256;
        pbkdf2::verify(algorithm, self.iterations, &self.salt, password, &self.hash).is_ok()
    }
}

pub(super) enum Credential {
    Password(PasswordHash),
    /// A token is random, so a fast hash hides it as well as a slow one.
    Token(Hash),
}

/// Displays as its line.
pub struct User {
    pub name: Arc<str>,
    pub right: Right,
    pub(super) credential: Credential,
    /// A fast hash of the password, once it has been seen to fit.
    pub(super) accepted: OnceLock<String>,
}

impl User {
    pub fn with_password(name: &str, right: Right, password: &str, env: &Env) -> Result<Self> {
        if password.is_empty() {
            return Err(Error::invalid("the password is empty"));
        }
        let (salt, mut hash) = (env.random_bytes().to_vec(), Hash::default());
        let algorithm = pbkdf2::PBKDF2_HMAC_SHA256;
        pbkdf2::derive(algorithm, ITERATIONS, &salt, password.as_bytes(), &mut hash);
        let hash = PasswordHash {
            iterations: ITERATIONS,
            salt,
            hash,
        };
        Self::new(name, right, Credential::Password(hash))
    }

    /// Also gives the token, which is stored nowhere.
    pub fn with_new_token(name: &str, right: Right, env: &Env) -> Result<(Self, String)> {
        let random = [env.random_bytes(), env.random_bytes()].concat();
        let token = format!("grebe_{}", hex::encode(random));
        let credential = Credential::Token(sha256(token.as_bytes()));
        Ok((Self::new(name, right, credential)?, token))
    }

    fn new(name: &str, right: Right, credential: Credential) -> Result<Self> {
        check_user_name(name)?;
        Ok(Self {
            name: name.into(),
            right,
            credential,
            accepted: OnceLock::new(),
        })
    }
}

impl Display for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Password(it) => {
                let (salt, hash) = (hex::encode(&it.salt), hex::encode(it.hash));
                write!(f, "pbkdf2-sha256:{}:{salt}:{hash}", it.iterations)
            }
            Self::Token(hash) => write!(f, "token-sha256:{}", hex::encode(hash)),
        }
    }
}

impl Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.name, self.right, self.credential)
    }
}

pub fn parse_right(text: &str) -> Result<Right> {
    let mut rights = [Right::None, Right::Read, Right::Write, Right::Admin].into_iter();
    (rights.find(|right| text.eq_ignore_ascii_case(&right.to_string())))
        .ok_or_else(|| Error::invalid("the right must be none, read, write or admin"))
}

fn parse_credential(text: &str) -> Option<Credential> {
    let hash_of = |text: &str| Hash::try_from(hex::decode(text).ok()?).ok();
    match text.split(':').collect::<Vec<_>>()[..] {
        ["token-sha256", hash] => Some(Credential::Token(hash_of(hash)?)),
        ["pbkdf2-sha256", iterations, salt, hash] => {
            let iterations: NonZeroU32 = iterations.parse().ok()?;
            let hash = PasswordHash {
                iterations,
                salt: hex::decode(salt).ok()?,
                hash: hash_of(hash)?,
            };
            (iterations.get() <= MOST_ITERATIONS).then_some(Credential::Password(hash))
        }
        _ => None,
    }
}

/// No error quotes the line, in which somebody may have put a password.
impl FromStr for User {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let [name, right, credential] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(Error::invalid("expected a name, a right and a hash"));
        };
        let credential = parse_credential(credential).ok_or_else(|| {
            Error::invalid("the third field is not a hash such as `grebe user` writes")
        })?;
        Self::new(name, parse_right(right)?, credential)
    }
}

#[derive(Default)]
struct Index {
    by_name: HashMap<Arc<str>, Arc<User>>,
    by_token: HashMap<Hash, Arc<User>>,
}

impl Index {
    fn parse(text: &str) -> Result<Self> {
        let mut index = Self::default();
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            let entry = line.split('#').next().unwrap_or_default().trim();
            if !entry.is_empty() {
                let added = entry.parse().and_then(|user| index.add(Arc::new(user)));
                added.map_err(|error| error.context(format!("line {number}")))?;
            }
        }
        Ok(index)
    }

    fn add(&mut self, user: Arc<User>) -> Result<()> {
        if let Credential::Token(hash) = user.credential
            && self.by_token.insert(hash, Arc::clone(&user)).is_some()
        {
            return Err(Error::invalid("an earlier user has the same token"));
        }
        match self.by_name.insert(Arc::clone(&user.name), user) {
            Some(_) => Err(Error::invalid("an earlier user has the same name")),
            None => Ok(()),
        }
    }
}

/// Clones share what the file last said.
#[derive(Clone, Default)]
pub struct Users {
    path: PathBuf,
    index: Arc<RwLock<Index>>,
}

impl Users {
    pub fn load(path: &Path) -> Result<Self> {
        let users = Self {
            path: path.to_owned(),
            index: Arc::default(),
        };
        users.reload().map(|_| users)
    }

    /// Gives the number of users. On an error, those from before stay.
    pub fn reload(&self) -> Result<usize> {
        let text = std::fs::read_to_string(&self.path).map_err(Error::invalid);
        let index = text.and_then(|text| Index::parse(&text));
        let index = index.map_err(|error| error.context(self.path.display()))?;
        let count = index.by_name.len();
        *self.index.write() = index;
        Ok(count)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.index.read().by_name.is_empty()
    }

    pub(super) fn named(&self, name: &str) -> Option<Arc<User>> {
        self.index.read().by_name.get(name).cloned()
    }

    /// The time that this takes tells of the token's hash only, which is no help in guessing.
    pub(super) fn with_token(&self, token: &[u8]) -> Option<Arc<User>> {
        self.index.read().by_token.get(&sha256(token)).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_line_is_named_and_not_quoted() {
        let hash = "ab".repeat(32);
        let first = format!("\u{feff}# staff\r\n\r\nann admin token-sha256:{hash} # hers\r\n");
        assert_eq!(Index::parse(&first).unwrap().by_name.len(), 1);
        for (line, cause) in [
            ("bob write sesame".to_owned(), "not a hash"),
            ("sesame".to_owned(), "expected a name"),
            (format!("bob sesame token-sha256:{hash}"), "read, write"),
            (format!("bob read token-sha256:{hash}"), "same token"),
            (format!("ann read pbkdf2-sha256:1:00:{hash}"), "same name"),
            (format!("bob read pbkdf2-sha256:0:00:{hash}"), "not a hash"),
            (format!("b read pbkdf2-sha256:10000001::{hash}"), "not a"),
        ] {
            let error = Index::parse(&(first.clone() + &line)).err().unwrap();
            let message = error.message();
            assert!(message.starts_with("line 4: ") && message.contains(cause));
            assert!(!message.contains("sesame"), "{message}");
        }
    }
}
