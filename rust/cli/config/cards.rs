//! `gpus.devices`: which cards the daemon uses, and for which kinds of proof.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use serde::Deserialize;

use super::values;
use crate::filecoin::Kind;
use crate::gpu::Identity;

/// One entry of `gpus.devices`.
#[derive(Debug, PartialEq, Eq)]
pub enum DeviceEntry {
    /// A card that is named several times in this way is still one device.
    Card(CardName),
    /// Each table is a device of its own, even if another entry names the same card.
    Table(DeviceTable),
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeviceTable {
    #[serde(deserialize_with = "values::card")]
    card: CardName,
    #[serde(default = "all_kinds", deserialize_with = "values::kinds")]
    kinds: Vec<Kind>,
    #[serde(default, deserialize_with = "values::memory_limit")]
    vram_limit: Option<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum CardName {
    Ordinal(usize),
    /// A whole UUID, or as much of its start as tells the cards apart.
    UuidPrefix(String),
}

/// An entry whose card has been found on this host.
#[derive(Debug, PartialEq, Eq)]
pub struct ChosenDevice {
    pub ordinal: usize,
    pub kinds: Vec<Kind>,
    pub vram_limit: Option<u64>,
}

impl ChosenDevice {
    fn unrestricted(ordinal: usize) -> Self {
        Self { ordinal, kinds: all_kinds(), vram_limit: None }
    }
}

fn all_kinds() -> Vec<Kind> {
    Kind::ALL.into()
}

/// The devices, in the order of their cards. If there are no entries, each card is one device.
pub fn choose(entries: &[DeviceEntry], cards: &[Identity]) -> anyhow::Result<Vec<ChosenDevice>> {
    if entries.is_empty() {
        return Ok((0..cards.len()).map(ChosenDevice::unrestricted).collect());
    }
    let mut devices = Vec::new();
    let mut named_cards = BTreeSet::new();
    for entry in entries {
        match entry {
            DeviceEntry::Card(card) => {
                let ordinal = find_ordinal(card, cards)?;
                if named_cards.insert(ordinal) {
                    devices.push(ChosenDevice::unrestricted(ordinal));
                }
            }
            DeviceEntry::Table(DeviceTable { card, kinds, vram_limit }) => {
                let ordinal = find_ordinal(card, cards)?;
                devices.push(ChosenDevice { ordinal, kinds: kinds.clone(), vram_limit: *vram_limit });
            }
        }
    }
    devices.sort_by_key(|device| device.ordinal);
    Ok(devices)
}

/// Whether any device would take this kind of proof.
pub fn take(entries: &[DeviceEntry], kind: Kind) -> bool {
    let takes = |entry: &DeviceEntry| match entry {
        DeviceEntry::Card(_) => true,
        DeviceEntry::Table(table) => table.kinds.contains(&kind),
    };
    entries.is_empty() || entries.iter().any(takes)
}

fn find_ordinal(name: &CardName, cards: &[Identity]) -> anyhow::Result<usize> {
    let shown = match name {
        CardName::Ordinal(ordinal) => ordinal.to_string(),
        CardName::UuidPrefix(prefix) => format!("{prefix:?}"),
    };
    let has_name = |&ordinal: &usize| match name {
        CardName::Ordinal(wanted) => ordinal == *wanted,
        CardName::UuidPrefix(prefix) => cards[ordinal].uuid.to_lowercase().starts_with(&prefix.to_lowercase()),
    };
    let found: Vec<usize> = (0..cards.len()).filter(has_name).collect();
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

    fn chosen(devices: &str) -> anyhow::Result<Vec<ChosenDevice>> {
        let cards =
            ["GPU-aa11", "GPU-aa22", "GPU-bb33"].map(|uuid| Identity { uuid: uuid.into(), ..Identity::default() });
        choose(&Config::parse(format!("[gpus]\ndevices = {devices}").into())?.devices, &cards)
    }

    #[test]
    fn cards_are_named_by_ordinal_or_uuid_and_each_table_is_a_device() {
        let any = ChosenDevice::unrestricted;
        assert_eq!(chosen("[]").unwrap(), [any(0), any(1), any(2)]);
        assert_eq!(chosen(r#"["gpu-BB", 1, "1", "GPU-aa22"]"#).unwrap(), [any(1), any(2)]);
        let for_posts =
            ChosenDevice { ordinal: 0, kinds: vec![Kind::WindowPoSt, Kind::WinningPoSt], vram_limit: Some(8 << 30) };
        let tables = r#"[{ card = 0 }, { Card = "GPU-aa1", kinds = ["WPoSt", "winning"], vram_limit = "8GiB" }]"#;
        assert_eq!(chosen(tables).unwrap(), [any(0), for_posts]);
        assert_eq!(chosen("{ card = 2 }").unwrap(), [any(2)]);
    }

    #[test]
    fn a_wrong_entry_is_explained() {
        for (devices, words) in [
            ("[3]", "no card 3 (gpus.devices): CUDA shows 0 (GPU-aa11), 1"),
            (r#"["GPU-aa"]"#, "2 cards start with"),
            (r#"["first"]"#, "an ordinal or a UUID"),
            (r#"[{ card = 0, kinds = ["post"] }]"#, "porep, snap, wpost or winning"),
            ("[{ card = 0, kinds = [] }]", "at least one"),
            (r#"[{ card = 0, vram = "1GiB" }]"#, "unknown field `vram`, expected one of `card`, `kinds`, `vram_limit`"),
            (r#"[{ kinds = "snap" }]"#, "missing field `card`"),
            ("{ card = 0, vram_limit = 24 }", "vram_limit = 24: it must be"),
        ] {
            let error = format!("{:#}", chosen(devices).unwrap_err());
            assert!(error.contains(words), "{error}");
        }
    }
}
