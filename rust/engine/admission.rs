//! The places in the queue. A request holds one from its first bytes to the end of its job.

use std::collections::BTreeMap;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::engine::policy::{Policy, Urgency};
use crate::failure::Result;
use crate::filecoin::Kind;

/// Each urgency has `max_jobs` places of its own, so less urgent requests cannot crowd out a more urgent one.
pub struct Admission {
    max_jobs: usize,
    places: watch::Sender<Places>,
    /// Fires when the daemon begins to stop.
    stopping: CancellationToken,
    /// By urgency. Each fires when the stopping daemon gives up those requests.
    given_up: [CancellationToken; Urgency::ALL.len()],
}

struct Places {
    /// By urgency.
    taken: [usize; Urgency::ALL.len()],
    /// The least urgent requests that are admitted, or `None` once none is.
    least_urgent: Option<Urgency>,
    /// How many of the taken places were taken before the daemon began to stop.
    early: usize,
}

/// It is free again when this is dropped.
pub struct Place {
    pub kind: Kind,
    /// Fires when the stopping daemon gives up the request.
    pub given_up: CancellationToken,
    is_early: bool,
    places: watch::Sender<Places>,
}

fn index(kind: Kind) -> usize {
    Policy::of(kind).urgency as usize
}

impl Places {
    fn are_all_free(&self) -> bool {
        self.taken.iter().all(|&count| count == 0)
    }

    fn admit(&self, kind: Kind) -> bool {
        self.least_urgent.is_some_and(|least| Policy::of(kind).urgency <= least)
    }
}

impl Admission {
    pub fn new(max_jobs: usize) -> Self {
        let places =
            watch::Sender::new(Places { taken: Default::default(), least_urgent: Some(Urgency::Sealing), early: 0 });
        Self { max_jobs, places, stopping: CancellationToken::new(), given_up: Default::default() }
    }

    pub fn take_place(&self, kind: Kind) -> Result<Place> {
        let mut outcome = Ok(false);
        self.places.send_if_modified(|places| {
            outcome = self.require_room(places, kind).map(|()| {
                let is_early = places.least_urgent == Some(Urgency::Sealing);
                places.taken[index(kind)] += 1;
                places.early += usize::from(is_early);
                is_early
            });
            outcome.is_ok()
        });
        outcome.map(|is_early| Place {
            kind,
            given_up: self.given_up[index(kind)].clone(),
            is_early,
            places: self.places.clone(),
        })
    }

    fn require_room(&self, places: &Places, kind: Kind) -> Result<()> {
        require!(places.admit(kind), Stopping, "the daemon is finishing its jobs, and takes no more");
        let count = places.taken[index(kind)];
        require!(
            count < self.max_jobs,
            Busy,
            "{count} jobs like it are arriving, queued or running, which is the limit (daemon.max_jobs, or a quarter of daemon.max_connections)"
        );
        Ok(())
    }

    pub fn admits(&self, kind: Kind) -> bool {
        self.places.borrow().admit(kind)
    }

    /// How many more requests of each kind would be admitted now. Kinds of one urgency share their places.
    pub fn room(&self) -> BTreeMap<Kind, usize> {
        let places = self.places.borrow();
        let room = |kind| if places.admit(kind) { self.max_jobs - places.taken[index(kind)] } else { 0 };
        Kind::ALL.map(|kind| (kind, room(kind))).into()
    }

    pub fn places_taken(&self) -> usize {
        self.places.borrow().taken.iter().sum()
    }

    pub fn stopping(&self) -> &CancellationToken {
        &self.stopping
    }

    /// From now on, nothing less urgent is admitted. `None` admits nothing at all.
    pub fn narrow_to(&self, least_urgent: Option<Urgency>) {
        self.places.send_modify(|places| places.least_urgent = places.least_urgent.min(least_urgent));
        self.stopping.cancel();
    }

    /// Admits nothing more if no place is taken, and returns whether that was so.
    pub fn close_if_empty(&self) -> bool {
        self.places.send_if_modified(|places| {
            let is_empty = places.are_all_free();
            places.least_urgent.take_if(|_| is_empty);
            is_empty
        })
    }

    /// Ends the jobs and the uploads of this urgency.
    pub fn give_up(&self, urgency: Urgency) {
        self.given_up[urgency as usize].cancel();
    }

    /// Returns once the requests that came before the stop have ended.
    pub async fn until_early_ones_end(&self) {
        self.places.subscribe().wait_for(|places| places.early == 0).await.expect("this holds a sender");
    }

    pub async fn until_empty(&self) {
        self.places.subscribe().wait_for(Places::are_all_free).await.expect("this holds a sender");
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.places.send_modify(|places| {
            places.taken[index(self.kind)] -= 1;
            places.early -= usize::from(self.is_early);
        });
    }
}
