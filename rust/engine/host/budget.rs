//! Who holds how much of the host's memory now.
//!
//! The [plan](MemoryPlan) has made sure that all work fits at once, so nothing is refused here, and nothing is taken
//! back. Work waits only for earlier requests of its own kind, and for the cache to shrink. The cache borrows what the
//! quotas do not use and the host can spare. Pinning is slow, so it does not grow back into memory that jobs have once needed.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::{Capacity, Footprint, MemoryPlan};
use crate::engine::observed::Observed;
use crate::engine::policy::{Policy, Urgency};
use crate::engine::settings::{DeviceSpec, Settings};
use crate::failure::Result;
use crate::filecoin::{CircuitId, Kind};

pub struct Budget {
    settings: Settings,
    ledger: Observed<Ledger>,
    /// For each kind, the requests that wait for its quota. The one that holds the lock is first.
    request_lines: [tokio::sync::Mutex<()>; Kind::ALL.len()],
    /// Called, with no lock held, when the cache may have to shrink or the plan has changed.
    listener: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

#[derive(Clone, Copy)]
pub enum Holder {
    Request(Kind),
    Batch(Kind),
    /// A template, a CPU backup, a spill, or the tables of the CPU back end.
    Circuit,
    Cache,
}

#[derive(Default)]
struct Ledger {
    devices: Vec<Capacity>,
    footprints: BTreeMap<CircuitId, Footprint>,
    plan: Arc<MemoryPlan>,
    /// By urgency.
    jobs: [Account; Urgency::ALL.len()],
    circuits: Account,
    /// By kind. These are part of `jobs` too.
    request_bytes: [u64; Kind::ALL.len()],
    cache_bytes: u64,
    /// What the cache and all accounts together could hold when the host was last looked at.
    host_room: u64,
}

#[derive(Clone, Copy, Default)]
struct Account {
    held: u64,
    /// The cache must leave it this much.
    wanted: u64,
    /// The cache has left it this much.
    cleared: u64,
}

impl Ledger {
    fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.jobs.iter().chain([&self.circuits])
    }

    fn cache_limit(&self, settings: &Settings) -> u64 {
        settings.budget.saturating_sub(self.accounts().map(|it| it.wanted).sum()).max(settings.cache_floor())
    }

    /// Work does not wait for the cache to shrink this far, since the shortage is another program's doing.
    fn cache_target(&self, settings: &Settings) -> u64 {
        let by_host = self.host_room.saturating_sub(self.accounts().map(|it| it.wanted).sum());
        self.cache_limit(settings).min(by_host).max(settings.cache_floor())
    }

    fn is_cleared(&self, holder: Holder) -> bool {
        let account = match holder {
            Holder::Request(kind) | Holder::Batch(kind) => self.jobs[Policy::of(kind).urgency as usize],
            Holder::Circuit | Holder::Cache => self.circuits,
        };
        account.held <= account.cleared
    }

    fn change(&mut self, holder: Holder, old: u64, new: u64) {
        let held = match holder {
            Holder::Request(kind) | Holder::Batch(kind) => &mut self.jobs[Policy::of(kind).urgency as usize].held,
            Holder::Circuit => &mut self.circuits.held,
            Holder::Cache => &mut self.cache_bytes,
        };
        *held = *held - old + new;
        if let Holder::Request(kind) = holder {
            self.request_bytes[kind as usize] = self.request_bytes[kind as usize] - old + new;
        }
    }

    fn balance(&mut self, settings: &Settings) {
        for (account, set_aside) in self.jobs.iter_mut().zip(self.plan.set_aside) {
            account.wanted = account.wanted.max(account.held).max(set_aside);
        }
        self.circuits.wanted = self.circuits.held;
        let has_cache_yielded = self.cache_bytes <= self.cache_limit(settings);
        for account in self.jobs.iter_mut().chain([&mut self.circuits]) {
            account.cleared = if has_cache_yielded { account.wanted } else { account.cleared.min(account.wanted) };
        }
    }
}

impl Budget {
    /// Until a device has been opened, it counts as a card that can prove anything, but only with a spill.
    pub fn new(settings: &Settings, specs: &[DeviceSpec]) -> Arc<Self> {
        let devices = specs
            .iter()
            .map(|spec| Capacity { kinds: spec.kinds.clone(), vram: Some(0), most_vram: u64::MAX })
            .collect();
        let budget = Self {
            settings: settings.clone(),
            ledger: Observed::new(Ledger { devices, host_room: u64::MAX, ..Ledger::default() }),
            request_lines: Default::default(),
            listener: OnceLock::new(),
        };
        budget.plan_again(|_| ());
        Arc::new(budget)
    }

    /// The listener must see to it that the cache gives up its [`Self::cache_excess`]. Only the first is kept.
    pub fn set_listener(&self, listener: impl Fn() + Send + Sync + 'static) {
        self.listener.get_or_init(|| Box::new(listener));
    }

    pub fn plan(&self) -> Arc<MemoryPlan> {
        self.ledger.lock().plan.clone()
    }

    /// For a circuit that has parameter files. Work keeps what it holds by an earlier plan.
    pub fn plan_for_circuit(&self, id: CircuitId, footprint: Footprint) {
        if !self.ledger.lock().footprints.contains_key(&id) {
            self.plan_again(|ledger| _ = ledger.footprints.insert(id, footprint));
        }
    }

    /// For a device that has just been opened. A card counts with the most VRAM that it has had at such a time.
    pub fn plan_for_device(&self, device: usize, capacity: Capacity) {
        self.plan_again(|ledger| {
            let vram = capacity.vram.and(capacity.vram.max(ledger.devices[device].vram));
            ledger.devices[device] = Capacity { vram, ..capacity };
        });
    }

    /// `cache_pages` is the memory that the cache's buffers really take, which the host counts as used.
    pub fn look_at_host(&self, cache_pages: u64) {
        let spare = (self.settings.spare_memory)();
        self.update(|ledger| {
            let held = cache_pages + ledger.accounts().map(|account| account.held).sum::<u64>();
            ledger.host_room = held.saturating_add_signed(spare);
        });
        self.notify_listener();
    }

    pub fn limit(&self) -> u64 {
        self.settings.budget
    }

    /// It leaves out what still waits for the cache.
    pub fn reserved(&self) -> u64 {
        let ledger = self.ledger.lock();
        ledger.accounts().map(|account| account.held.min(account.cleared)).sum::<u64>() + ledger.cache_bytes
    }

    /// A reservation of no bytes yet.
    pub fn reservation(self: &Arc<Self>, holder: Holder) -> Reservation {
        Reservation { budget: self.clone(), holder, bytes: 0 }
    }

    /// For memory that the plan has a quota for: a batch that has its permit, or a circuit that fits.
    pub async fn reserve(self: &Arc<Self>, holder: Holder, bytes: u64) -> Reservation {
        let mut reservation = self.reservation(holder);
        reservation.resize(bytes);
        self.ledger.until(|ledger| ledger.is_cleared(holder)).await;
        reservation
    }

    /// Fails if the request is too large for its kind's quota.
    pub async fn reserve_for_request(self: &Arc<Self>, kind: Kind, bytes: u64) -> Result<Reservation> {
        self.plan().require_room_for_request(kind, bytes)?;
        let _turn = self.request_lines[kind as usize].lock().await;
        let is_decided = |ledger: &Ledger| {
            let held = ledger.request_bytes[kind as usize];
            held == 0 || held + bytes <= ledger.plan.request_quota(kind)
        };
        self.ledger.until(is_decided).await;
        // The plan may have changed meanwhile.
        self.plan().require_room_for_request(kind, bytes)?;
        Ok(self.reserve(Holder::Request(kind), bytes).await)
    }

    /// Memory for one more buffer of the cache, if there is room.
    pub fn grow_cache(self: &Arc<Self>, bytes: u64) -> Option<Reservation> {
        let mut ledger = self.ledger.lock();
        let has_room = ledger.cache_bytes + bytes <= ledger.cache_target(&self.settings);
        has_room.then(|| {
            ledger.cache_bytes += bytes;
            Reservation { budget: self.clone(), holder: Holder::Cache, bytes }
        })
    }

    /// The bytes that the cache must give up.
    pub fn cache_excess(&self) -> u64 {
        let ledger = self.ledger.lock();
        ledger.cache_bytes.saturating_sub(ledger.cache_target(&self.settings))
    }

    #[cfg(test)]
    pub fn request_bytes(&self, kind: Kind) -> u64 {
        self.ledger.lock().request_bytes[kind as usize]
    }

    fn plan_again(&self, change: impl FnOnce(&mut Ledger)) {
        self.update(|ledger| {
            change(ledger);
            ledger.plan = Arc::new(MemoryPlan::new(&self.settings, &ledger.devices, &ledger.footprints));
        });
        self.notify_listener();
    }

    fn update(&self, change: impl FnOnce(&mut Ledger)) {
        self.ledger.update(|ledger| {
            change(ledger);
            ledger.balance(&self.settings);
        });
    }

    fn notify_listener(&self) {
        self.listener.get().inspect(|listener| listener());
    }
}

/// Its bytes return to the budget when it is dropped.
pub struct Reservation {
    budget: Arc<Budget>,
    holder: Holder,
    bytes: u64,
}

impl Reservation {
    /// Any further bytes may be used only once [`Self::is_cleared`] holds.
    pub fn resize(&mut self, bytes: u64) {
        let old = std::mem::replace(&mut self.bytes, bytes);
        self.budget.update(|ledger| ledger.change(self.holder, old, bytes));
        if bytes > old && !self.is_cleared() {
            self.budget.notify_listener();
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether the cache has made room for it.
    pub fn is_cleared(&self) -> bool {
        self.budget.ledger.lock().is_cleared(self.holder)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}
