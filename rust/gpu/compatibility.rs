//! Which drivers and cards this build's kernels can run on.

use std::fmt;
use std::ops::RangeInclusive;

use crate::failure::Result;

/// `None` in a build without nvcc.
pub const KERNEL_BUILD: Option<KernelBuild> = include!(concat!(env!("OUT_DIR"), "/kernel_build.rs"));

/// As CUDA numbers it: 1000 times the major version, plus 10 times the minor one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct CudaVersion(pub u32);

/// By NVIDIA's release notes. 13.2 Update 2 is sound, but a driver does not say which update it has.
const FAULTY_COMPILERS: RangeInclusive<CudaVersion> = CudaVersion(12080)..=CudaVersion(13020);

impl CudaVersion {
    fn major(self) -> u32 {
        self.0 / 1000
    }
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{}", self.major(), self.0 % 1000 / 10)
    }
}

#[derive(Clone, Copy)]
pub struct KernelBuild {
    pub toolkit: CudaVersion,
    /// The compute capabilities that have machine code, like 86 for 8.6, oldest first. The first has PTX too.
    pub architectures: &'static [u32],
}

impl KernelBuild {
    /// `supported` is the newest CUDA of the driver. Machine code runs on every driver of its major version.
    pub fn require_driver(&self, supported: CudaVersion) -> Result<()> {
        let remedy = match (self.toolkit.major(), supported.major()) {
            (13, 12) => "install Outrigger's CUDA 12 build, or driver 580 or later",
            (13, _) => "install driver 580 or later",
            (12, _) => "install driver 525 or later",
            _ => "install a newer driver",
        };
        require!(
            supported.major() >= self.toolkit.major(),
            Device,
            "NVIDIA's driver supports CUDA {supported}, and this build is for CUDA {}: {remedy}",
            self.toolkit
        );
        Ok(())
    }

    /// Whether the card runs the machine code of its own or an earlier minor version. If not, the driver compiles the PTX.
    pub fn has_machine_code(&self, architecture: u32) -> bool {
        self.architectures.iter().any(|&built| built / 10 == architecture / 10 && built <= architecture)
    }

    pub fn require_card(&self, architecture: u32, supported: CudaVersion) -> Result<()> {
        let oldest = self.architectures[0];
        let remedy = match architecture {
            ..70 => "no build supports a card older than Volta",
            70..75 if self.toolkit.major() > 12 => "a Volta card needs Outrigger's CUDA 12 build",
            _ => "build with that number in OUTRIGGER_CUDA_ARCHS",
        };
        require!(
            architecture >= oldest,
            Device,
            "the card is sm_{architecture}, and this build starts at sm_{oldest}: {remedy}"
        );
        require!(
            self.has_machine_code(architecture) || supported >= self.toolkit,
            Device,
            "this build has no machine code for sm_{architecture}, and a driver for CUDA {supported} cannot compile the PTX \
             of CUDA {}: install a newer driver, or {remedy}",
            self.toolkit
        );
        require!(
            self.has_machine_code(architecture) || !FAULTY_COMPILERS.contains(&supported),
            Device,
            "this build has no machine code for sm_{architecture}, and the compiler in a driver for CUDA {supported} can make \
             wrong code: install Outrigger's CUDA 13 build with driver 580 or later, or {remedy}"
        );
        Ok(())
    }
}

/// The version of the kernel module, like 580.65.06.
pub fn driver_version() -> Option<String> {
    let text = std::fs::read_to_string("/proc/driver/nvidia/version").ok()?;
    let is_version = |word: &&str| word.contains('.') && word.starts_with(|first: char| first.is_ascii_digit());
    text.split_whitespace().find(is_version).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWELVE: KernelBuild = KernelBuild { toolkit: CudaVersion(12060), architectures: &[70, 75, 80, 86, 90] };
    const THIRTEEN: KernelBuild = KernelBuild { toolkit: CudaVersion(13020), architectures: &[75, 86, 120] };

    #[test]
    fn a_driver_must_have_the_builds_major_version() {
        assert!(TWELVE.require_driver(CudaVersion(12000)).and(THIRTEEN.require_driver(CudaVersion(13000))).is_ok());
        let message = THIRTEEN.require_driver(CudaVersion(12080)).unwrap_err().message;
        assert!(message.contains("supports CUDA 12.8, and this build is for CUDA 13.2: install Outrigger's CUDA 12"));
        assert!(TWELVE.require_driver(CudaVersion(11040)).unwrap_err().message.ends_with("driver 525 or later"));
    }

    #[test]
    fn a_card_needs_machine_code_or_a_driver_that_can_compile_the_ptx() {
        for (build, architecture, driver, words) in [
            (TWELVE, 70, 12000, ""),
            (TWELVE, 89, 12000, ""),
            (TWELVE, 120, 12080, "can make wrong code: install Outrigger's CUDA 13 build"),
            (TWELVE, 120, 13030, ""),
            (TWELVE, 61, 12040, "older than Volta"),
            (THIRTEEN, 70, 13000, "sm_70, and this build starts at sm_75: a Volta card needs"),
            (THIRTEEN, 80, 13000, "a driver for CUDA 13.0 cannot compile the PTX of CUDA 13.2"),
        ] {
            let error = build.require_card(architecture, CudaVersion(driver)).err();
            assert!(
                error.as_ref().map_or(words.is_empty(), |it| !words.is_empty() && it.message.contains(words)),
                "{error:?}"
            );
        }
    }
}
