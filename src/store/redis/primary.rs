//! Finds the Redis to write to: the one in the URL, or the one that the sentinels name.
//!
//! The `redis` crate's own lookup believes the first sentinel that answers, and asks only when connecting. A
//! primary that has been replaced may take writes for seconds more, and those are lost. So each
//! sentinel is asked all the time, and the latest failover that any of them knows counts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::aio::{MultiplexedConnection, PubSub};
use redis::{AsyncConnectionConfig, Client, ClientTlsConfig, RedisError, RedisResult, TlsCertificates};
use secrecy::ExposeSecret;
use tokio::sync::watch;
use url::Url;

use crate::config::{RedisSettings, Sentinels, crypto_provider};
use crate::store::Unavailable;

/// For a connection, and for each reply. Past it, Redis counts as down.
const TIMEOUT: Duration = Duration::from_secs(2);
/// Less than a sentinel takes from beginning a failover to promoting a replica.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// A host and port.
pub type Node = (String, u16);

pub struct Primary {
    settings: RedisSettings,
    url: Url,
    reports: watch::Sender<Vec<Report>>,
}

/// What one sentinel has said. It has neither part until it has been asked.
#[derive(Clone, Default)]
struct Report {
    /// It outlasts the sentinel's silence, or one that missed a failover would lead back to the old primary.
    answer: Option<Answer>,
    error: Option<String>,
}

#[derive(Clone)]
struct Answer {
    /// It is choosing or promoting a replica, which will not get what is written now.
    is_failing_over: bool,
    /// The number of the latest failover that it knows.
    epoch: u64,
    primary: Node,
}

impl Report {
    fn update(&mut self, outcome: Result<Answer, String>) {
        self.error = outcome.as_ref().err().cloned();
        // A failover ends with the sentinel that leads it.
        self.answer = outcome.ok().or_else(|| Some(Answer { is_failing_over: false, ..self.answer.take()? }));
    }
}

/// A failover that is under way is later than any that has ended.
fn latest(reports: &[Report]) -> Option<&Answer> {
    reports.iter().filter_map(|it| it.answer.as_ref()).max_by_key(|it| (it.is_failing_over, it.epoch, &it.primary))
}

impl Primary {
    pub fn new(settings: &RedisSettings) -> Result<Arc<Self>, String> {
        crypto_provider();
        let unusable = |error: &dyn ToString| format!("cannot use `state.redis_url`: {}", error.to_string());
        let url = Url::parse(settings.url.expose_secret()).map_err(|error| unusable(&error))?;
        let sentinels = settings.sentinels.as_ref().map_or(0, |it| it.addresses.len());
        let reports = watch::Sender::new(vec![Report::default(); sentinels]);
        let primary = Self { settings: settings.clone(), url, reports };
        primary.client(&primary.url).map_err(|error| unusable(&error))?;
        Ok(Arc::new(primary))
    }

    /// Never ends, unless there are no sentinels.
    pub async fn follow(self: Arc<Self>) {
        let Some(Sentinels { addresses, service }) = &self.settings.sentinels else { return };
        let follow = async |(position, node): (usize, &Node)| {
            let mut connection = None;
            loop {
                let answer = self.ask(node, service, &mut connection).await;
                let answer = answer.map_err(|why| format!("{}:{}: {why}", node.0, node.1));
                let pause = if answer.is_ok() { POLL_INTERVAL } else { RETRY_INTERVAL };
                self.reports.send_modify(|reports| reports[position].update(answer));
                tokio::time::sleep(pause).await;
            }
        };
        join_all(addresses.iter().enumerate().map(follow)).await;
    }

    /// Resolves when the sentinels no longer name `node`. While none answers, it serves on.
    pub async fn moved_from(&self, node: &Node) {
        let has_moved = |answer: &Answer| answer.is_failing_over || answer.primary != *node;
        drop(self.reports.subscribe().wait_for(|reports| latest(reports).is_some_and(has_moved)).await);
    }

    /// Also returns where it is, if the sentinels have said that.
    pub async fn connect(&self) -> Result<(MultiplexedConnection, Option<Node>), Unavailable> {
        let was_asked = |report: &Report| report.answer.is_some() || report.error.is_some();
        drop(self.reports.subscribe().wait_for(|reports| reports.iter().all(was_asked)).await);
        let node = self.named()?;
        Ok((self.open(&self.url_at(node.as_ref())?).await.map_err(advise)?, node))
    }

    /// On a connection of its own, which can do nothing else.
    pub async fn subscribe(&self, channels: &[String]) -> Result<PubSub, Unavailable> {
        let client = self.client(&self.url_at(self.named()?.as_ref())?)?;
        let subscribe = async {
            let mut connection = client.get_async_pubsub().await?;
            connection.subscribe(channels).await?;
            Ok(connection)
        };
        tokio::time::timeout(TIMEOUT, subscribe).await.map_err(|_| Unavailable("Redis is slow to answer".into()))?
    }

    pub fn database(&self) -> u32 {
        self.url.path().trim_matches('/').parse().unwrap_or_default()
    }

    fn url_at(&self, node: Option<&Node>) -> Result<Url, Unavailable> {
        node.map_or_else(|| Ok(self.url.clone()), |node| self.url_of(node)).map_err(Unavailable)
    }

    fn named(&self) -> Result<Option<Node>, Unavailable> {
        let reports = self.reports.borrow();
        let errors = || Vec::from_iter(reports.iter().filter_map(|it| it.error.clone())).join("; ");
        match latest(&reports) {
            None if !reports.is_empty() => Err(Unavailable(format!("no sentinel names a primary: {}", errors()))),
            Some(Answer { is_failing_over: true, .. }) => Err(Unavailable("a failover is under way".into())),
            latest => Ok(latest.map(|answer| answer.primary.clone())),
        }
    }

    /// `kept` holds a connection only while that works.
    async fn ask(
        &self,
        node: &Node,
        service: &str,
        kept: &mut Option<MultiplexedConnection>,
    ) -> Result<Answer, String> {
        let mut connection = match kept.take() {
            Some(connection) => connection,
            None => self.open_sentinel(self.url_of(node)?).await.map_err(|error| error.to_string())?,
        };
        // In this order, so that the address is no older than the number. Only the second changes in mid-failover.
        let mut questions = redis::pipe();
        questions
            .cmd("SENTINEL")
            .arg("MASTER")
            .arg(service)
            .cmd("SENTINEL")
            .arg("GET-MASTER-ADDR-BY-NAME")
            .arg(service);
        let (facts, primary): (HashMap<String, String>, Node) =
            questions.query_async(&mut connection).await.map_err(|error| error.to_string())?;
        *kept = Some(connection);
        let (epoch, step) = (facts.get("config-epoch").and_then(|it| it.parse().ok()), facts.get("failover-state"));
        let is_failing_over = step.is_some_and(|step| !matches!(&**step, "none" | "reconf_slaves" | "update_config"));
        Ok(Answer { is_failing_over, epoch: epoch.unwrap_or_default(), primary })
    }

    /// One that has no password refuses to be given one.
    async fn open_sentinel(&self, mut url: Url) -> RedisResult<MultiplexedConnection> {
        url.set_path("");
        let mut bare = url.clone();
        _ = (bare.set_username(""), bare.set_password(None));
        let mut connection = self.open(&bare).await?;
        match redis::cmd("PING").exec_async(&mut connection).await {
            Err(error) if error.code() == Some("NOAUTH") => self.open(&url).await,
            _ => Ok(connection),
        }
    }

    fn url_of(&self, (host, port): &Node) -> Result<Url, String> {
        let host = if host.parse::<std::net::Ipv6Addr>().is_ok() { format!("[{host}]") } else { host.clone() };
        let mut url = self.url.clone();
        let is_set = url.set_host(Some(&host)).is_ok() && url.set_port(Some(*port)).is_ok();
        is_set.then_some(url).ok_or_else(|| format!("`{host:.64}` is not a host"))
    }

    async fn open(&self, url: &Url) -> RedisResult<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new().set_connection_timeout(Some(TIMEOUT));
        self.client(url)?
            .get_multiplexed_async_connection_with_config(&config.set_response_timeout(Some(TIMEOUT)))
            .await
    }

    fn client(&self, url: &Url) -> RedisResult<Client> {
        let (RedisSettings { authorities, identity, .. }, pem) =
            (&self.settings, |text: &str| text.as_bytes().to_vec());
        let client_tls = identity
            .as_ref()
            .map(|(chain, key)| ClientTlsConfig { client_cert: pem(chain), client_key: pem(key.expose_secret()) });
        match url.scheme() {
            "rediss" => Client::build_with_tls(
                url.as_str(),
                TlsCertificates { root_cert: authorities.as_deref().map(pem), client_tls },
            ),
            _ => Client::open(url.as_str()),
        }
    }
}

/// The `redis` crate has no place for the verifier that takes such a certificate from other servers.
fn advise(error: RedisError) -> Unavailable {
    if error.to_string().contains("CaUsedAsEndEntity") {
        let fix = "make it with `-addext basicConstraints=CA:FALSE`";
        return Unavailable(format!("Redis shows a certificate that is marked as an authority's own; {fix}"));
    }
    error.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentinel_that_falls_silent_still_outranks_one_that_missed_its_failover() {
        let answer = |is_failing_over, epoch, port| Ok(Answer { is_failing_over, epoch, primary: ("a".into(), port) });
        let mut reports = vec![Report::default(); 2];
        let steps = [
            (0, answer(false, 0, 2), (false, 2)),
            (1, answer(true, 0, 2), (true, 2)),
            (1, Err("gone".into()), (false, 2)),
            (1, answer(false, 1, 1), (false, 1)),
            (1, Err("gone".into()), (false, 1)),
            (0, Err("gone".into()), (false, 1)),
            (0, answer(false, 2, 3), (false, 3)),
        ];
        for (sentinel, outcome, wanted) in steps {
            reports[sentinel].update(outcome);
            assert_eq!(latest(&reports).map(|it| (it.is_failing_over, it.primary.1)), Some(wanted));
        }
    }
}
