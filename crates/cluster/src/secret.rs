use grebe_base::{Error, Result};
use ring::hmac;

const LEAST_BYTES: usize = 16;

/// A key that several processes share. They show each other signatures, never the key.
#[derive(Clone)]
pub struct Secret(hmac::Key);

impl Secret {
    pub fn new(bytes: &[u8]) -> Result<Self> {
        if bytes.len() < LEAST_BYTES {
            return Err(Error::invalid(format!(
                "a secret needs at least {LEAST_BYTES} characters"
            )));
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, bytes)))
    }

    /// In hex. The first part should say what the signature is for.
    pub fn sign(&self, parts: &[&str]) -> String {
        hex::encode(hmac::sign(&self.0, &joined(parts)))
    }

    pub fn has_signed(&self, parts: &[&str], signature: impl AsRef<[u8]>) -> bool {
        hex::decode(signature).is_ok_and(|tag| hmac::verify(&self.0, &joined(parts), &tag).is_ok())
    }
}

/// With lengths, so that no two lists give the same bytes.
fn joined(parts: &[&str]) -> Vec<u8> {
    let framed = parts.iter().map(|part| format!("{}:{part}", part.len()));
    framed.collect::<String>().into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_only_for_its_key_and_parts() {
        let [ours, theirs] = [[1; 16], [2; 16]].map(|key| Secret::new(&key).unwrap());
        let signature = ours.sign(&["ab", "c"]);
        assert!(ours.has_signed(&["ab", "c"], &signature));
        assert!(!ours.has_signed(&["a", "bc"], &signature));
        assert!(!ours.has_signed(&["ab", "c"], &signature[..32]));
        assert!(!theirs.has_signed(&["ab", "c"], &signature));
    }
}
