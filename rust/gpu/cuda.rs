//! NVIDIA's driver, loaded at run time so that the binary starts without one.

use std::collections::{BTreeMap, HashMap};
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cudarc::driver::result::stream::StreamKind;
use cudarc::driver::sys::{
    self, CUdevice_attribute, CUevent_flags, CUevent_wait_flags, CUfunction_attribute, CUresult,
};
use cudarc::driver::{CudaContext, CudaEvent, CudaFunction, CudaModule, DriverError, result};
use cudarc::nvrtc::Ptx;
use serde::{Deserialize, Serialize};

use super::buckets::MAX_SHARES;
use super::compatibility::{CudaVersion, KERNEL_BUILD};
use super::device::{Address, Driver, Gpu, Grid, Limits, Mark, Upload};
use super::imitation::{Imitation, Link, SharedMemory};
use crate::backend::{DeviceMemory, DeviceReport};
use crate::failure::{Cause, Failure, Result};

/// Empty in a build without nvcc.
const KERNELS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin"));

/// More than any kernel takes.
const MAX_ARGUMENTS: usize = 16;

/// This is a whole number of waves whether a multiprocessor holds 256, 384 or 512 threads, and enough waves that
/// the idle time at the end of the last one matters little.
const THREADS_PER_MULTIPROCESSOR: usize = 3072;

/// An upload that follows an older mark follows the oldest of these instead, which is later still.
const KEPT_MARKS: usize = 8;

/// The default stream, which keeps everything in order.
const STREAM: sys::CUstream = std::ptr::null_mut();

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    /// As `nvidia-smi -L` prints it.
    pub uuid: String,
    /// As Linux names it.
    pub pci_address: String,
    pub total_bytes: u64,
    /// The compute capability, like 86 for 8.6.
    pub architecture: u32,
    /// The newest CUDA that the driver supports.
    pub driver_cuda: CudaVersion,
    /// Whether its compute mode lets only one process use it.
    pub is_exclusive: bool,
}

impl Identity {
    /// Fails unless this build's kernels can run on the card.
    pub fn require_support(&self) -> Result<()> {
        KERNEL_BUILD.map_or(Ok(()), |build| build.require_card(self.architecture, self.driver_cuda))
    }
}

/// The cards that CUDA shows, by ordinal, or why there are none.
pub fn cards() -> Result<Vec<Identity>> {
    let build = KERNEL_BUILD
        .ok_or_else(|| failure!(Device, "this binary was built without CUDA; `make sidecar` builds one with it"))?;
    // SAFETY: loading NVIDIA's driver library runs only its own initialisers.
    require!(unsafe { sys::is_culib_present() }, Device, "NVIDIA's driver (libcuda.so) is not installed");
    let mut version = 0;
    // SAFETY: the call writes one integer, and needs no initialisation.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(during("asking about the driver"))?;
    let driver_cuda = CudaVersion(version as u32);
    build.require_driver(driver_cuda)?;
    let count = CudaContext::device_count().map_err(during("starting CUDA"))?;
    require!(count > 0, Device, "CUDA shows no card");
    (0..count)
        .map(|ordinal| identify(ordinal, driver_cuda))
        .collect::<Result<_, _>>()
        .map_err(during("asking about the cards"))
}

fn identify(ordinal: i32, driver_cuda: CudaVersion) -> Result<Identity, DriverError> {
    use CUdevice_attribute::*;
    let card = result::device::get(ordinal)?;
    let hex = hex::encode(result::device::get_uuid(card)?.bytes.map(|byte| byte as u8));
    // SAFETY: the driver has just given this handle.
    let attribute = |which| unsafe { result::device::get_attribute(card, which) };
    let (domain, bus) = (attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?, attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?);
    let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    Ok(Identity {
        architecture: (10 * major + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) as u32,
        driver_cuda,
        is_exclusive: attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)?
            == sys::CUcomputemode::CU_COMPUTEMODE_EXCLUSIVE_PROCESS as i32,
        // SAFETY: the driver has just given this handle.
        total_bytes: unsafe { result::device::total_mem(card) }? as u64,
        uuid: format!("GPU-{}", [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &hex[digits]).join("-")),
        pci_address: format!("{domain:04x}:{bus:02x}:{:02x}.0", attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?),
    })
}

impl Gpu {
    pub fn open(ordinal: usize) -> Result<Self> {
        cards()?.get(ordinal).map_or(Ok(()), Identity::require_support)?;
        Self::open_with(ordinal, KERNELS)
    }

    /// With another build of the kernels.
    pub fn open_with(ordinal: usize, kernels: &[u8]) -> Result<Self> {
        let count = cards()?.len();
        require!(ordinal < count, Device, "there is no card {ordinal}: CUDA shows {count}");
        let card = result::device::get(ordinal as i32).map_err(during("opening the card"))?;
        // Waiting for the card must not take a core from synthesis.
        let flags = sys::CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC as u32;
        // SAFETY: the driver has just given this handle.
        unsafe { sys::cuDevicePrimaryCtxSetFlags_v2(card, flags) }.result().map_err(during("opening the card"))?;
        let context = CudaContext::new(ordinal).map_err(during("opening the card"))?;
        let module = context.load_module(Ptx::from_binary(kernels.to_vec())).map_err(during("loading the kernels"))?;
        let attribute =
            |which| context.attribute(which).map(|value| value as usize).map_err(during("opening the card"));
        let multiprocessors = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let shared_bytes = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        let imitation = Imitation::from_environment()?;
        let imitated_memory = imitation
            .shared_memory(attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?);
        let limits = Limits {
            threads_to_fill: (multiprocessors * THREADS_PER_MULTIPROCESSOR).min(MAX_SHARES),
            shared_bytes: imitated_memory.map_or(shared_bytes, SharedMemory::block_bytes),
        };
        let upload_stream =
            result::stream::create(StreamKind::NonBlocking).map_err(during("opening the card"))? as usize;
        let cuda = Cuda {
            context,
            module,
            limits,
            imitated_memory,
            link: Link::REAL,
            multiprocessors,
            upload_stream,
            functions: Mutex::default(),
            marks: Mutex::default(),
            uploads: Mutex::default(),
            event_count: AtomicU64::new(0),
            throttle_event: Mutex::default(),
        };
        Ok(Self::new(Cuda { link: imitation.link(&cuda)?, ..cuda }))
    }
}

fn during(action: &str) -> impl Fn(DriverError) -> Failure + '_ {
    move |error| {
        let cause = if error.0 == CUresult::CUDA_ERROR_OUT_OF_MEMORY { Cause::Memory } else { Cause::Device };
        let text = error.error_string().map(|text| text.to_string_lossy()).unwrap_or_default();
        Failure::new(cause, format!("{action}: {text} ({:?})", error.0))
    }
}

struct Cuda {
    context: Arc<CudaContext>,
    module: Arc<CudaModule>,
    limits: Limits,
    imitated_memory: Option<SharedMemory>,
    link: Link,
    multiprocessors: usize,
    /// The handle of the stream for asynchronous uploads. It is destroyed with the context.
    upload_stream: usize,
    /// Each loaded kernel, with the bytes of shared memory that an [`Imitation`] adds to its launches.
    functions: Mutex<HashMap<String, (CudaFunction, u32)>>,
    /// The events of the latest marks, and those that end the uploads which have not been awaited.
    marks: Mutex<BTreeMap<Mark, CudaEvent>>,
    uploads: Mutex<BTreeMap<Upload, CudaEvent>>,
    event_count: AtomicU64,
    /// The event that the last call of `throttle` recorded.
    throttle_event: Mutex<Option<CudaEvent>>,
}

impl Cuda {
    fn call<T>(&self, action: &str, call: impl FnOnce() -> Result<T, DriverError>) -> Result<T> {
        self.context.bind_to_thread().and_then(|()| call()).map_err(during(action))
    }

    /// An event that completes when all the work launched so far has.
    fn record_event(&self) -> Result<CudaEvent> {
        let flags = Some(CUevent_flags::CU_EVENT_BLOCKING_SYNC);
        self.call("running kernels", || self.context.default_stream().record_event(flags))
    }

    /// A kernel's function, and the dynamic shared memory that its launch must ask for.
    fn function(&self, kernel: &str, shared_bytes: u32) -> Result<(CudaFunction, u32), DriverError> {
        let mut functions = self.functions.lock().expect("holders do not panic");
        if !functions.contains_key(kernel) {
            let function = self.module.load_function(kernel)?;
            let used = function.shared_size_bytes()? as usize + shared_bytes as usize;
            let padding = self.imitated_memory.map_or(0, |memory| memory.padding(used)) as u32;
            function.set_attribute(
                CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                (shared_bytes + padding) as i32,
            )?;
            functions.insert(kernel.into(), (function, padding));
        }
        let (function, padding) = functions[kernel].clone();
        Ok((function, shared_bytes + padding))
    }
}

// The only host memory that the card is given is pinned bytes on their way to it, which the host never
// reads. Kernels keep within their buffers, which the emulator and compute-sanitizer check. The safety
// comments below rest on that. A stray access would harm only a worker, or a proof not yet verified.
impl Driver for Cuda {
    fn report(&self) -> Result<DeviceReport> {
        self.call("asking about the card", || {
            let (free, total) = self.context.mem_get_info()?;
            Ok(DeviceReport {
                name: self.context.name()?,
                memory: DeviceMemory::Card { total_bytes: total as u64, free_bytes: free as u64 },
                ..DeviceReport::default()
            })
        })
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn resident_blocks(&self, kernel: &str, threads: usize) -> Result<usize> {
        self.call(kernel, || {
            let (function, shared_bytes) = self.function(kernel, 0)?;
            let blocks =
                function.occupancy_max_active_blocks_per_multiprocessor(threads as u32, shared_bytes as usize, None)?;
            Ok(blocks as usize * self.multiprocessors)
        })
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        // SAFETY: the memory is uninitialised, but the host only ever reads it as plain bytes.
        self.call(&format!("allocating {bytes} bytes on the card"), || unsafe { result::malloc_sync(bytes) })
    }

    fn free(&self, address: Address) {
        // SAFETY: an allocation frees its own address once, and the call waits for running kernels.
        // It fails only in a context that has faulted, which the next step reports.
        let _ = self.call("freeing", || unsafe { result::free_sync(address) });
    }

    fn zero(&self, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: it touches device memory only.
        self.call("clearing device memory", || unsafe { result::memset_d8_async(address, 0, bytes, STREAM) })
    }

    fn upload(&self, address: Address, bytes: &[u8]) -> Result<()> {
        // SAFETY: the copy has read all of `bytes`, and no more, when it returns.
        self.call("copying to the card", || unsafe { result::memcpy_htod_sync(address, bytes) })
    }

    fn mark(&self) -> Result<Mark> {
        let mut marks = self.marks.lock().expect("holders do not panic");
        let mark = Mark(self.event_count.fetch_add(1, Relaxed));
        marks.insert(mark, self.record_event()?);
        if marks.len() > KEPT_MARKS {
            marks.pop_first();
        }
        Ok(mark)
    }

    unsafe fn upload_async(&self, after: Mark, address: Address, bytes: &[u8]) -> Result<Upload> {
        let marks = self.marks.lock().expect("holders do not panic");
        let (_, launched) = marks.range(after..).next().expect("the latest mark is kept");
        let stream = self.upload_stream as _;
        let ended = self.call("copying to the card", || {
            let ended = self.context.new_event(Some(CUevent_flags::CU_EVENT_BLOCKING_SYNC))?;
            // SAFETY: the stream lives as long as the context, CUDA keeps an event that a stream waits
            // for, and the caller keeps `bytes` mapped.
            unsafe {
                result::stream::wait_event(stream, launched.cu_event(), CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT)?;
                let copy = |len: usize| result::memcpy_htod_async(address, &bytes[..len], stream);
                self.link.repeats(bytes.len()).try_for_each(copy)?;
                result::event::record(ended.cu_event(), stream).map(|()| ended)
            }
        })?;
        let upload = Upload(self.event_count.fetch_add(1, Relaxed));
        self.uploads.lock().expect("holders do not panic").insert(upload, ended);
        Ok(upload)
    }

    fn await_upload(&self, upload: Upload) -> Result<()> {
        let mut uploads = self.uploads.lock().expect("holders do not panic");
        let last = uploads.extract_if(..=upload, |_, _| true).last();
        last.map_or(Ok(()), |(_, ended)| self.call("copying to the card", || ended.synchronize()))
    }

    unsafe fn pin(&self, bytes: &mut [u8]) -> Result<()> {
        let (start, len) = (bytes.as_mut_ptr().cast(), bytes.len());
        // SAFETY: the caller keeps `bytes` mapped while they are pinned.
        self.call("pinning", || unsafe { sys::cuMemHostRegister_v2(start, len, 0) }.result())
    }

    fn unpin(&self, bytes: &mut [u8]) {
        // SAFETY: the driver only looks the address up. It fails only in a context that has faulted.
        let _ = self.call("unpinning", || unsafe { sys::cuMemHostUnregister(bytes.as_mut_ptr().cast()) }.result());
    }

    fn download(&self, address: Address, bytes: &mut [u8]) -> Result<()> {
        // A copy to pageable memory would spin while it waits.
        self.synchronize()?;
        self.link.repeats(bytes.len()).try_for_each(|len| {
            // SAFETY: the copy has written those bytes, and no more, when it returns.
            self.call("copying from the card", || unsafe { result::memcpy_dtoh_sync(&mut bytes[..len], address) })
        })
    }

    fn launch(&self, kernel: &str, grid: Grid, arguments: &[u64]) -> Result<()> {
        let mut words = [0; MAX_ARGUMENTS];
        words[..arguments.len()].copy_from_slice(arguments);
        let mut pointers = words.each_mut().map(|word| std::ptr::from_mut(word).cast::<c_void>());
        self.call(kernel, || {
            let (function, shared_bytes) = self.function(kernel, grid.shared_bytes)?;
            // SAFETY: for each parameter the driver copies at most 8 bytes, from a live word.
            // Words are little-endian, so a 32-bit parameter gets its value too.
            unsafe {
                result::launch_kernel(
                    function.cu_function(),
                    (grid.blocks, grid.rows, 1),
                    (grid.threads, 1, 1),
                    shared_bytes,
                    STREAM,
                    &mut pointers,
                )
            }
        })
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the default stream always exists.
        self.call("running kernels", || unsafe { result::stream::synchronize(STREAM) })
    }

    fn throttle(&self) -> Result<()> {
        let previous = self.throttle_event.lock().expect("holders do not panic").replace(self.record_event()?);
        previous.map_or(Ok(()), |event| self.call("running kernels", || event.synchronize()))
    }

    fn time(&self, work: &dyn Fn() -> Result<()>) -> Result<Duration> {
        let began = self.record_event()?;
        work()?;
        let ended = self.record_event()?;
        self.call("timing", || began.elapsed_ms(&ended)).map(|ms| Duration::from_secs_f32(ms / 1e3))
    }
}
