//! Who may reach the daemon, from the configuration.

use anyhow::Context;

use super::Config;
use crate::rpc::{Access, Address, AllowedUsers, tls};

pub fn access(config: &Config) -> anyhow::Result<Access> {
    let defaults = Access::default();
    Ok(Access {
        users: match &config.allowed_users[..] {
            [] => AllowedUsers::Any,
            users => AllowedUsers::Listed(users.into()),
        },
        tls: config.tls.as_deref().map(tls::acceptor).transpose().context("daemon.tls")?,
        max_connections: config.max_connections.unwrap_or(defaults.max_connections),
        idle_time: config.idle_time.unwrap_or(defaults.idle_time),
    })
}

/// What is unsafe about listening there, and the cure.
pub fn exposure(address: &Address, access: &Access) -> Option<(String, &'static str)> {
    let is_open = access.tls.is_none();
    if is_open && address.is_exposed() {
        let risk = format!("ANYONE who can reach {address} may make proofs and cancel them, unencrypted");
        return Some((risk, "set daemon.tls, listen on loopback, or keep the port behind a firewall"));
    }
    let is_unchecked = is_open && matches!(address, Address::Tcp(_)) && access.users != AllowedUsers::Any;
    is_unchecked
        .then(|| (format!("daemon.allowed_users cannot hold on {address}"), "use a Unix socket, or set daemon.tls"))
}

/// The same for the HTTP listener.
pub fn page_exposure(address: &Address) -> Option<(String, &'static str)> {
    let risk = || format!("anyone who can reach {address} may see the jobs and their labels");
    address.is_exposed().then(|| (risk(), "put daemon.status_listen on loopback, or keep the port behind a firewall"))
}
