//! cuzk's surfaces, so that stock Curio and existing dashboards work unchanged.

mod service;
mod status_document;

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;

use self::proto::proving_engine_server::ProvingEngineServer;
use self::service::Service;
pub use self::status_document::status_document;
use super::listener::Stream;
use crate::engine::Engine;
use crate::filecoin::Kind;

#[allow(clippy::enum_variant_names, reason = "generated from cuzk's names")]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/cuzk.v1.rs"));
}

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cuzk.v1.descriptors"));

pub fn kind_name(kind: Kind) -> &'static str {
    ["porep-c2", "snap-update", "window-post", "winning-post"][kind as usize]
}

/// Serves gRPC on the connections that it is sent.
pub async fn serve<S: Stream>(engine: Arc<Engine>, streams: UnboundedReceiver<S>) -> anyhow::Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<ProvingEngineServer<Service>>().await;
    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let limit = engine.settings().max_request_bytes;
    let server = tonic::transport::Server::builder()
        .add_service(ProvingEngineServer::new(Service(engine)).max_decoding_message_size(limit))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    Ok(server.serve_with_incoming(UnboundedReceiverStream::new(streams).map(Ok::<S, std::io::Error>)).await?)
}
