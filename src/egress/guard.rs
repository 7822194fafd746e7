//! Decides whether a host may be reached at the addresses that it resolved to.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ipnet::IpNet;
use url::Host;

use super::dns::IpAddrs;
use super::ranges::{Class, behind_nat64, classify};
use crate::config::{Config, HostRule, Origin};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Guard {
    closed: bool,
    allow_private: bool,
    allowed: Vec<HostRule>,
    denied: Vec<IpNet>,
}

/// Proof that a guard admitted every address of an origin.
#[derive(Clone, Debug)]
pub struct AllowedAddrs {
    pub(super) origin: Arc<Origin>,
    pub(super) addresses: IpAddrs,
}

impl AllowedAddrs {
    pub fn origin(&self) -> &Arc<Origin> {
        &self.origin
    }

    pub fn addresses(&self) -> &[IpAddr] {
        &self.addresses
    }

    /// `None` if it is not one of these.
    pub fn only(&self, address: IpAddr) -> Option<Self> {
        self.addresses.contains(&address).then(|| Self { origin: self.origin.clone(), addresses: [address].into() })
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("`egress.enabled` is false")]
    Closed,
    #[error("{0} is not a public address")]
    Private(IpAddr),
    #[error("{0} is a cloud metadata address, which no setting allows")]
    Metadata(IpAddr),
}

impl Guard {
    /// A local agent's address is trusted as written.
    pub fn for_agents() -> Self {
        Self { allow_private: true, ..Self::default() }
    }

    pub fn for_peers(config: &Config) -> Self {
        Self {
            closed: !config.egress.enabled,
            allow_private: config.egress.allow_private_hosts,
            allowed: config.egress.allowed_private_hosts.iter().map(|rule| rule.0.clone()).collect(),
            denied: config.egress.denied_ranges.iter().map(|range| range.0.0).collect(),
        }
    }

    /// Callers choose these URLs, so what was opened for peers stays shut.
    pub fn for_webhooks(config: &Config) -> Self {
        let allowed = config.webhooks.allowed_private_hosts.iter().map(|rule| rule.0.clone()).collect();
        Self { closed: false, allow_private: false, allowed, ..Self::for_peers(config) }
    }

    pub(super) fn check_open(&self) -> Result<(), Denied> {
        if self.closed { Err(Denied::Closed) } else { Ok(()) }
    }

    /// One denied address denies the host: otherwise its DNS would choose which one is dialled.
    pub(super) fn allow(&self, origin: &Arc<Origin>, addresses: IpAddrs) -> Result<AllowedAddrs, Denied> {
        let allowed = AllowedAddrs { origin: origin.clone(), addresses };
        self.confirm(&allowed).map(|()| allowed)
    }

    /// Whether this guard admits what another once did.
    pub fn confirm(&self, allowed: &AllowedAddrs) -> Result<(), Denied> {
        self.check_open()?;
        allowed.addresses.iter().try_for_each(|address| self.judge(allowed.origin.host(), *address))
    }

    /// The verdict, as far as it can be told without DNS.
    pub fn precheck(&self, origin: &Origin) -> Result<(), Denied> {
        self.check_open()?;
        let address = match origin.host() {
            Some(Host::Ipv4(address)) => (*address).into(),
            Some(Host::Ipv6(address)) => (*address).into(),
            Some(Host::Domain(name)) if name.rsplit('.').next() == Some("localhost") => Ipv4Addr::LOCALHOST.into(),
            _ => return Ok(()),
        };
        self.judge(origin.host(), address)
    }

    fn judge(&self, host: Option<&Host>, address: IpAddr) -> Result<(), Denied> {
        let address = address.to_canonical();
        match classify(address) {
            Class::Metadata => Err(Denied::Metadata(address)),
            Class::Public if !self.denied.iter().any(|range| range.contains(&address)) => Ok(()),
            Class::Private if self.allow_private => Ok(()),
            _ if host.is_some_and(|host| self.allowed.iter().any(|rule| rule.has_name(host))) => Ok(()),
            // Opening the NAT64 prefix must not open the private IPv4 ranges behind it.
            _ if self.allowed.iter().any(|rule| rule.has_address(address)) => {
                behind_nat64(address).map_or(Ok(()), |v4| self.judge(host, v4))
            }
            _ => Err(Denied::Private(address)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowing(rules: &[&str]) -> Guard {
        Guard { allowed: rules.iter().map(|rule| rule.parse().unwrap()).collect(), ..Guard::default() }
    }

    fn admits(guard: &Guard, host: &str, answers: &[&str]) -> bool {
        let origin = Arc::new(Origin::Tcp { tls: true, host: Host::parse(host).unwrap(), port: 443 });
        guard.allow(&origin, answers.iter().map(|answer| answer.parse().unwrap()).collect()).is_ok()
    }

    #[test]
    fn one_private_answer_denies_the_host() {
        assert!(admits(&allowing(&[]), "a.example", &["1.0.0.1", "2600::1"]));
        assert!(!admits(&allowing(&[]), "a.example", &["1.0.0.1", "10.0.0.1"]));
    }

    #[test]
    fn an_entry_opens_that_host_alone() {
        let guard = allowing(&["Team.Corp.Example", "*.lab.example", "10.2.0.0/16"]);
        for host in ["team.corp.example", "TEAM.corp.example.", "a.b.lab.example"] {
            assert!(admits(&guard, host, &["10.9.0.1"]), "{host}");
        }
        for host in ["x.team.corp.example", "myteam.corp.example", "lab.example", "xlab.example", "10.9.0.1"] {
            assert!(!admits(&guard, host, &["10.9.0.1"]), "{host}");
        }
        assert!(admits(&guard, "any.example", &["10.2.255.255", "::ffff:10.2.0.0"]));
        assert!(!admits(&guard, "any.example", &["10.3.0.0"]));
    }

    #[test]
    fn nothing_opens_metadata() {
        for guard in [Guard::for_agents(), allowing(&["a.example", "0.0.0.0/0", "::/0"])] {
            assert!(admits(&guard, "a.example", &["169.254.1.2"]));
            assert!(!admits(&guard, "a.example", &["169.254.169.254"]));
            assert!(!admits(&guard, "a.example", &["fd00:ec2::254"]));
        }
    }

    #[test]
    fn an_opened_nat64_prefix_leads_only_to_public_addresses() {
        assert!(!admits(&allowing(&[]), "a.example", &["64:ff9b::1.0.0.1"]));
        assert!(admits(&allowing(&["64:ff9b::/96"]), "a.example", &["64:ff9b::1.0.0.1"]));
        assert!(!admits(&allowing(&["64:ff9b::/96"]), "a.example", &["64:ff9b::10.0.0.1"]));
    }

    #[test]
    fn a_denied_range_holds_even_when_private_hosts_are_allowed() {
        let guard = Guard { denied: vec!["2600:1::/32".parse().unwrap()], ..Guard::for_agents() };
        assert!(!admits(&guard, "a.example", &["2600:1::1"]));
        assert!(admits(&guard, "a.example", &["2600:2::1"]));
    }
}
