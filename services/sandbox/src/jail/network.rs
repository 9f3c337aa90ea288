//! The jail's network is its own loopback, with a port forward for each allowed endpoint.
//!
//! A forward listens at the endpoint's own address, or at one that /etc/hosts gives its name. So
//! any TCP client works without proxy settings.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};

use nix::libc;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use nix::unistd::{read, write};
use serde::{Deserialize, Serialize};

use crate::settings::Endpoint;

const LOOPBACK_INDEX: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct PortForward {
    pub inside: SocketAddr,
    pub outside: Endpoint,
}

/// Returns the port forwards, and the text of /etc/hosts.
pub fn forwards(allowed: &[Endpoint]) -> (Vec<PortForward>, String) {
    let mut names = BTreeMap::from([("localhost", IpAddr::from(Ipv4Addr::LOCALHOST))]);
    let mut forwards = BTreeMap::new();
    for outside in allowed {
        let ip = outside.host.parse().unwrap_or_else(|_| {
            let spare = Ipv4Addr::new(127, 77, 0, names.len() as u8);
            *names.entry(&outside.host).or_insert(spare.into())
        });
        forwards.entry(SocketAddr::new(ip, outside.port)).or_insert(outside.clone());
    }
    names.entry("sandbox").or_insert(Ipv4Addr::LOCALHOST.into());
    let hosts = names.iter().map(|(name, ip)| format!("{ip} {name}\n")).collect();
    (forwards.into_iter().map(|(inside, outside)| PortForward { inside, outside }).collect(), hosts)
}

pub fn open(forwards: &[PortForward]) -> io::Result<Vec<TcpListener>> {
    // struct ifinfomsg: no family or type, then the index, the flags and which of them to change.
    let up = libc::IFF_UP as u32;
    request(libc::RTM_NEWLINK, 0, &[0, LOOPBACK_INDEX, up, up].map(u32::to_ne_bytes).concat())?;
    let open = |forward: &PortForward| {
        if !forward.inside.ip().is_loopback() {
            add_address(forward.inside.ip())?;
        }
        TcpListener::bind(forward.inside)
    };
    forwards.iter().map(open).collect()
}

fn add_address(ip: IpAddr) -> io::Result<()> {
    let (family, octets) = match ip {
        IpAddr::V4(ip) => (libc::AF_INET, ip.octets().to_vec()),
        IpAddr::V6(ip) => (libc::AF_INET6, ip.octets().to_vec()),
    };
    // struct ifaddrmsg, then one attribute.
    let bits = octets.len() as u8 * 8;
    let at_once = libc::IFA_F_NODAD as u8;
    let body = [
        &[family as u8, bits, at_once, libc::RT_SCOPE_UNIVERSE][..],
        &LOOPBACK_INDEX.to_ne_bytes(),
        &(4 + octets.len() as u16).to_ne_bytes(),
        &libc::IFA_LOCAL.to_ne_bytes(),
        &octets,
    ];
    request(libc::RTM_NEWADDR, libc::NLM_F_CREATE | libc::NLM_F_REPLACE, &body.concat())
}

/// See rtnetlink(7).
fn request(kind: u16, flags: libc::c_int, body: &[u8]) -> io::Result<()> {
    const HEADER_BYTES: usize = 16;
    let family = AddressFamily::Netlink;
    let route = SockProtocol::NetlinkRoute;
    let kernel = socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, route)?;
    let length = ((HEADER_BYTES + body.len()) as u32).to_ne_bytes();
    let flags = ((flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16).to_ne_bytes();
    write(&kernel, &[&length[..], &kind.to_ne_bytes(), &flags, &[0; 8], body].concat())?;
    let mut reply = [0; HEADER_BYTES + 4];
    read(&kernel, &mut reply)?;
    let [.., a, b, c, d] = reply;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        negated => Err(io::Error::from_raw_os_error(-negated)),
    }
}
