//! Prepared files that arrive, go and prove damaged while two devices work.

use super::fake_card::Behaviour::*;
use super::fake_card::Spoils;
use super::fake_files::Prepared::{self, *};
use super::*;
use crate::failure::Cause;
use crate::filecoin::Kind::PoRep;
use crate::groth16::Basis::{self, *};
use crate::groth16::Work;

struct TwoCards {
    engine: Arc<Engine>,
    cards: [FakeCard; 2],
    files: Arc<FakeFiles>,
}

impl TwoCards {
    fn new(prepared: Option<Prepared>) -> Self {
        let cards = [80, 24].map(FakeCard::new);
        let files = Arc::<FakeFiles>::default();
        files.folder().prepared = prepared;
        Self { engine: start_on(files.clone(), settings(), cards.iter().map(spec).collect()), cards, files }
    }

    /// Starts a job, and waits until one card is stalled in its quotient and the other has done the wide sums and the
    /// five bit sums.
    async fn half_way(&self) -> String {
        self.engine.preload(circuit(PoRep)).await.unwrap();
        self.cards.iter().for_each(|card| card.state().script.push_back(Stall));
        let job = self.engine.submit("", request(PoRep, 1)).unwrap().job_id;
        until(&self.engine, |_| self.finished().len() == 6 && self.cards.iter().any(|card| card.state().is_stalled))
            .await;
        self.cards.iter().for_each(|card| card.state().script.clear());
        job
    }

    async fn go_on(&self, job: &str) {
        self.cards.iter().for_each(|card| card.state().is_stalled = false);
        proved(&self.engine, job).await;
    }

    fn finished(&self) -> Vec<(Basis, Work)> {
        self.cards.iter().flat_map(|card| card.state().finished.clone()).collect()
    }

    /// Each partition has one task of wide sums.
    fn partitions_in(&self, basis: Basis) -> usize {
        self.finished().into_iter().filter(|task| *task == (basis, Work::WideSums)).count()
    }

    fn refusal(&self) -> String {
        self.engine.status().prepared_errors.into_values().collect()
    }

    fn faults(&self) -> u64 {
        self.engine.status().devices.iter().map(|device| device.fault_count()).sum()
    }

    async fn until_prepared_is(&self, expected: bool) {
        until(&self.engine, |status| status.circuits[0].prepared == expected).await;
    }
}

#[tokio::test]
async fn a_file_that_arrives_or_goes_in_the_middle_of_a_job_discards_its_sums() {
    for (before, after, basis) in [(None, Some(Sound(1)), Evaluation), (Some(Sound(1)), None, Coefficient)] {
        let host = TwoCards::new(before);
        let job = host.half_way().await;
        host.files.folder().prepared = after;
        host.until_prepared_is(after.is_some()).await;
        host.go_on(&job).await;
        // A sum of the old basis would have spoilt the proof, and caused a retry.
        assert_eq!((host.partitions_in(basis), host.engine.status().retries, host.faults()), (1, 0, 0), "{basis:?}");
        let has_one_prover_each = || host.cards.iter().all(|card| card.state().provers.len() == 1);
        until(&host.engine, |status| status.circuits[0].devices == 2 && has_one_prover_each()).await;
    }
}

#[tokio::test]
async fn damage_that_one_device_meets_in_the_middle_of_a_job_moves_both_to_the_params() {
    let host = TwoCards::new(Some(Sound(1)));
    let job = host.half_way().await;
    host.cards.iter().find(|card| !card.state().is_stalled).unwrap().state().script.push_back(BadPoint);
    let second = host.engine.submit("", request(PoRep, 2)).unwrap().job_id;
    host.until_prepared_is(false).await;
    host.go_on(&job).await;
    proved(&host.engine, &second).await;
    assert_eq!((host.partitions_in(Coefficient), host.engine.status().retries, host.faults()), (2, 0, 0));
    assert!(host.refusal().starts_with("porep.prepared is damaged"));

    host.files.folder().prepared = Some(Sound(2));
    host.until_prepared_is(true).await;
    assert_eq!(host.refusal(), "");
}

#[tokio::test]
async fn a_bad_file_is_named_and_no_card_is_blamed_with_or_without_the_params() {
    type Plant = fn(&TwoCards, &FakeCard);
    let flaws: [(Plant, &str); 3] = [
        (|host, _| host.files.folder().prepared = Some(Truncated(1)), "porep.prepared is truncated"),
        (|_, card| card.state().unloadable_file = Some(Evaluation), "porep.prepared is damaged: a point"),
        (|_, card| card.state().bad_file = Some(Evaluation), "porep.prepared is damaged: partition 0 does not verify"),
    ];
    for ((plant, words), lacks_params) in flaws.into_iter().flat_map(|flaw| [(flaw, false), (flaw, true)]) {
        let host = TwoCards::new(Some(Sound(1)));
        host.files.folder().lacks_params = lacks_params;
        host.cards.iter().for_each(|card| plant(&host, card));
        match host.engine.prove("", request(PoRep, 1)).await {
            Ok(_) => assert!(!lacks_params),
            Err(error) => {
                assert!(lacks_params && error.cause == Cause::Parameters && error.message.contains(words), "{error}")
            }
        }
        assert!(host.faults() == 0 && host.refusal().contains(words), "{words}: {}", host.refusal());
        host.files.folder().prepared = None;
        until(&host.engine, |status| status.prepared_errors.is_empty()).await;
    }
}

#[tokio::test]
async fn a_file_that_spoils_one_partition_of_four_gives_way_and_only_that_one_is_redone() {
    let card = FakeCard::new(80);
    let files = Arc::<FakeFiles>::default();
    files.folder().prepared = Some(Sound(1));
    files.folder().others.push("snap-8m".parse().unwrap());
    card.state().bad_file = Some(Evaluation);
    card.state().spoils = Spoils::First;
    let engine = start_on(files, settings(), vec![spec(&card)]);
    let request = Sample::new("snap-8m".parse().unwrap(), 1).request().unwrap();
    assert_eq!(engine.prove("", request).await.unwrap().bytes.len(), 4 * 192);
    let redone = card.state().finished.iter().filter(|&task| *task == (Coefficient, Work::Quotient)).count();
    let status = engine.status();
    assert_eq!((redone, status.devices[0].fault_count(), status.prepared_errors.len()), (1, 0, 1));
}

#[tokio::test]
async fn a_file_that_is_renamed_into_anothers_place_is_loaded_afresh() {
    let host = TwoCards::new(Some(Sound(1)));
    host.engine.preload(circuit(PoRep)).await.unwrap();
    host.files.folder().prepared = Some(Sound(2));
    until(&host.engine, |_| host.cards.iter().all(|card| card.state().loads.len() == 2)).await;
    host.engine.prove("", request(PoRep, 1)).await.unwrap();
    assert_eq!(host.partitions_in(Evaluation), 1);
}
