//! cuzk's surfaces, so that stock Curio and existing dashboards work unchanged.

mod connection;
mod messages;
mod service;
mod status_document;

pub use self::connection::serve;
#[cfg(any(test, feature = "fuzzing"))]
pub use self::messages::read_call;
pub use self::status_document::status_document;
use crate::filecoin::Kind;

#[allow(clippy::enum_variant_names, reason = "generated from cuzk's names")]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/cuzk.v1.rs"));
}

pub fn kind_name(kind: Kind) -> &'static str {
    ["porep-c2", "snap-update", "window-post", "winning-post"][kind as usize]
}
