//! Where a daemon listens.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;

use crate::failure::{Failure, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Unix(PathBuf),
    /// A host and a port.
    Tcp(String),
}

impl Address {
    pub const DEFAULT: &str = "unix:///run/curio/cuzk.sock";

    /// Whether both addresses name one socket. Their paths may differ by a link, as /var/run and /run do.
    pub fn is_same_socket(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Unix(ours), Self::Unix(theirs)) => {
                ours.canonicalize().is_ok_and(|ours| theirs.canonicalize().ok() == Some(ours))
            }
            _ => self == other,
        }
    }

    /// The address at which a caller on this host reaches this listener: loopback, in place of a wildcard.
    pub fn for_dialling(&self) -> Self {
        let Self::Tcp(endpoint) = self else { return self.clone() };
        match endpoint.parse::<SocketAddr>() {
            Ok(any) if any.ip().is_unspecified() => Self::Tcp(format!("127.0.0.1:{}", any.port())),
            _ => self.clone(),
        }
    }

    /// Whether other hosts may be able to connect. A name that does not resolve counts as exposed.
    pub fn is_exposed(&self) -> bool {
        let Self::Tcp(endpoint) = self else { return false };
        !endpoint.to_socket_addrs().is_ok_and(|mut all| all.all(|it| it.ip().to_canonical().is_loopback()))
    }
}

impl Default for Address {
    fn default() -> Self {
        Self::DEFAULT.parse().expect("the default address is valid")
    }
}

impl FromStr for Address {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let without_scheme = |scheme: &str| {
            text.split_at_checked(scheme.len())
                .filter(|(start, _)| start.eq_ignore_ascii_case(scheme))
                .map(|(_, rest)| rest)
        };
        let is_bare_path =
            text.starts_with(['/', '.']) || !text.contains(':') && (text.contains('/') || text.ends_with(".sock"));
        if let Some(path) = without_scheme("unix://").or(without_scheme("unix:")).or(is_bare_path.then_some(text)) {
            require!(
                (1..108).contains(&path.len()),
                Input,
                "a socket's path must have 1 to 107 bytes, and {path:?} has {}",
                path.len()
            );
            return Ok(Self::Unix(path.into()));
        }
        let endpoint = without_scheme("tcp://").or(without_scheme("http://")).unwrap_or(text);
        let is_endpoint = endpoint
            .rsplit_once(':')
            .is_some_and(|(host, port)| !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok());
        require!(is_endpoint, Input, "{text:?} is neither unix://PATH nor HOST:PORT");
        Ok(Self::Tcp(endpoint.into()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(out, "unix://{}", path.display()),
            Self::Tcp(endpoint) => out.write_str(endpoint),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_unix_sockets_are_private() {
        let addresses =
            ["a.sock", "127.0.0.2:1", "[::1]:1", "[::ffff:127.0.0.1]:1", "0.0.0.0:1", "[::]:1", "192.0.2.1:1"];
        let exposed = addresses.map(|text| text.parse::<Address>().unwrap().is_exposed());
        assert_eq!(exposed, [false, false, false, false, true, true, true]);
    }

    #[test]
    fn addresses_read_as_people_write_them() {
        for text in ["unix:///run/a.sock", "unix:/run/a.sock", "UNIX:///run/a.sock", " /run/a.sock\r"] {
            assert_eq!(text.parse(), Ok(Address::Unix("/run/a.sock".into())), "{text}");
        }
        assert_eq!("a.sock".parse(), Ok(Address::Unix("a.sock".into())));
        assert_eq!("tcp://[::1]:9820".parse(), Ok(Address::Tcp("[::1]:9820".into())));
        for text in ["", "unix://", "9820", ":9820", "localhost:http", "dns:///a:1", &"/long".repeat(30)] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
