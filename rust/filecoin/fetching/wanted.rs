//! The files that can be fetched: where each belongs, where it comes from, and its digest.

use std::path::PathBuf;

use storage_proofs_core::parameter_cache::{
    ParameterData, get_parameter_data, get_srs_parameter_data_from_id, get_verifying_key_data,
};
use url::Url;

use super::Gateways;
use crate::failure::Result;
use crate::filecoin::param_cache::INNER_PRODUCT_SRS;
use crate::filecoin::{CircuitId, ParamCache};

pub struct Wanted {
    /// For people, since the file's own name says little.
    pub title: String,
    pub(super) path: PathBuf,
    pub(super) urls: Vec<Url>,
    pub(super) digest: String,
    pub(super) is_mainnets: bool,
}

impl Wanted {
    pub fn key(params: &ParamCache, circuit: CircuitId, gateways: &Gateways) -> Self {
        let listed = get_verifying_key_data(circuit.identifier());
        Self::listed(format!("the .vk of {circuit}"), params.key_path(circuit), listed, gateways)
    }

    pub fn params(params: &ParamCache, circuit: CircuitId, gateways: &Gateways) -> Self {
        let listed = get_parameter_data(circuit.identifier());
        Self::listed(format!("the .params of {circuit}"), params.params_path(circuit), listed, gateways)
    }

    pub fn inner_product_srs(params: &ParamCache, gateways: &Gateways) -> Self {
        let listed = get_srs_parameter_data_from_id(INNER_PRODUCT_SRS);
        Self::listed("the inner-product SRS".into(), params.mainnet_srs().path, listed, gateways)
    }

    /// `digest` is in upstream's form, or the whole BLAKE2b-512 that it is the start of.
    pub fn prepared(params: &ParamCache, circuit: CircuitId, url: Url, digest: &str) -> Result<Self> {
        let bytes = hex::decode(digest.trim()).unwrap_or_default();
        require!(matches!(bytes.len(), 16 | 64), Input, "{digest:?} is not a digest, which has 32 hexadecimal digits");
        Ok(Self {
            title: format!("the prepared file of {circuit}"),
            path: params.prepared_path(circuit),
            urls: vec![url],
            digest: hex::encode(&bytes[..16]),
            is_mainnets: false,
        })
    }

    fn listed(title: String, path: PathBuf, listed: Option<&ParameterData>, gateways: &Gateways) -> Self {
        let ParameterData { cid, digest, .. } = listed.expect("upstream lists every file");
        Self { title, path, urls: gateways.urls_of(cid), digest: digest.clone(), is_mainnets: true }
    }

    pub(super) fn whose_digest(&self) -> &'static str {
        if self.is_mainnets { "mainnet's" } else { "the given" }
    }
}

/// A prepared file stands in for a `.params` that is not there. Only the `.vk` can show that it does, so fetch that first.
pub fn needs_params_file(params: &ParamCache, circuit: CircuitId) -> bool {
    params.params_path(circuit).exists() || params.open_prepared(circuit).is_err()
}
