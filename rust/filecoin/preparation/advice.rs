//! What users are told about prepared files.

use std::fs::File;

use crate::filecoin::{CircuitId, Kind, ParamCache};

/// What preparing a circuit would gain and cost, as a sentence. PoRep's gain is between the benchmark's rows
/// `porep-unprepared` and `porep`.
pub fn advice(circuit: CircuitId) -> String {
    let (share, gib) = match circuit.kind {
        Kind::PoRep | Kind::Snap if !circuit.is_large() => return "preparing a circuit this small gains little".into(),
        Kind::PoRep => ("about 30%", 41),
        Kind::Snap => ("an estimated 45%", 26),
        Kind::WindowPoSt | Kind::WinningPoSt => return "preparing gains little for a PoSt".into(),
    };
    format!(
        "`outrigger params prepare --circuit {circuit}` would cut a proof's time by {share}, \
         for {gib} GiB of disk and, once, about a quarter of an hour of an H100"
    )
}

/// What to do about a prepared file that cannot be used.
pub fn remedy(cache: &ParamCache, circuit: CircuitId) -> String {
    match File::open(cache.prepared_path(circuit)) {
        Err(_) => "let the daemon's user read the prepared file, and enter each folder above it".into(),
        Ok(_) => {
            format!("copy the prepared file again, or delete it and run `outrigger params prepare --circuit {circuit}`")
        }
    }
}
