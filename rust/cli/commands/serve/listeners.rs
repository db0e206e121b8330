//! The daemon's sockets.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::Context;

use crate::cli::config::Config;
use crate::cli::config::access::{Risk, status_page_risk};
use crate::rpc::{self, Address, Listener, Server};

/// systemd's sockets replace the default address. An address that was configured is bound as well, unless one of
/// systemd's sockets has it.
pub async fn for_callers(inherited: Vec<OwnedFd>, config: &Config) -> anyhow::Result<Vec<Listener>> {
    let inherited: anyhow::Result<Vec<Listener>> = inherited.into_iter().map(Listener::inherit).collect();
    let mut listeners = inherited.context("cannot use systemd's socket")?;
    let is_under_systemd = !listeners.is_empty();
    for address in if is_under_systemd { config.listen.clone() } else { config.addresses() } {
        if listeners.iter().any(|listener| listener.address.is_same_socket(&address)) {
            continue;
        }
        let mut bound = Listener::bind(&address).await;
        if is_under_systemd && matches!(address, Address::Unix(_)) {
            bound = bound.context("daemon.listen must be the ListenStream of outrigger.socket");
        }
        listeners.push(bound?);
    }
    Ok(listeners)
}

/// Serves the status page in the background. If its port is taken, proving goes on, and the page waits for the port.
pub async fn start_status_page(server: Arc<Server>, address: Address) {
    warn_of(status_page_risk(&address));
    let serve = |listener: Listener| {
        tracing::info!("the status page is at http://{}/", listener.address);
        rpc::serve_http(server, listener)
    };
    match Listener::bind(&address).await {
        Ok(listener) => drop(tokio::spawn(serve(listener))),
        Err(error) => {
            tracing::warn!("daemon.status_listen: {error:#}; there is no status page until that passes");
            tokio::spawn(async move { serve(bind_when_free(&address).await).await });
        }
    }
}

async fn bind_when_free(address: &Address) -> Listener {
    loop {
        tokio::time::sleep(super::RETRY_PERIOD).await;
        if let Ok(listener) = Listener::bind(address).await {
            return listener;
        }
    }
}

pub fn warn_of(risk: Option<Risk>) {
    if let Some(Risk { description, advice }) = risk {
        tracing::warn!("{description}: {advice}");
    }
}
