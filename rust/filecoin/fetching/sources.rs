//! Where files come from.

use std::str::FromStr;

use url::Url;

use crate::failure::{Failure, Result};

/// IPFS gateways, in the order in which they are tried.
pub struct Gateways(Vec<Url>);

impl Gateways {
    /// Those of Filecoin's own fetcher.
    pub const DEFAULT: &str = "https://filecoin-proofs.chainsafe.dev/ipfs/,https://vault.ezpdpz.net/ipfs/";

    pub(super) fn urls_of(&self, cid: &str) -> Vec<Url> {
        let url_of = |gateway: &Url| {
            let mut url = gateway.clone();
            url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push(cid);
            url
        };
        self.0.iter().map(url_of).collect()
    }

    pub fn hosts(&self) -> String {
        self.0.iter().map(host).collect::<Vec<_>>().join(" or ")
    }
}

impl FromStr for Gateways {
    type Err = Failure;

    /// Commas separate them.
    fn from_str(list: &str) -> Result<Self> {
        list.split(',').map(parse_url).collect::<Result<_>>().map(Self)
    }
}

pub fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| failure!(Input, "{text:?} is not a URL that starts with http:// or https://"))
}

/// For messages. The whole URL may have a password in it.
pub(super) fn host(url: &Url) -> String {
    url.origin().ascii_serialization()
}
