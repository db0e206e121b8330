//! A card as the rest of this module sees it: memory, and kernels that run in order.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytemuck::Pod;

use crate::backend::DeviceReport;
use crate::failure::Result;

/// An address in device memory. Zero is null.
pub type Address = u64;

/// The alignment of an allocation, and of every buffer that [`Buffer::take_front`] returns.
pub const ALIGNMENT: usize = 256;

/// Blocks along x and y, and the threads of each.
#[derive(Clone, Copy)]
pub struct Grid {
    pub blocks: u32,
    pub rows: u32,
    pub threads: u32,
    /// Dynamic shared memory, which must be the same in every launch of a kernel.
    pub shared_bytes: u32,
}

impl Grid {
    /// At least `count` threads.
    pub fn covering(count: usize, threads: usize) -> Self {
        Self { blocks: count.div_ceil(threads) as u32, rows: 1, threads: threads as u32, shared_bytes: 0 }
    }

    pub fn rows(self, rows: usize) -> Self {
        Self { rows: rows as u32, ..self }
    }

    pub fn with_shared_memory(self, bytes: usize) -> Self {
        Self { shared_bytes: bytes as u32, ..self }
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// How many threads it takes to keep the card evenly busy.
    pub threads_to_fill: usize,
    /// The most shared memory that a block can have.
    pub shared_bytes: usize,
}

/// A point in the order of the kernels.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(pub u64);

/// An asynchronous upload. They end in the order in which they were begun.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Upload(pub u64);

/// Every operation but `upload_async` runs in the order of the calls. `download` and `synchronize` wait for all
/// earlier kernels.
pub trait Driver: Send + Sync {
    fn report(&self) -> Result<DeviceReport>;
    fn limits(&self) -> Limits;
    /// How many of a kernel's blocks of this many threads the card runs at once.
    fn resident_blocks(&self, kernel: &str, threads: usize) -> Result<usize>;
    fn allocate(&self, bytes: usize) -> Result<Address>;
    fn free(&self, address: Address);
    fn zero(&self, address: Address, bytes: usize) -> Result<()>;
    fn upload(&self, address: Address, bytes: &[u8]) -> Result<()>;
    /// The point after the kernels that have been launched so far.
    fn mark(&self) -> Result<Mark>;
    /// Begins a copy that follows the kernels before the mark, and runs beside later ones.
    ///
    /// # Safety
    /// `bytes` must stay mapped until the upload has been awaited.
    unsafe fn upload_async(&self, after: Mark, address: Address, bytes: &[u8]) -> Result<Upload>;
    fn await_upload(&self, upload: Upload) -> Result<()>;
    fn await_uploads(&self) -> Result<()> {
        self.await_upload(Upload(u64::MAX))
    }
    /// # Safety
    /// `bytes` must stay mapped until they are unpinned.
    unsafe fn pin(&self, bytes: &mut [u8]) -> Result<()>;
    fn unpin(&self, bytes: &mut [u8]);
    fn download(&self, address: Address, bytes: &mut [u8]) -> Result<()>;
    fn launch(&self, kernel: &str, grid: Grid, arguments: &[u64]) -> Result<()>;
    fn synchronize(&self) -> Result<()>;
    /// Waits for the work that was launched before the previous call of this method. So the host never gets far
    /// ahead of the card, and the card still has the latest work queued.
    fn throttle(&self) -> Result<()>;
    /// Waits for what `work` launches, and gives the card's own time for it.
    fn time(&self, work: &dyn Fn() -> Result<()>) -> Result<Duration>;
}

/// By the kernel's name.
pub type KernelTimes = BTreeMap<String, KernelTime>;

#[derive(Clone, Copy, Default)]
pub struct KernelTime {
    pub launches: u32,
    pub total: Duration,
}

#[derive(Clone)]
pub struct Gpu {
    pub(super) driver: Arc<dyn Driver>,
    times: Option<Arc<Mutex<KernelTimes>>>,
    uploaded_bytes: Arc<AtomicU64>,
}

impl Gpu {
    pub(super) fn new(driver: impl Driver + 'static) -> Self {
        Self { driver: Arc::new(driver), times: None, uploaded_bytes: Arc::default() }
    }

    pub(super) fn report(&self) -> Result<DeviceReport> {
        Ok(DeviceReport { uploaded_bytes: self.uploaded_bytes.load(Relaxed), ..self.driver.report()? })
    }

    pub(super) fn count_upload(&self, bytes: usize) {
        self.uploaded_bytes.fetch_add(bytes as u64, Relaxed);
    }

    /// Times every kernel, at the cost of waiting for each.
    pub fn timed(self) -> Self {
        Self { times: Some(Arc::default()), ..self }
    }

    /// The kernels' times since the last call.
    pub(super) fn take_times(&self) -> KernelTimes {
        let Some(times) = &self.times else { return KernelTimes::new() };
        let mut times = times.lock().expect("holders do not panic");
        let taken = times.iter_mut().map(|(kernel, time)| (kernel.clone(), std::mem::take(time)));
        taken.filter(|(_, time)| time.launches > 0).collect()
    }

    /// All that have been timed.
    #[cfg(test)]
    pub(super) fn launched_kernels(&self) -> Vec<String> {
        self.times.iter().flat_map(|times| times.lock().unwrap().clone().into_keys()).collect()
    }

    pub(super) fn allocate(&self, bytes: usize) -> Result<Buffer> {
        let address = self.driver.allocate(bytes.max(1))?;
        Ok(Buffer { address, bytes, allocation: Arc::new(Allocation { address, driver: self.driver.clone() }) })
    }

    pub(super) fn copy_of<T: Pod>(&self, values: &[T]) -> Result<Buffer> {
        let buffer = self.allocate(size_of_val(values))?;
        buffer.upload(0, values)?;
        Ok(buffer)
    }

    pub(super) fn launch(&self, kernel: &str, grid: Grid, arguments: &[u64]) -> Result<()> {
        if grid.blocks == 0 || grid.rows == 0 {
            return Ok(());
        }
        let Some(times) = &self.times else {
            return self.driver.launch(kernel, grid, arguments);
        };
        let time = self.driver.time(&|| self.driver.launch(kernel, grid, arguments))?;
        let mut times = times.lock().expect("holders do not panic");
        let KernelTime { launches, total } = times.entry(kernel.into()).or_default();
        *launches += 1;
        *total += time;
        Ok(())
    }
}

struct Allocation {
    address: Address,
    driver: Arc<dyn Driver>,
}

/// A range of device memory. An allocation is freed when the last buffer within it is dropped.
#[derive(Clone)]
pub struct Buffer {
    address: Address,
    bytes: usize,
    allocation: Arc<Allocation>,
}

impl Buffer {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn at(&self, offset: usize) -> Address {
        self.span(offset, 0)
    }

    pub fn slice(&self, offset: usize, bytes: usize) -> Self {
        Self { address: self.span(offset, bytes), bytes, allocation: self.allocation.clone() }
    }

    /// Splits off and returns the first `bytes`. The rest then starts at the next aligned offset.
    pub fn take_front(&mut self, bytes: usize) -> Self {
        let front = self.slice(0, bytes);
        let taken = bytes.next_multiple_of(ALIGNMENT);
        *self = self.slice(taken, self.bytes.saturating_sub(taken));
        front
    }

    pub fn zero(&self, offset: usize, bytes: usize) -> Result<()> {
        self.allocation.driver.zero(self.span(offset, bytes), bytes)
    }

    pub fn upload<T: Pod>(&self, offset: usize, values: &[T]) -> Result<()> {
        self.allocation.driver.upload(self.span(offset, size_of_val(values)), bytemuck::cast_slice(values))
    }

    pub fn download<T: Pod>(&self, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        self.download_into(bytemuck::cast_slice_mut(&mut values)).map(|()| values)
    }

    pub fn download_into(&self, out: &mut [u8]) -> Result<()> {
        self.allocation.driver.download(self.span(0, out.len()), out)
    }

    fn span(&self, offset: usize, bytes: usize) -> Address {
        assert!(offset + bytes <= self.bytes, "{bytes} bytes at {offset} leave a buffer of {}", self.bytes);
        self.address + offset as u64
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.driver.free(self.address);
    }
}

/// A kernel's argument: a pointer or a 32-bit number.
pub trait Argument {
    fn word(self) -> u64;
}

impl Argument for Address {
    fn word(self) -> u64 {
        self
    }
}

impl Argument for &Buffer {
    fn word(self) -> u64 {
        self.address
    }
}

impl Argument for Option<&Buffer> {
    fn word(self) -> u64 {
        self.map_or(0, Argument::word)
    }
}

impl Argument for bool {
    fn word(self) -> u64 {
        self.into()
    }
}

impl Argument for u32 {
    fn word(self) -> u64 {
        self.into()
    }
}

impl Argument for usize {
    fn word(self) -> u64 {
        u32::try_from(self).expect("kernels count in 32 bits").into()
    }
}

/// `launch!(gpu, "kernel", grid, arguments...)`
macro_rules! launch {
    ($gpu:expr, $kernel:expr, $grid:expr, $($argument:expr),+ $(,)?) => {
        $gpu.launch($kernel, $grid, &[$($crate::gpu::device::Argument::word($argument)),+])
    };
}
pub(super) use launch;
