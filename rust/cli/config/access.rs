//! Who may reach the daemon, from the configuration.

use anyhow::Context;

use super::Config;
use crate::rpc::{Access, Address, AllowedUsers, tls};

pub fn access(config: &Config) -> anyhow::Result<Access> {
    let defaults = Access::default();
    let for_all_jobs = Access::connections_for(config.max_jobs.unwrap_or(0)).max(defaults.max_connections);
    Ok(Access {
        users: match &config.allowed_users[..] {
            [] => AllowedUsers::Any,
            users => AllowedUsers::Listed(users.into()),
        },
        tls: config.tls.as_deref().map(tls::acceptor).transpose().context("daemon.tls")?,
        max_connections: config.max_connections.unwrap_or(for_all_jobs).max(Access::connections_for(1)),
        idle_time: config.idle_time.unwrap_or(defaults.idle_time),
        ..defaults
    })
}

/// Something unsafe about where the daemon listens.
pub struct Risk {
    pub description: String,
    pub advice: &'static str,
}

/// The risk, if any, of taking calls at this address.
pub fn listener_risk(address: &Address, access: &Access) -> Option<Risk> {
    if access.tls.is_some() || matches!(address, Address::Unix(_)) {
        None
    } else if address.is_exposed() {
        Some(Risk {
            description: format!("ANYONE who can reach {address} may have proofs made and see the jobs, unencrypted"),
            advice: "set daemon.tls, listen on loopback, or keep the port behind a firewall",
        })
    } else {
        (access.users != AllowedUsers::Any).then(|| Risk {
            description: format!("daemon.allowed_users cannot be enforced on {address}"),
            advice: "use a Unix socket, or set daemon.tls",
        })
    }
}

/// The risk, if any, of serving the status page at this address.
pub fn status_page_risk(address: &Address) -> Option<Risk> {
    address.is_exposed().then(|| Risk {
        description: format!("anyone who can reach {address} may see the jobs and their labels"),
        advice: "put daemon.status_listen on loopback, or keep the port behind a firewall",
    })
}
