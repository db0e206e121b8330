//! Upstream's circuits under one type. They are generic in the tree, which has three shapes.

use bellperson::{Circuit, ConstraintSystem, SynthesisError};
use filecoin_proofs::{DefaultPieceHasher, SectorShapeBase, SectorShapeSub8, SectorShapeTop2};
use serde::Serialize;
use serde::de::DeserializeOwned;
use storage_proofs_porep::stacked::StackedCircuit;
use storage_proofs_post::fallback::FallbackPoStCircuit;
use storage_proofs_update::EmptySectorUpdateCircuit;

use crate::failure::{Failure, Result};
use crate::r1cs::Fr;

pub trait Shape: 'static + filecoin_proofs::MerkleTreeTrait<Hasher = filecoin_proofs::DefaultTreeHasher> {}
impl Shape for SectorShapeBase {}
impl Shape for SectorShapeSub8 {}
impl Shape for SectorShapeTop2 {}

/// `with_shape!(size, |T| expression)` evaluates the expression with `T` as that size's tree.
macro_rules! with_shape {
    ($size:expr, |$tree:ident| $expression:expr) => {
        match $size {
            $crate::filecoin::SectorSize::GiB32 => {
                type $tree = filecoin_proofs::SectorShapeSub8;
                $expression
            }
            $crate::filecoin::SectorSize::GiB64 => {
                type $tree = filecoin_proofs::SectorShapeTop2;
                $expression
            }
            _ => {
                type $tree = filecoin_proofs::SectorShapeBase;
                $expression
            }
        }
    };
}
pub(super) use with_shape;

macro_rules! circuits {
    ($($variant:ident($circuit:ty)),+ $(,)?) => {
        pub enum UpstreamCircuit {
            $($variant(Box<$circuit>)),+
        }

        $(impl From<$circuit> for UpstreamCircuit {
            fn from(circuit: $circuit) -> Self {
                Self::$variant(Box::new(circuit))
            }
        })+

        impl Circuit<Fr> for UpstreamCircuit {
            fn synthesize<CS: ConstraintSystem<Fr>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
                match self {
                    $(Self::$variant(circuit) => Circuit::synthesize(*circuit, cs)),+
                }
            }
        }
    };
}

circuits! {
    PoRepBase(StackedCircuit<SectorShapeBase, DefaultPieceHasher>),
    PoRepSub(StackedCircuit<SectorShapeSub8, DefaultPieceHasher>),
    PoRepTop(StackedCircuit<SectorShapeTop2, DefaultPieceHasher>),
    SnapBase(EmptySectorUpdateCircuit<SectorShapeBase>),
    SnapSub(EmptySectorUpdateCircuit<SectorShapeSub8>),
    SnapTop(EmptySectorUpdateCircuit<SectorShapeTop2>),
    PoStBase(FallbackPoStCircuit<SectorShapeBase>),
    PoStSub(FallbackPoStCircuit<SectorShapeSub8>),
    PoStTop(FallbackPoStCircuit<SectorShapeTop2>),
}

/// One of our vanilla proofs as upstream's type, whose fields are private.
pub fn convert<T: DeserializeOwned>(ours: &impl Serialize) -> Result<T> {
    bincode::serialize(ours)
        .and_then(|bytes| bincode::deserialize(&bytes))
        .map_err(|error| failure!(Internal, "upstream cannot read it: {error}"))
}

pub fn bad_input(error: anyhow::Error) -> Failure {
    failure!(Input, "{error:#}")
}
