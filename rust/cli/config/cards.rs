//! Which cards the daemon uses, and for what.

use anyhow::{Context, ensure};

use crate::filecoin::Kind;
use crate::gpu::Identity;

/// One entry of `gpus.devices`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    pub card: CardName,
    /// Set by a table. Each table is a device of its own, even on the same card.
    pub terms: Option<Terms>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CardName {
    Ordinal(usize),
    /// Or enough of its start.
    Uuid(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    pub kinds: Vec<Kind>,
    pub vram_limit: Option<u64>,
}

impl Default for Terms {
    fn default() -> Self {
        Self { kinds: Kind::ALL.into(), vram_limit: None }
    }
}

/// Each device's ordinal and terms. With no choice, every card is one.
pub fn choose(choices: &[Choice], cards: &[Identity]) -> anyhow::Result<Vec<(usize, Terms)>> {
    let mut chosen = Vec::new();
    for Choice { card, terms } in choices {
        let device = (ordinal(card, cards)?, terms.clone());
        if terms.is_some() || !chosen.contains(&device) {
            chosen.push(device);
        }
    }
    if choices.is_empty() {
        chosen.extend((0..cards.len()).map(|ordinal| (ordinal, None)));
    }
    chosen.sort_by_key(|&(ordinal, _)| ordinal);
    Ok(chosen.into_iter().map(|(ordinal, terms)| (ordinal, terms.unwrap_or_default())).collect())
}

fn ordinal(name: &CardName, cards: &[Identity]) -> anyhow::Result<usize> {
    let (shown, found): (String, Vec<usize>) = match name {
        &CardName::Ordinal(ordinal) => (ordinal.to_string(), (ordinal..cards.len()).take(1).collect()),
        CardName::Uuid(start) => {
            let is_it = |&ordinal: &usize| cards[ordinal].uuid.to_lowercase().starts_with(&start.to_lowercase());
            (format!("{start:?}"), (0..cards.len()).filter(is_it).collect())
        }
    };
    ensure!(found.len() < 2, "the UUIDs of {} cards start with {shown}", found.len());
    found.first().copied().with_context(|| {
        let all: Vec<String> =
            cards.iter().enumerate().map(|(ordinal, card)| format!("{ordinal} ({})", card.uuid)).collect();
        let hint = std::env::var_os("CUDA_VISIBLE_DEVICES").map_or("", |_| ", by CUDA_VISIBLE_DEVICES");
        format!("there is no card {shown} (gpus.devices): CUDA shows {}{hint}", all.join(", "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::config::Config;

    fn chosen(devices: &str) -> anyhow::Result<Vec<(usize, Terms)>> {
        let cards = ["GPU-aa11", "GPU-aa22", "GPU-bb33"].map(|uuid| Identity {
            total_bytes: 0,
            uuid: uuid.into(),
            pci_address: "".into(),
        });
        choose(&Config::parse(format!("[gpus]\ndevices = {devices}").into())?.devices, &cards)
    }

    #[test]
    fn cards_go_by_ordinal_or_uuid_and_each_table_is_a_device() {
        let any = |ordinal| (ordinal, Terms::default());
        assert_eq!(chosen("[]").unwrap(), [any(0), any(1), any(2)]);
        assert_eq!(chosen(r#"["gpu-BB", 1, "1", "GPU-aa22"]"#).unwrap(), [any(1), any(2)]);
        let for_posts = Terms { kinds: vec![Kind::WindowPoSt, Kind::WinningPoSt], vram_limit: Some(8 << 30) };
        let tables = r#"[{ card = 0 }, { Card = "GPU-aa1", kinds = ["WPoSt", "winning"], vram_limit = "8GiB" }]"#;
        assert_eq!(chosen(tables).unwrap(), [any(0), (0, for_posts)]);
        assert_eq!(chosen("{ card = 2 }").unwrap(), [any(2)]);
    }

    #[test]
    fn a_wrong_choice_is_explained() {
        for (devices, words) in [
            ("[3]", "no card 3 (gpus.devices): CUDA shows 0 (GPU-aa11), 1"),
            (r#"["GPU-aa"]"#, "2 cards start with"),
            (r#"["first"]"#, "an ordinal or a UUID"),
            (r#"[{ card = 0, kinds = ["post"] }]"#, "porep, snap, wpost or winning"),
            ("[{ card = 0, kinds = [] }]", "at least one"),
            (r#"[{ card = 0, vram = "1GiB" }]"#, r#""vram" is not card, kinds or vram_limit"#),
            (r#"[{ kinds = "snap" }]"#, "must name its card"),
        ] {
            let error = format!("{:#}", chosen(devices).unwrap_err());
            assert!(error.contains(words), "{error}");
        }
    }
}
