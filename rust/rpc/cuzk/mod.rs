//! cuzk's gRPC service and status document, so that stock Curio and existing dashboards work unchanged.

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

/// cuzk's name for a kind of proof.
pub fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::PoRep => "porep-c2",
        Kind::Snap => "snap-update",
        Kind::WindowPoSt => "window-post",
        Kind::WinningPoSt => "winning-post",
    }
}
