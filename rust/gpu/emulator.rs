//! A stand-in card for tests: `cuda/emulator/` runs the kernels' source on the host.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use libloading::Library;

use super::device::{Address, Driver, Gpu, Grid, Limits, Mark, Upload};
use crate::backend::{DeviceMemory, DeviceReport};
use crate::failure::Result;

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("emulator.so");
    let flags = [
        "-std=c++17",
        "-O3",
        "-fno-semantic-interposition",
        "-fno-strict-aliasing",
        "-shared",
        "-fPIC",
        "-Wall",
        "-Werror",
        "-Wno-unknown-pragmas",
    ];
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/cuda/emulator/emulator.cpp");
    let built = Command::new("timeout").args(["600", "c++"]).args(flags).arg(source).arg("-o").arg(&library).status();
    assert!(built.unwrap().success(), "the emulator was not built: the kernel tests need a C++ compiler");
    // SAFETY: the library's initialisers only fill its table of kernels.
    unsafe { Library::new(library) }.unwrap()
});

impl Gpu {
    pub fn emulated() -> Self {
        Self::emulated_with(usize::MAX >> 1, usize::MAX)
    }

    /// A card with `total_bytes` of memory, on which only the first `pins` attempts to pin host memory succeed.
    pub fn emulated_with(total_bytes: usize, pins: usize) -> Self {
        Self::new(Emulator {
            total_bytes,
            pins_left: pins.into(),
            allocations: Mutex::default(),
            uploads: Mutex::default(),
            launches: Mutex::default(),
        })
    }
}

/// Fresh memory and the guard after each allocation hold this, so stray reads and writes show.
const POISON: u128 = u128::MAX / 255 * 0xa5;
const GUARD: usize = 64;

struct Emulator {
    total_bytes: usize,
    pins_left: AtomicUsize,
    allocations: Mutex<BTreeMap<Address, Vec<u128>>>,
    /// By their numbers. An upload that has been awaited is `None`.
    uploads: Mutex<Vec<Option<PendingUpload>>>,
    /// The arguments of every launch. A mark is an index into them.
    launches: Mutex<Vec<Vec<u64>>>,
}

/// An asynchronous upload. Its destination holds poison until the upload is awaited.
struct PendingUpload {
    destination: Address,
    source: usize,
    len: usize,
}

impl Emulator {
    fn free_bytes(&self) -> usize {
        self.total_bytes - self.allocations.lock().unwrap().values().map(|memory| 16 * memory.len()).sum::<usize>()
    }

    fn with_bytes(&self, address: Address, len: usize, action: impl FnOnce(&mut [u8])) -> Result<()> {
        let mut allocations = self.allocations.lock().unwrap();
        let (start, memory) = allocations.range_mut(..=address).next_back().unwrap();
        action(&mut bytemuck::cast_slice_mut(memory)[(address - start) as usize..][..len]);
        Ok(())
    }
}

impl Driver for Emulator {
    fn report(&self) -> Result<DeviceReport> {
        let memory = DeviceMemory::Card { total_bytes: self.total_bytes as u64, free_bytes: self.free_bytes() as u64 };
        Ok(DeviceReport { name: "emulator".into(), memory, ..DeviceReport::default() })
    }

    /// Small, so that small tests overflow a tile and a bin.
    fn limits(&self) -> Limits {
        Limits { threads_to_fill: 1024, shared_bytes: 50 << 10 }
    }

    fn resident_blocks(&self, _: &str, _: usize) -> Result<usize> {
        Ok(1)
    }

    fn time(&self, work: &dyn Fn() -> Result<()>) -> Result<Duration> {
        let began = Instant::now();
        work().map(|()| began.elapsed())
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        let mut memory = vec![POISON; bytes.div_ceil(16) + GUARD];
        require!(16 * memory.len() <= self.free_bytes(), Memory, "the emulator is full");
        let address = memory.as_mut_ptr() as Address;
        self.allocations.lock().unwrap().insert(address, memory);
        Ok(address)
    }

    fn free(&self, address: Address) {
        let memory = self.allocations.lock().unwrap().remove(&address).unwrap();
        assert!(memory.ends_with(&[POISON; GUARD]), "a kernel wrote past a buffer");
    }

    fn zero(&self, address: Address, bytes: usize) -> Result<()> {
        self.with_bytes(address, bytes, |memory| memory.fill(0))
    }

    fn upload(&self, address: Address, bytes: &[u8]) -> Result<()> {
        self.with_bytes(address, bytes.len(), |memory| memory.copy_from_slice(bytes))
    }

    fn mark(&self) -> Result<Mark> {
        Ok(Mark(self.launches.lock().unwrap().len() as u64))
    }

    unsafe fn upload_async(&self, Mark(after): Mark, address: Address, bytes: &[u8]) -> Result<Upload> {
        let destination = address..address + bytes.len() as u64;
        let beside = &self.launches.lock().unwrap()[after as usize..].concat();
        assert!(!beside.iter().any(|word| destination.contains(word)), "an upload races with a kernel");
        self.with_bytes(address, bytes.len(), |memory| memory.fill(POISON as u8))?;
        let mut uploads = self.uploads.lock().unwrap();
        uploads.push(Some(PendingUpload { destination: address, source: bytes.as_ptr() as usize, len: bytes.len() }));
        Ok(Upload(uploads.len() as u64 - 1))
    }

    fn await_upload(&self, Upload(last): Upload) -> Result<()> {
        let mut uploads = self.uploads.lock().unwrap();
        let mut ended = uploads.iter_mut().take(last.saturating_add(1) as usize).filter_map(Option::take);
        ended.try_for_each(|PendingUpload { destination, source, len }| {
            // SAFETY: whoever began the upload keeps its bytes mapped until now.
            self.upload(destination, unsafe { std::slice::from_raw_parts(source as *const u8, len) })
        })
    }

    unsafe fn pin(&self, _: &mut [u8]) -> Result<()> {
        require!(self.pins_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok(), Memory, "refused");
        Ok(())
    }

    fn unpin(&self, _: &mut [u8]) {}

    fn download(&self, address: Address, bytes: &mut [u8]) -> Result<()> {
        self.with_bytes(address, bytes.len(), |memory| bytes.copy_from_slice(memory))
    }

    fn launch(&self, kernel: &str, grid: Grid, arguments: &[u64]) -> Result<()> {
        type Emulate = unsafe extern "C" fn(*const c_char, u32, u32, u32, *const u64, usize) -> bool;
        let name = CString::new(kernel).unwrap();
        self.launches.lock().unwrap().push(arguments.into());
        let _no_other_access = self.allocations.lock().unwrap();
        // SAFETY: this is the function's signature in emulator.cpp. The kernels stay inside
        // the buffers that they are given, which is the very thing under test.
        let known = unsafe {
            let emulate = LIBRARY.get::<Emulate>(b"emulate").unwrap();
            emulate(name.as_ptr(), grid.blocks, grid.rows, grid.threads, arguments.as_ptr(), arguments.len())
        };
        assert!(known, "no kernel {kernel} takes {} arguments", arguments.len());
        Ok(())
    }

    fn throttle(&self) -> Result<()> {
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}
