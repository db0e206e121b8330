//! `outrigger dev audit`: compares our rows and witness with those of upstream's whole circuit.

use anyhow::ensure;
use clap::Args;

use crate::cli::terminal::progress::Progress;
use crate::filecoin::sample::Sample;
use crate::filecoin::{CircuitId, Statement};
use crate::r1cs::Fingerprint;

#[derive(Args)]
pub struct Options {
    /// Like porep-32g
    #[arg(long, value_name = "ID")]
    circuit: CircuitId,
    /// Chooses the request, and which of its partitions is compared
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

pub fn run(Options { circuit, seed }: Options) -> anyhow::Result<()> {
    let progress = Progress::new();
    progress.stage("making a request");
    let statement = Statement::read(&Sample::new(circuit, seed).request()?)?;
    let partition = (seed % statement.partitions() as u64) as usize;
    progress.stage(&format!("hashing partition {partition} of {circuit}, both ways"));
    let ours = || {
        // The recorder is under test too, so this is never a saved template.
        let template = circuit.template()?;
        statement
            .witness(partition, template.layout(), &|| false)
            .map(|witness| Fingerprint::of_template(&template, &witness))
    };
    let (ours, upstreams) = rayon::join(ours, || Fingerprint::of_circuit(statement.upstream_circuit(partition)?));
    let ours = ours?;
    let upstreams = upstreams?;
    drop(progress);
    for (name, Fingerprint { rows, inputs, aux, row_hash, density_hash, witness_hash }) in
        [("Outrigger", &ours), ("upstream", &upstreams)]
    {
        println!(
            "{name}: {rows} rows, {inputs} inputs, {aux} aux\n  rows     {row_hash}\n  density  {density_hash}\n  witness  {witness_hash}"
        );
    }
    ensure!(ours == upstreams, "{circuit} DIFFERS from upstream's circuit");
    println!("{circuit} equals upstream's circuit");
    Ok(())
}
