//! cuzk's gRPC service and status document, so that stock Curio and existing dashboards work unchanged.

mod answers;
mod connection;
pub mod messages;
mod service;
mod status_document;

pub use self::connection::serve;
pub use self::status_document::status_document;
use crate::filecoin::Kind;

#[allow(clippy::enum_variant_names, reason = "generated from cuzk's names")]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/cuzk.v1.rs"));
}

fn kind_of(kind: proto::ProofKind) -> Option<Kind> {
    match kind {
        proto::ProofKind::PorepSealCommit => Some(Kind::PoRep),
        proto::ProofKind::SnapDealsUpdate => Some(Kind::Snap),
        proto::ProofKind::WindowPostPartition => Some(Kind::WindowPoSt),
        proto::ProofKind::WinningPost => Some(Kind::WinningPoSt),
        proto::ProofKind::Unspecified => None,
    }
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
