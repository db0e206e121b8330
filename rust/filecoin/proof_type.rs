//! Filecoin's registered proof numbers. They come in groups of five, one for each sector size.

use filecoin_proofs_api::RegisteredPoStProof as PoSt;
use filecoin_proofs_api::RegisteredSealProof as Seal;
use filecoin_proofs_api::RegisteredUpdateProof as Update;

use super::{CircuitId, Kind, SectorSize};
use crate::failure::Result;

#[rustfmt::skip]
pub const SEAL: [Seal; 20] = [
    Seal::StackedDrg2KiBV1, Seal::StackedDrg8MiBV1, Seal::StackedDrg512MiBV1,
    Seal::StackedDrg32GiBV1, Seal::StackedDrg64GiBV1,
    Seal::StackedDrg2KiBV1_1, Seal::StackedDrg8MiBV1_1, Seal::StackedDrg512MiBV1_1,
    Seal::StackedDrg32GiBV1_1, Seal::StackedDrg64GiBV1_1,
    Seal::StackedDrg2KiBV1_1_Feat_SyntheticPoRep, Seal::StackedDrg8MiBV1_1_Feat_SyntheticPoRep,
    Seal::StackedDrg512MiBV1_1_Feat_SyntheticPoRep, Seal::StackedDrg32GiBV1_1_Feat_SyntheticPoRep,
    Seal::StackedDrg64GiBV1_1_Feat_SyntheticPoRep,
    Seal::StackedDrg2KiBV1_2_Feat_NonInteractivePoRep, Seal::StackedDrg8MiBV1_2_Feat_NonInteractivePoRep,
    Seal::StackedDrg512MiBV1_2_Feat_NonInteractivePoRep, Seal::StackedDrg32GiBV1_2_Feat_NonInteractivePoRep,
    Seal::StackedDrg64GiBV1_2_Feat_NonInteractivePoRep,
];

#[rustfmt::skip]
pub const UPDATE: [Update; 5] = [
    Update::StackedDrg2KiBV1, Update::StackedDrg8MiBV1, Update::StackedDrg512MiBV1,
    Update::StackedDrg32GiBV1, Update::StackedDrg64GiBV1,
];

#[rustfmt::skip]
pub const POST: [PoSt; 15] = [
    PoSt::StackedDrgWinning2KiBV1, PoSt::StackedDrgWinning8MiBV1, PoSt::StackedDrgWinning512MiBV1,
    PoSt::StackedDrgWinning32GiBV1, PoSt::StackedDrgWinning64GiBV1,
    PoSt::StackedDrgWindow2KiBV1, PoSt::StackedDrgWindow8MiBV1, PoSt::StackedDrgWindow512MiBV1,
    PoSt::StackedDrgWindow32GiBV1, PoSt::StackedDrgWindow64GiBV1,
    PoSt::StackedDrgWindow2KiBV1_2, PoSt::StackedDrgWindow8MiBV1_2, PoSt::StackedDrgWindow512MiBV1_2,
    PoSt::StackedDrgWindow32GiBV1_2, PoSt::StackedDrgWindow64GiBV1_2,
];

/// The circuit that a kind's proof number stands for.
pub fn circuit(kind: Kind, number: u64) -> Result<CircuitId> {
    let (first, last) = [(0, 19), (0, 4), (5, 14), (0, 4)][kind as usize];
    require!(
        (first..=last).contains(&number),
        Input,
        "registered_proof {number} is no {kind:?} type: those are {first} to {last}"
    );
    Ok(CircuitId { kind, size: SectorSize::ALL[number as usize % 5] })
}

/// The number that the network uses today for a circuit.
pub fn current_number(circuit: CircuitId) -> usize {
    [5, 0, 10, 0][circuit.kind as usize] + circuit.size as usize
}
