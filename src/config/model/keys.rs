//! The keys of signed tokens and cards. Only asymmetric ones can be read.

use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse, ThumbprintHash};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, EncodingKey};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

const MAX_KEYS: usize = 256;
/// 2,048 bits in base64.
const MIN_RSA_MODULUS_LETTERS: usize = 342;

pub struct PublicKey {
    pub key: DecodingKey,
    /// A key from PEM has neither an id nor an algorithm, and fits any of its family.
    jwk: Jwk,
}

impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.jwk == other.jwk
    }
}

impl PublicKey {
    /// The usable keys of a JWK set, a JWK or a PEM file. A set may hold others, such as for encryption.
    pub fn read_all(text: &str) -> Result<Vec<Self>, String> {
        let keys: Vec<_> = match serde_json::from_str::<Value>(text) {
            Ok(json) => {
                let listed = json["keys"].as_array().map_or(std::slice::from_ref(&json), Vec::as_slice);
                listed.iter().filter_map(|it| Self::of(Jwk::deserialize(it).ok()?)).take(MAX_KEYS + 1).collect()
            }
            Err(_) => {
                text.split("-----BEGIN").filter_map(|it| Self::from_pem(format!("-----BEGIN{it}").as_bytes())).collect()
            }
        };
        match keys.len() {
            0 => Err("it holds no public signing key (RSA of 2,048 bits or more, P-256, P-384 or Ed25519)".into()),
            1..=MAX_KEYS => Ok(keys),
            _ => Err(format!("it holds more than {MAX_KEYS} keys")),
        }
    }

    /// Tells it from any other key, also in another process.
    pub fn fingerprint(&self) -> String {
        hex::encode(&Sha256::digest(serde_json::to_vec(&self.jwk).unwrap_or_default())[..16])
    }

    /// Whether a signature with this header could be this key's.
    pub fn fits(&self, id: Option<&str>, algorithm: Algorithm) -> bool {
        let common = &self.jwk.common;
        self.key.family() == algorithm.family()
            && common.key_algorithm.is_none_or(|own| own == algorithm.into())
            && common.key_id.as_deref().zip(id).is_none_or(|(own, id)| own == id)
    }

    fn of(jwk: Jwk) -> Option<Self> {
        let is_weak = matches!(&jwk.algorithm, AlgorithmParameters::RSA(rsa) if rsa.n.len() < MIN_RSA_MODULUS_LETTERS);
        let signs = jwk.common.public_key_use.as_ref().is_none_or(|it| *it == PublicKeyUse::Signature);
        let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
        (signs && !is_weak).then_some(Self { key, jwk })
    }

    fn from_pem(pem: &[u8]) -> Option<Self> {
        let key = DecodingKey::from_ec_pem(pem)
            .or_else(|_| DecodingKey::from_ed_pem(pem))
            .or_else(|_| DecodingKey::from_rsa_pem(pem));
        Self::of(Jwk::from_decoding_key(&key.ok()?, None).ok()?)
    }
}

pub struct SigningKey {
    pub key: EncodingKey,
    pub algorithm: Algorithm,
    /// Its id is its thumbprint, so that replicas agree on it.
    pub public: Jwk,
}

impl SigningKey {
    pub fn from_pem(pem: &str) -> Result<Self, String> {
        let pem = pem.as_bytes();
        let readings = [
            (Algorithm::ES256, EncodingKey::from_ec_pem(pem)),
            (Algorithm::ES384, EncodingKey::from_ec_pem(pem)),
            (Algorithm::EdDSA, EncodingKey::from_ed_pem(pem)),
            (Algorithm::RS256, EncodingKey::from_rsa_pem(pem)),
        ];
        let usable = readings.into_iter().find_map(|(algorithm, key)| {
            let key = key.ok().filter(|key| jsonwebtoken::crypto::sign(b"", key, algorithm).is_ok())?;
            let mut public = PublicKey::of(Jwk::from_encoding_key(&key, algorithm).ok()?)?.jwk;
            public.common.key_id = Some(public.thumbprint(ThumbprintHash::SHA256).ok()?);
            public.common.public_key_use = Some(PublicKeyUse::Signature);
            Some(Self { key, algorithm, public })
        });
        usable.ok_or_else(|| {
            "it is not a P-256, P-384, Ed25519 or RSA (2,048 bits or more) private key in PKCS#8 PEM".into()
        })
    }
}
