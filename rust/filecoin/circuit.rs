//! The circuits: one for each kind of proof and sector size.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Result};

/// The order is part of the native protocol: only append.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    #[serde(rename = "porep")]
    PoRep,
    #[serde(rename = "snap")]
    Snap,
    #[serde(rename = "wpost")]
    WindowPoSt,
    #[serde(rename = "winning")]
    WinningPoSt,
}

impl Kind {
    /// A kind that is missing here gets no device.
    pub const ALL: [Self; 4] = [Self::PoRep, Self::Snap, Self::WindowPoSt, Self::WinningPoSt];

    /// A PoSt has a deadline.
    pub fn is_post(self) -> bool {
        match self {
            Self::PoRep | Self::Snap => false,
            Self::WindowPoSt | Self::WinningPoSt => true,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::PoRep => "porep",
            Self::Snap => "snap",
            Self::WindowPoSt => "wpost",
            Self::WinningPoSt => "winning",
        }
    }
}

/// In the order of every `Registered*Proof` enum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SectorSize {
    KiB2,
    MiB8,
    MiB512,
    GiB32,
    GiB64,
}

impl SectorSize {
    pub const ALL: [Self; 5] = [Self::KiB2, Self::MiB8, Self::MiB512, Self::GiB32, Self::GiB64];

    pub fn bytes(self) -> u64 {
        32 << self.node_bits()
    }

    pub fn can_be_sealed_quickly(self) -> bool {
        self <= Self::MiB8
    }

    /// The bits of a node's position.
    pub fn node_bits(self) -> u32 {
        [6, 18, 24, 30, 31][self as usize]
    }

    fn name(self) -> &'static str {
        ["2k", "8m", "512m", "32g", "64g"][self as usize]
    }
}

/// Takes 32GiB, and 32g, 32G and 32GB too, since there is no doubt what they mean.
impl FromStr for SectorSize {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.replace(' ', "").to_lowercase();
        let found = Self::ALL.into_iter().find(|size| size.name() == text.trim_end_matches(['i', 'b']));
        found.ok_or_else(|| failure!(Input, "a sector size is 2KiB, 8MiB, 512MiB, 32GiB or 64GiB"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CircuitId {
    pub kind: Kind,
    pub size: SectorSize,
}

impl CircuitId {
    pub fn all() -> impl DoubleEndedIterator<Item = Self> {
        Kind::ALL.into_iter().flat_map(|kind| SectorSize::ALL.map(|size| Self { kind, size }))
    }

    pub fn join(circuits: &[Self], separator: &str) -> String {
        circuits.iter().map(Self::to_string).collect::<Vec<_>>().join(separator)
    }

    /// Whether its domain is the largest, of 2^27 rows.
    pub fn is_large(self) -> bool {
        match self.kind {
            Kind::PoRep | Kind::WindowPoSt => self.size >= SectorSize::GiB32,
            Kind::Snap => self.size >= SectorSize::MiB512,
            Kind::WinningPoSt => false,
        }
    }
}

impl fmt::Display for CircuitId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}-{}", self.kind.name(), self.size.name())
    }
}

impl FromStr for CircuitId {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self> {
        Self::all().find(|id| id.to_string().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
            let shown: String = text.chars().take(40).collect();
            failure!(Input, "{shown:?} is no circuit: join porep, snap, wpost or winning to 2k, 8m, 512m, 32g or 64g, as in porep-32g")
        })
    }
}
