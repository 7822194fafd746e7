//! The dialers of a config, each with its own guard.

use std::sync::Arc;

use crate::config::{Config, Kind};
use crate::egress::{Dialer, Dns, Guard, OutboundProxy, SystemRoots};
use crate::link::Peers;

pub struct Network {
    pub agents: Dialer,
    /// Identity providers too.
    pub peers: Dialer,
    pub webhooks: Dialer,
    /// For a `notify_url`, which the operator wrote and which is often outside.
    pub notices: Dialer,
    /// The peers that dial in.
    pub linked: Arc<Peers>,
}

impl Network {
    pub fn dialer_for(&self, kind: Kind) -> &Dialer {
        if kind == Kind::Peer { &self.peers } else { &self.agents }
    }

    pub fn new(
        config: &Config,
        roots: &SystemRoots,
        proxy: Option<&Arc<OutboundProxy>>,
        previous: Option<&Self>,
    ) -> Self {
        let servers: Vec<_> = config.egress.dns_servers.iter().map(|server| server.0).collect();
        let same_dns = previous.map(|previous| previous.peers.dns.clone()).filter(|dns| dns.servers() == servers);
        let dns = same_dns.unwrap_or_else(|| Arc::new(Dns::new(servers)));
        Self {
            linked: previous.map(|it| it.linked.clone()).unwrap_or_default(),
            agents: Dialer::new(roots, &dns, Guard::for_agents()),
            peers: Dialer::new(roots, &dns, Guard::for_peers(config)).through(proxy),
            notices: Dialer::new(roots, &dns, Guard::for_agents()).through(proxy),
            webhooks: Dialer::new(roots, &dns, Guard::for_webhooks(config)).through(proxy),
        }
    }
}
