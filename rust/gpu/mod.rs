//! The CUDA back end: the host side of the kernels in `cuda/`.

mod arithmetic;
mod bases;
mod bucket_memory;
mod buckets;
mod card;
mod compatibility;
mod coordinates;
mod cuda;
mod device;
#[cfg(test)]
mod emulator;
mod host_memory;
mod imitation;
mod locality;
pub mod monitor;
mod msm;
mod multiples;
mod ntt;
mod order;
mod pinned;
#[cfg(feature = "planted-faults")]
mod planted;
pub mod profile;
mod prover;
mod query;
mod quotient;
mod rows;
mod scalars;
mod self_test;
pub mod sensors;
mod solver;
mod sort;
mod store;
mod task_sums;
#[cfg(test)]
mod tests;
mod traffic;
mod uploader;
mod windows;
mod witness_window;
pub mod worker;
mod workspace;

pub use arithmetic::GpuArithmetic;
pub use card::{Card, needs};
pub use compatibility::{KERNEL_BUILD, driver_version};
pub use cuda::{Identity, cards};
pub use device::Gpu;
pub use locality::bind_to_numa_node;
pub use multiples::GpuMultiples;
pub use traffic::Traffic;
