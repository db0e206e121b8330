//! Gives one of the targets in `rust/fuzzing.rs` to libFuzzer. `run.sh` builds and starts it.

#![no_main]

use std::sync::OnceLock;

use outrigger::fuzzing::Target;

static TARGET: OnceLock<Target> = OnceLock::new();

libfuzzer_sys::fuzz_target!(
    init: {
        let variable = |name| std::env::var(name).expect("run.sh sets it");
        let target = TARGET.get_or_init(|| Target::named(&variable("FUZZ_TARGET")).expect("run.sh checks it"));
        for (index, seed) in (target.seeds)().iter().enumerate() {
            std::fs::write(format!("{}/seed-{index}", variable("FUZZ_CORPUS")), seed).expect("run.sh makes the folder");
        }
    },
    |input: &[u8]| {
        (TARGET.get().expect("it is set at the start").run)(input);
    }
);
