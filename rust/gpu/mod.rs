//! The CUDA back end: the host side of the kernels in `cuda/`.

mod bases;
mod buckets;
mod cuda;
mod device;
#[cfg(test)]
mod emulator;
mod msm;
mod multiples;
mod ntt;
pub mod profile;
mod prover;
mod quotient;
mod rows;
mod sort;
#[cfg(test)]
mod tests;
mod vectors;
pub mod worker;

pub use cuda::card_count;
pub use device::Gpu;
pub use multiples::GpuMultiples;
