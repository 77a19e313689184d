//! Session tokens: a credential that also says which session a call belongs to.
//!
//! A token is signed and not stored, so every node can check it, also after a restart. The
//! signature covers the user's hash, so a new password voids the tokens of the old one.

use std::sync::Arc;

use bytes::Bytes;
use grebe_base::{Env, Result};
use grebe_cluster::Secret;
use grebe_storage::Store;

use super::users::{User, Users};

const PREFIX: &str = "grebe-session";
const DAY_MILLIS: i64 = 24 * 60 * 60 * 1000;
const LIFE_MILLIS: i64 = 30 * DAY_MILLIS;
const KEY_FILE: &str = "token.key";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionToken {
    pub session: u128,
    /// The session had a database or a setting whose loss its client must hear of.
    pub has_settings: bool,
    /// The client has begun a transaction through Flight SQL, and has not seen it end well.
    pub is_manual: bool,
    pub issued_millis: i64,
}

/// A token as it was sent, not yet checked.
pub struct Presented<'a> {
    pub token: SessionToken,
    user: String,
    signature: &'a str,
}

impl SessionToken {
    /// Whether a client that holds `self` can do without `newer`.
    pub fn stands_for(&self, newer: &Self) -> bool {
        let says = |it: &Self| (it.session, it.has_settings, it.is_manual);
        says(self) == says(newer) && self.age_at(newer.issued_millis) < DAY_MILLIS
    }

    fn age_at(&self, millis: i64) -> i64 {
        millis.saturating_sub(self.issued_millis)
    }

    fn claims(&self, user: &str) -> String {
        let (session, issued) = (self.session, self.issued_millis);
        let (settings, manual, user) = (self.has_settings, self.is_manual, hex::encode(user));
        format!("{PREFIX}.{session:032x}.{settings}.{manual}.{issued}.{user}")
    }

    /// For a server without users, where a token grants nothing.
    pub fn unsigned(&self) -> String {
        format!("{}.0", self.claims(""))
    }

    pub(super) fn signed(&self, user: &User, key: &Secret) -> String {
        let claims = self.claims(&user.name);
        let signature = key.sign(&[PREFIX, &claims, &user.credential.to_string()]);
        format!("{claims}.{signature}")
    }
}

impl<'a> Presented<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let parts: Vec<_> = text.splitn(7, '.').collect();
        let [PREFIX, session, settings, manual, issued, user, signature] = parts[..] else {
            return None;
        };
        let token = SessionToken {
            session: u128::from_str_radix(session, 16).ok()?,
            has_settings: settings.parse().ok()?,
            is_manual: manual.parse().ok()?,
            issued_millis: issued.parse().ok()?,
        };
        Some(Self {
            token,
            user: String::from_utf8(hex::decode(user).ok()?).ok()?,
            signature,
        })
    }

    pub fn owner(&self, users: &Users, key: &Secret, now_millis: i64) -> Option<Arc<User>> {
        let user = users.named(&self.user)?;
        let (claims, credential) = (self.token.claims(&user.name), user.credential.to_string());
        let is_genuine = key.has_signed(&[PREFIX, &claims, &credential], self.signature);
        (is_genuine && self.token.age_at(now_millis) < LIFE_MILLIS).then_some(user)
    }
}

/// The key of a server that has no cluster secret. It is kept so that tokens outlast a restart.
pub async fn stored_key(control: &dyn Store, env: &Env) -> Result<Secret> {
    let fresh = Bytes::from([env.random_bytes(), env.random_bytes()].concat());
    control.put_if_absent(KEY_FILE, fresh).await?;
    Secret::new(&control.get(KEY_FILE).await?).map_err(|error| error.context(KEY_FILE))
}

#[cfg(test)]
mod tests {
    use grebe_base::Right;

    use super::*;

    #[test]
    fn a_token_is_void_when_changed_expired_or_its_user_has_a_new_credential() {
        let (env, key) = (Env::system(), Secret::new(&[7; 16]).unwrap());
        let file = tempfile::NamedTempFile::new().unwrap();
        let new_ann = || {
            let (ann, _) = User::with_new_token("ann", Right::Read, &env).unwrap();
            std::fs::write(file.path(), ann.to_string()).unwrap();
            ann
        };
        let token = SessionToken {
            session: 5,
            has_settings: false,
            is_manual: false,
            issued_millis: 0,
        };
        let text = token.signed(&new_ann(), &key);
        let users = Users::load(file.path()).unwrap();
        let holds = |text: &str, now| {
            let presented = Presented::parse(text).unwrap();
            presented.owner(&users, &key, now).is_some()
        };
        assert!(holds(&text, LIFE_MILLIS - 1));
        assert!(!holds(&text, LIFE_MILLIS));
        assert!(!holds(&text.replace("05.false", "06.false"), 0));
        assert!(!holds(&text.replace("false.0", "false.9"), 0));
        new_ann();
        users.reload().unwrap();
        assert!(!holds(&text, 0));
    }
}
