//! One circuit on one device: rounds of distinct requests, each of whose proofs is judged.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};

use crate::cli::terminal::progress::Progress;
use crate::engine::{Engine, Proof};
use crate::failure::Result;
use crate::filecoin::sample::Sample;
use crate::filecoin::{CircuitId, Request};

const ROUND_PROOFS: usize = 3;
/// Curio gives up on a proof after this long.
const PROOF_TIME_LIMIT: Duration = Duration::from_secs(30 * 60);

#[derive(Debug)]
pub struct Timing {
    /// With the first, which loads the circuit and is not timed.
    pub proofs: usize,
    pub seconds_per_proof: f64,
}

/// Whether a proof is valid for its request.
pub type Judge = fn(&Request, &[u8]) -> Result<bool>;

/// Runs one proof that is not timed, and then rounds until `burn_in` has passed, and at least one. The engine has one device.
pub async fn run(engine: &Arc<Engine>, circuit: CircuitId, burn_in: Duration, judge: Judge) -> anyhow::Result<Timing> {
    let device = &engine.status().devices[0];
    let trial = Trial { engine, circuit, judge, earlier_faults: device.fault_count() };
    let progress = Progress::new();
    progress.stage(&format!("proving {circuit} on {}", device.name));
    trial.prove(make_requests(circuit, 1).await?).await?;

    let mut requests = make_requests(circuit, ROUND_PROOFS).await?;
    let began = Instant::now();
    let (mut timed_proofs, mut time) = (0, Duration::ZERO);
    while !requests.is_empty() {
        timed_proofs += requests.len();
        // The next round is made meanwhile, so that the card has little time to cool.
        let next = make_requests(circuit, if began.elapsed() < burn_in { ROUND_PROOFS } else { 0 });
        let (round_time, next) = tokio::try_join!(trial.prove(requests), next)?;
        time += round_time;
        requests = if began.elapsed() < burn_in { next } else { Vec::new() };
    }
    Ok(Timing { proofs: 1 + timed_proofs, seconds_per_proof: time.as_secs_f64() / timed_proofs as f64 })
}

async fn make_requests(circuit: CircuitId, count: usize) -> anyhow::Result<Vec<Request>> {
    let make =
        move || (0..count).map(|_| Sample::new(circuit, rand::random::<u32>().into()).request()).collect::<Result<_>>();
    Ok(tokio::task::spawn_blocking(make).await??)
}

struct Trial<'a> {
    engine: &'a Arc<Engine>,
    circuit: CircuitId,
    judge: Judge,
    earlier_faults: u64,
}

impl Trial<'_> {
    /// Returns the time that the proofs took together. Sealing is sent at once, and PoSts one at a time, as Curio does.
    async fn prove(&self, requests: Vec<Request>) -> anyhow::Result<Duration> {
        let prove = async |request: &Request| {
            let proof = tokio::time::timeout(PROOF_TIME_LIMIT, self.engine.prove("qualify", request.clone())).await;
            anyhow::Ok(proof.context("a proof has taken over 30 minutes")??)
        };
        let in_flight = if self.circuit.kind.is_post() { 1 } else { ROUND_PROOFS };
        let began = Instant::now();
        let proofs: Vec<Proof> = stream::iter(&requests).map(prove).buffered(in_flight).try_collect().await?;
        let time = began.elapsed();

        // The engine hides a fault by doing the work again, and a card that needs that has not passed.
        let device = &self.engine.status().devices[0];
        if device.fault_count() > self.earlier_faults {
            bail!("the card had a fault: {}", device.last_fault.as_deref().unwrap_or_default());
        }
        for (request, proof) in requests.iter().zip(proofs) {
            ensure!((self.judge)(request, &proof.bytes)?, "Filecoin's verifier rejects a proof");
        }
        Ok(time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::tests::fake_card::Behaviour;
    use crate::engine::tests::{circuit, settings, start};
    use crate::filecoin::Kind;

    /// The fake card's proofs are for a made-up key, so Filecoin's verifier cannot judge them.
    const ACCEPTS: Judge = |_, _| Ok(true);

    #[tokio::test(flavor = "multi_thread")]
    async fn a_fault_fails_the_trial_although_the_engine_has_mended_it_and_so_does_a_rejected_proof() {
        let (engine, [card]) = start(settings(), [80]);
        let trial = |judge| run(&engine, circuit(Kind::WindowPoSt), Duration::ZERO, judge);
        for fault in [Behaviour::Crash, Behaviour::WrongSum] {
            card.state().script.push_back(fault);
            assert!(trial(ACCEPTS).await.unwrap_err().to_string().starts_with("the card had a fault: "));
        }
        assert_eq!(engine.status().total(|totals| totals.failed), 0);
        assert_eq!(trial(ACCEPTS).await.unwrap().proofs, 4);
        assert!(trial(|_, _| Ok(false)).await.unwrap_err().to_string().contains("rejects"));
    }
}
