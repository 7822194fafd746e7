//! Where Redis is: at one address, or wherever its sentinels say.

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::config::file::schema::StateSection;
use crate::config::{Diagnostic, Inputs, Place, Secret, TlsFiles};

const MAX_SENTINELS: usize = 16;
const SENTINEL_PORT: u16 = 26_379;

#[derive(Clone)]
pub struct RedisSettings {
    /// With sentinels, its host and port stand for the primary's.
    pub url: SecretString,
    pub sentinels: Option<Sentinels>,
    /// Without its password.
    pub address: String,
    pub tls: TlsFiles,
    /// In PEM, in place of the system's.
    pub authorities: Option<String>,
    /// A client certificate and its key, in PEM.
    pub identity: Option<(String, SecretString)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sentinels {
    pub addresses: Vec<(String, u16)>,
    /// Their name for the primary.
    pub service: String,
}

impl RedisSettings {
    pub fn of(url: &Secret, section: &StateSection, place: &Place, inputs: &mut Inputs) -> Result<Self, Diagnostic> {
        let text = url.resolve(place, inputs).map_err(|why| place.at("redis_url").says(why))?;
        let (url, sentinels, address) = parse(text.expose_secret()).ok_or_else(|| {
            let forms = "expected redis://[USER:PASSWORD@]HOST[:PORT][/DB] or \
                         redis+sentinel://[USER:PASSWORD@]HOST[:PORT],.../SERVICE[/DB], or either with rediss";
            place.at("redis_url").says(forms).fix("percent-encode any / ? # or @ in the password")
        })?;
        let tls = TlsFiles::for_client(&section.tls.clone().unwrap_or_default(), place.at("tls"))?;
        let (authorities, identity) = tls.pem(inputs)?;
        Ok(Self { url: url.as_str().into(), sentinels, address, tls, authorities, identity })
    }
}

/// Also returns the text without its password.
fn parse(text: &str) -> Option<(Url, Option<Sentinels>, String)> {
    let Some((scheme, rest)) = text.split_once("+sentinel://") else {
        let url = parse_one(text)?;
        let address = format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..]);
        return Some((url, None, address));
    };
    let (user, place) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
    let (hosts, path) = place.split_once('/')?;
    let (service, database) = path.split_once('/').unwrap_or((path, ""));
    let urls = hosts.split(',').map(|host| parse_one(&format!("{scheme}://{user}{}/{database}", host.trim())));
    let urls = urls.collect::<Option<Vec<_>>>().filter(|urls| urls.len() <= MAX_SENTINELS)?;
    let addresses = urls.iter().map(|url| Some((url.host_str()?.into(), url.port().unwrap_or(SENTINEL_PORT))));
    let service = Some(service).filter(|it| !it.is_empty() && !it.contains(['?', '#']))?;
    let sentinels = Sentinels {
        addresses: addresses.collect::<Option<_>>()?,
        service: percent_decode_str(service).decode_utf8().ok()?.into(),
    };
    Some((urls.into_iter().next()?, Some(sentinels), format!("{scheme}+sentinel://{place}")))
}

fn parse_one(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok().filter(|it| matches!(it.scheme(), "redis" | "rediss"))?;
    // A `/`, `?` or `#` in a password would put the rest of it into these parts.
    let has_only_database = url.path().trim_matches('/').bytes().all(|byte| byte.is_ascii_digit());
    let has_one_host = url.host_str().is_some_and(|host| !host.contains(','));
    (has_one_host && has_only_database && url.query().is_none() && url.fragment().is_none()).then_some(url)
}

impl PartialEq for RedisSettings {
    fn eq(&self, other: &Self) -> bool {
        self.url.expose_secret() == other.url.expose_secret()
            && (&self.sentinels, &self.authorities) == (&other.sentinels, &other.authorities)
            && self.identity.as_ref().map(|(chain, _)| chain) == other.identity.as_ref().map(|(chain, _)| chain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sentinels_are_read_and_their_password_is_not_shown() {
        let (url, sentinels, address) = parse("rediss+sentinel://:p%2F,w@s1,[::1]:7/main/3").unwrap();
        let addresses = vec![("s1".into(), 26_379), ("[::1]".into(), 7)];
        assert_eq!(sentinels, Some(Sentinels { addresses, service: "main".into() }));
        assert_eq!((url.as_str(), &*address), ("rediss://:p%2F,w@s1/3", "rediss+sentinel://s1,[::1]:7/main/3"));
    }

    #[test]
    fn no_text_brings_a_password_into_what_is_shown() {
        let (mut random, mut read) = (fastrand::Rng::with_seed(14), 0);
        for _ in 0..20_000 {
            let mut text = |pieces: &[&'static str]| {
                String::from_iter((0..random.usize(1..5)).map(|_| *random.choice(pieces).unwrap()))
            };
            let (password, place) =
                (text(&["SECRET", "/", "@", ",", ":", "1", "#", "?"]), text(&["s1", ":1", ",s2", "/main", "/0"]));
            for scheme in ["redis", "redis+sentinel"] {
                if let Some((_, sentinels, address)) = parse(&format!("{scheme}://:{password}@{place}")) {
                    assert!(!format!("{address} {sentinels:?}").contains("SECRET"), "{password} {place}");
                    read += 1;
                }
            }
        }
        assert!(read > 500, "{read}");
    }
}
