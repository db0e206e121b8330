//! Jobs of many partitions, as production has them. Each is several WindowPoSts joined into one statement.

use super::fake_card::Behaviour::*;
use super::fake_files::parameters;
use super::stepped::SteppedEngine;
use super::*;
use crate::engine::Caller;
use crate::engine::job::{Delivery, pipeline};
use crate::filecoin::Statement;
use crate::groth16::{MAX_BATCH, PROOF_BYTES};

/// Proves a job whose partitions all differ, and checks that each proof is in its partition's place.
async fn prove_partitions(stepped: &mut SteppedEngine, count: usize) {
    let statement = Arc::new(Statement::joined((0..count).map(|seed| Statement::read(&window(seed as u64)).unwrap())));
    let engine = stepped.engine.clone();
    let place = engine.shared.admission.take_place(Kind::WindowPoSt).unwrap();
    let (job, _) = engine.jobs.add(Caller::default(), &place, Delivery::Awaited);
    let proofs = stepped.drive(pipeline::prove_statement(&engine.shared, &job, statement.clone())).await.unwrap();

    let key = &parameters(statement.circuit).key;
    let (proofs, rest) = proofs.as_chunks::<PROOF_BYTES>();
    assert!(proofs.len() == count && rest.is_empty());
    for (partition, proof) in proofs.iter().enumerate() {
        assert!(key.accepts(proof, statement.public_inputs(partition)), "{partition}");
        assert!(!key.accepts(proof, statement.public_inputs((partition + 1) % count)), "{partition}");
    }
    assert_eq!(job.status().partitions_done(), count);
    assert!(engine.shared.scheduler.has_no_work());
}

#[tokio::test(start_paused = true)]
async fn only_the_bad_partitions_of_ten_are_redone() {
    let (mut stepped, [card]) = SteppedEngine::with_cards([80]);
    card.state().script =
        [Correct, Correct, WrongSum, Correct, Correct, Correct, WrongSum, Correct, Correct, WrongSum].into();
    prove_partitions(&mut stepped, 10).await;
    assert_eq!(card.state().quotients.len(), 13);
    assert_eq!(stepped.engine.status().retries, 3);
    assert_eq!(faults(&stepped.engine, 0), [0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_card_that_errs_in_some_partitions_leaves_them_to_the_other() {
    let (mut stepped, [bad, good]) = SteppedEngine::with_cards([80, 80]);
    let engine = stepped.engine.clone();
    stepped.drive(engine.preload(circuit(Kind::WindowPoSt))).await.unwrap();
    // The cards take turns, so the first gets every quotient and the second every wide sum.
    bad.state().script = (0..99).map(|turn| if turn % 4 == 2 { WrongSum } else { Correct }).collect();
    prove_partitions(&mut stepped, 10).await;
    // Each proves partition 2 alone, which shows who has erred, and partition 6 goes to the good card.
    assert_eq!([&bad, &good].map(|card| card.state().quotients.len()), [11, 2]);
    assert_eq!([0, 1].map(|device| faults(&engine, device)), [[0, 1, 0], [0, 0, 0]]);
    assert_eq!(engine.status().retries, 2);
}

#[tokio::test(start_paused = true)]
async fn more_partitions_than_one_batch_are_proved_in_order_with_a_redo_in_a_later_batch() {
    let (mut stepped, [card]) = SteppedEngine::with_cards([80]);
    let engine = stepped.engine.clone();
    stepped.drive(engine.preload(circuit(Kind::WindowPoSt))).await.unwrap();
    let count = 2 * MAX_BATCH + 3;
    card.state().script =
        (0..count).map(|partition| if [17, 20].contains(&partition) { WrongSum } else { Correct }).collect();
    prove_partitions(&mut stepped, count).await;
    assert_eq!(card.state().quotients.len(), count + 2);
    // Three bit sums for each of the three batches and the two redos.
    assert_eq!(card.state().finished.iter().filter(|(_, work)| work.name() == "bit_sums").count(), 3 * 5);
}
