//! Filecoin's proofs: from a request to a checked statement, its witnesses and its public inputs.

mod aggregation;
mod bounds;
mod circuit;
mod digest_cache;
mod dispatch;
mod expected_files;
pub mod fetching;
mod gadgets;
mod merkle;
mod param_cache;
mod parse;
mod partition;
mod porep;
mod post;
pub mod preparation;
mod proof_type;
mod request;
pub mod request_file;
pub mod sample;
mod snap;
mod statement;
mod template_cache;
pub mod test_params;
#[cfg(test)]
mod tests;
mod upstream;
pub mod verdict;

pub use aggregation::Aggregator;
pub use bounds::MAX_VANILLA_PROOFS;
pub use circuit::{CircuitId, Kind, SectorSize};
pub use digest_cache::DigestCache;
pub use expected_files::{MissingFiles, required_circuits};
pub use param_cache::{KeyFile, MainnetFile, ParamCache, Parameters, Stamp};
pub use request::Request;
pub use statement::Statement;
pub use template_cache::TemplateCache;
