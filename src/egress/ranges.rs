//! Which addresses are on the public internet, after IANA's special-purpose registries.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use ipnet::IpNet;
use url::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Public,
    /// Private, loopback, link-local or otherwise special. An operator may open it.
    Private,
    /// Hands out a cloud machine's credentials. Nothing opens it.
    Metadata,
}

static METADATA: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    networks(&[
        "169.254.169.0/24",   // most clouds
        "169.254.170.0/24",   // AWS task and pod credentials
        "100.100.100.200/32", // Alibaba
        "168.63.129.16/32",   // Azure
        "fd00:ec2::/64",      // AWS
        "fd20:ce::254/128",   // Google
    ])
});

/// IPv6 outside `2000::/3` is special too, and is not listed.
static SPECIAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    networks(&[
        "0.0.0.0/8",       // this network
        "10.0.0.0/8",      // private
        "100.64.0.0/10",   // carrier NAT
        "127.0.0.0/8",     // loopback
        "169.254.0.0/16",  // link-local
        "172.16.0.0/12",   // private
        "192.0.0.0/24",    // protocol assignments
        "192.0.2.0/24",    // documentation
        "192.88.99.0/24",  // 6to4 relays
        "192.168.0.0/16",  // private
        "198.18.0.0/15",   // benchmarking
        "198.51.100.0/24", // documentation
        "203.0.113.0/24",  // documentation
        "224.0.0.0/3",     // multicast, reserved and broadcast
        "2001::/23",       // protocol assignments, Teredo among them
        "2001:db8::/32",   // documentation
        "2002::/16",       // 6to4
        "3fff::/20",       // documentation
    ])
});

pub fn classify(address: IpAddr) -> Class {
    let address = address.to_canonical();
    if address.is_loopback() {
        return Class::Private;
    }
    let is_in = |ranges: &[IpNet], address: IpAddr| ranges.iter().any(|range| range.contains(&address));
    let carried = match address {
        IpAddr::V4(_) => None,
        IpAddr::V6(v6) => carried_v4(v6),
    };
    if is_in(&METADATA, address) || carried.is_some_and(|v4| is_in(&METADATA, v4.into())) {
        return Class::Metadata;
    }
    let unassigned = matches!(address, IpAddr::V6(v6) if v6.segments()[0] >> 13 != 0b001);
    if unassigned || carried.is_some() || is_in(&SPECIAL, address) { Class::Private } else { Class::Public }
}

/// The IPv4 address that a NAT64 gateway would translate `address` to.
pub fn behind_nat64(address: IpAddr) -> Option<IpAddr> {
    let IpAddr::V6(v6) = address else { return None };
    carried_v4(v6).filter(|_| matches!(v6.segments(), [0x64, 0xff9b, 0, 0, 0, 0, ..])).map(IpAddr::V4)
}

/// Whether a host could mean something only inside a network, judging by its spelling alone.
pub fn looks_internal(host: &Host) -> bool {
    const SUFFIXES: [&str; 9] = ["localhost", "local", "localdomain", "internal", "svc", "lan", "corp", "home", "arpa"];
    match host {
        Host::Ipv4(address) => classify((*address).into()) != Class::Public,
        Host::Ipv6(address) => classify((*address).into()) != Class::Public,
        Host::Domain(name) => {
            name.trim_end_matches('.').rsplit_once('.').is_none_or(|(_, last)| SUFFIXES.contains(&last))
        }
    }
}

/// The IPv4 address at the far end of a translator or tunnel.
fn carried_v4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let v4 = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low));
    match address.segments() {
        // 6to4, then Teredo, which inverts its client.
        [0x2002, high, low, ..] => Some(v4(high, low)),
        [0x2001, 0, .., high, low] => Some(v4(!high, !low)),
        // NAT64, the two legacy forms, and ISATAP.
        [0x64, 0xff9b, 0 | 1, .., high, low]
        | [0, 0, 0, 0, 0 | 0xffff, 0, high, low]
        | [.., 0 | 0x200, 0x5efe, high, low] => Some(v4(high, low)),
        _ => None,
    }
}

fn networks(ranges: &[&str]) -> Vec<IpNet> {
    ranges.iter().map(|range| range.parse().expect("the range is a valid constant")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_all(class: Class, addresses: &str) {
        for address in addresses.split_whitespace() {
            assert_eq!(classify(address.parse().unwrap()), class, "{address}");
        }
    }

    #[test]
    fn both_ends_of_each_special_range_are_private() {
        assert_all(
            Class::Private,
            "0.0.0.0 0.255.255.255  10.0.0.0 10.255.255.255  100.64.0.0 100.127.255.255  127.0.0.0 127.255.255.255
             169.254.0.0 169.254.255.255  172.16.0.0 172.31.255.255  192.0.0.0 192.0.0.255  192.0.2.0 192.0.2.255
             192.88.99.0 192.88.99.255  192.168.0.0 192.168.255.255  198.18.0.0 198.19.255.255
             198.51.100.0 198.51.100.255  203.0.113.0 203.0.113.255  224.0.0.0 239.255.255.255 240.0.0.0 255.255.255.255
             :: ::1 100:: 1fff:ffff:ffff:ffff:ffff:ffff:ffff:ffff 4000:: 5f00:: fc00:: fdff::1 fe80:: fec0:: ff02::1
             2001:: 2001:1ff:ffff:ffff:ffff:ffff:ffff:ffff  2001:db8:: 2001:db8:ffff:ffff:ffff:ffff:ffff:ffff
             2002:: 2002:ffff:ffff:ffff:ffff:ffff:ffff:ffff  3fff:: 3fff:fff:ffff:ffff:ffff:ffff:ffff:ffff",
        );
    }

    #[test]
    fn the_neighbours_of_each_special_range_are_public() {
        assert_all(
            Class::Public,
            "1.0.0.0  9.255.255.255 11.0.0.0  100.63.255.255 100.128.0.0  126.255.255.255 128.0.0.0
             169.253.255.255 169.255.0.0  172.15.255.255 172.32.0.0  191.255.255.255 192.0.1.0 192.0.1.255 192.0.3.0
             192.88.98.255 192.88.100.0  192.167.255.255 192.169.0.0  198.17.255.255 198.20.0.0
             198.51.99.255 198.51.101.0  203.0.112.255 203.0.114.0  223.255.255.255  168.63.129.15 168.63.129.17
             2000:: 2000:ffff:: 2001:200:: 2001:db7:ffff:: 2001:db9:: 2001:ffff:: 2003:: 3ffe:ffff:: 3fff:1000::",
        );
    }

    #[test]
    fn a_mapped_address_is_its_ipv4_address_and_other_carriers_are_private() {
        assert_all(Class::Public, "::ffff:1.0.0.1");
        assert_all(
            Class::Private,
            "::ffff:10.0.0.1 ::ffff:127.0.0.1 ::1.0.0.1 ::ffff:0:1.0.0.1 64:ff9b::1.0.0.1 64:ff9b:1::1.0.0.1
             2002:100:1:: 2600::5efe:1.0.0.1 2600::200:5efe:1.0.0.1",
        );
    }

    #[test]
    fn metadata_is_found_in_every_form() {
        assert_all(
            Class::Metadata,
            "169.254.169.254 169.254.170.2 169.254.170.23 100.100.100.200 168.63.129.16 fd00:ec2::254 fd20:ce::254
             ::ffff:169.254.169.254 ::169.254.169.254 ::ffff:0:169.254.169.254 64:ff9b::169.254.169.254
             2002:a9fe:a9fe:: 2001::5601:5601 fe80::5efe:169.254.169.254",
        );
        assert_all(Class::Private, "169.254.168.255 169.254.171.0 100.100.100.199 100.100.100.201 fd20:ce::253");
    }
}
