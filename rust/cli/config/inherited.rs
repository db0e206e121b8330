//! Variables that an operator may have set for another prover, and what each does here.

use std::collections::BTreeMap;

/// bellperson and its helpers read these to choose cards and threads.
const IGNORED_PREFIXES: [&str; 5] = ["BELLMAN_", "BELLPERSON_", "EC_GPU_", "RUST_GPU_TOOLS_", "GPU_DEVICE_ORDINAL"];
const IGNORED: Effect = Effect {
    description: "has no effect on Outrigger's proving",
    advice: Some("remove it; daemon.backend, gpus.devices and synthesis.threads choose what proves"),
};

const OBEYED: [(&str, Effect); 5] = [
    (
        "RAYON_NUM_THREADS",
        Effect {
            description: "limits the threads for loading and the CPU backup and, unless synthesis.threads is set, for synthesis",
            advice: Some("remove it, unless that is meant"),
        },
    ),
    (
        "CUDA_VISIBLE_DEVICES",
        Effect { description: "limits the cards, and renumbers them for gpus.devices", advice: None },
    ),
    ("CUDA_LAUNCH_BLOCKING", Effect { description: "can make proofs slower", advice: Some("remove it") }),
    (
        "CUDA_FORCE_PTX_JIT",
        Effect { description: "can make the driver compile the kernels", advice: Some("remove it") },
    ),
    (
        "OUTRIGGER_IMITATE",
        Effect { description: "makes proofs slower, and is for developers", advice: Some("remove it") },
    ),
];

#[derive(Clone, Copy)]
struct Effect {
    description: &'static str,
    advice: Option<&'static str>,
}

/// One variable's line for the log or the doctor. It has advice if the variable is probably a mistake.
pub struct Note {
    pub text: String,
    pub advice: Option<&'static str>,
}

fn effect_of(name: &str) -> Option<Effect> {
    let obeyed = OBEYED.iter().find(|(known, _)| *known == name).map(|&(_, effect)| effect);
    obeyed.or(IGNORED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)).then_some(IGNORED))
}

/// Those of this process, with their values.
pub fn variables() -> BTreeMap<String, String> {
    let all = std::env::vars_os().map(|(name, value)| (name.display().to_string(), value.display().to_string()));
    all.filter(|(name, _)| effect_of(name).is_some()).collect()
}

pub fn notes(variables: &BTreeMap<String, String>) -> impl Iterator<Item = Note> {
    variables.iter().filter_map(|(name, value)| {
        let Effect { description, advice } = effect_of(name)?;
        Some(Note { text: format!("{}={value:?} {description}", name.escape_debug()), advice })
    })
}
