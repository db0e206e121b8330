//! Decides whose witnesses are made next: by priority and age, and one circuit's jobs together.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::engine::lock;
use crate::filecoin::CircuitId;

/// A level of priority counts as this much age, so the lowest is late but never starves.
const HEAD_START: Duration = Duration::from_secs(600);
/// How many batches may pass an older one because their circuit is the one in use.
const MAX_OVERTAKES: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Critical,
    High,
    #[default]
    Normal,
    Low,
}

#[derive(Clone, Copy)]
pub struct Claim {
    pub circuit: CircuitId,
    pub priority: Priority,
    pub arrived: Instant,
}

pub struct Gate(Arc<Mutex<Queue>>);

struct Queue {
    places: usize,
    waiting: Vec<(Claim, oneshot::Sender<Pass>)>,
    last: Option<CircuitId>,
    overtakes: usize,
}

/// The room for one batch, until it is dropped.
pub struct Pass(Arc<Mutex<Queue>>);

impl Gate {
    pub fn new(places: usize) -> Self {
        Self(Arc::new(Mutex::new(Queue { places, waiting: Vec::new(), last: None, overtakes: 0 })))
    }

    /// Joins the queue at once; the future only waits.
    pub fn enter(&self, claim: Claim) -> impl Future<Output = Pass> + use<> {
        let (sender, receiver) = oneshot::channel();
        lock(&self.0).waiting.push((claim, sender));
        admit(&self.0);
        async { receiver.await.expect("the gate outlives its jobs") }
    }

    #[cfg(test)]
    pub fn places_and_waiting(&self) -> (usize, usize) {
        let queue = lock(&self.0);
        (queue.places, queue.waiting.iter().filter(|(_, sender)| !sender.is_closed()).count())
    }
}

fn admit(gate: &Arc<Mutex<Queue>>) {
    let (mut queue, mut admitted) = (lock(gate), Vec::new());
    queue.waiting.retain(|(_, sender)| !sender.is_closed());
    while queue.places > 0
        && let Some(index) = queue.choose()
    {
        queue.places -= 1;
        admitted.push(queue.waiting.swap_remove(index).1);
    }
    // A pass that nobody takes comes straight back, which needs the lock.
    drop(queue);
    admitted.into_iter().for_each(|sender| drop(sender.send(Pass(gate.clone()))));
}

impl Queue {
    fn choose(&mut self) -> Option<usize> {
        let first_of = |is_wanted: &dyn Fn(&Claim) -> bool| {
            let claims = self.waiting.iter().map(|&(claim, _)| claim).enumerate();
            let wanted = claims.filter(|(_, claim)| is_wanted(claim));
            wanted.min_by_key(|(_, claim)| claim.arrived + HEAD_START * claim.priority as u32)
        };
        let (index, first) = first_of(&|_| true)?;
        if Some(first.circuit) != self.last {
            let alike = first_of(&|claim| Some(claim.circuit) == self.last && claim.priority <= first.priority);
            if let Some((index, _)) = alike.filter(|_| self.overtakes < MAX_OVERTAKES) {
                self.overtakes += 1;
                return Some(index);
            }
            (self.last, self.overtakes) = (Some(first.circuit), 0);
        }
        Some(index)
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        lock(&self.0).places += 1;
        admit(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::Priority::*;
    use super::*;

    /// The order in which they pass. Each is a circuit, a priority and the second of its arrival.
    fn order(claims: &[(&str, Priority, u64)]) -> Vec<usize> {
        let (gate, start) = (Gate::new(1), Instant::now());
        let enter = |&(circuit, priority, second): &(&str, Priority, u64)| {
            let arrived = start + Duration::from_secs(second);
            Some(Box::pin(gate.enter(Claim { circuit: circuit.parse().unwrap(), priority, arrived })))
        };
        let mut waiting: Vec<_> = claims.iter().map(enter).collect();
        let pass = |_| {
            let index = waiting.iter_mut().position(|it| it.as_mut().is_some_and(|it| it.now_or_never().is_some()));
            waiting[index.unwrap()] = None;
            index.unwrap()
        };
        claims.iter().map(pass).collect()
    }

    #[test]
    fn priority_goes_before_age_but_not_for_ever() {
        let claims = [(Normal, 0), (Low, 1), (Normal, 2), (High, 3), (Normal, 700)];
        assert_eq!(order(&claims.map(|(priority, second)| ("porep-2k", priority, second))), [0, 3, 2, 1, 4]);
    }

    #[test]
    fn a_circuits_jobs_go_together_up_to_a_limit() {
        let claims: Vec<_> = (0..22).map(|i| (["porep-2k", "snap-2k"][i % 2], Normal, i as u64)).collect();
        let (poreps, snaps) = ((0..18).step_by(2), (1..18).step_by(2));
        assert_eq!(order(&claims), poreps.chain(snaps).chain([19, 21, 18, 20]).collect::<Vec<_>>());
    }
}
