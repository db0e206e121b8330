//! The kinds of value that a key can have.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use nix::unistd::User;
use toml::Value;

use super::cards::{CardName, Choice, Terms};
use crate::filecoin::Kind;
use crate::rpc::{Address, MAX_REQUEST_BYTES};

pub fn text(value: &Value) -> anyhow::Result<&str> {
    value.as_str().map(str::trim).context("it must be a string in quotes")
}

pub fn optional_text(value: &Value) -> anyhow::Result<Option<&str>> {
    text(value).map(|text| Some(text).filter(|text| !text.is_empty()))
}

pub fn number(value: &Value, least: usize, most: usize) -> anyhow::Result<usize> {
    let number = value
        .as_integer()
        .and_then(|number| usize::try_from(number).ok())
        .or_else(|| value.as_str()?.trim().parse().ok());
    number
        .filter(|number| (least..=most).contains(number))
        .with_context(|| format!("it must be a whole number from {least} to {most}"))
}

/// A lone value stands for a list of one.
pub fn list<T>(value: &Value, item: impl Fn(&Value) -> anyhow::Result<T>) -> anyhow::Result<Vec<T>> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(item).collect()
}

pub fn is_json(value: &Value) -> anyhow::Result<bool> {
    match text(value)?.to_ascii_lowercase().as_str() {
        "json" => Ok(true),
        "" | "text" | "plain" | "pretty" => Ok(false),
        _ => bail!("it must be text or json"),
    }
}

pub fn endpoint(text: &str) -> anyhow::Result<Address> {
    text.parse().ok().filter(|address| matches!(address, Address::Tcp(_))).context("it must be HOST:PORT")
}

/// A name, or a number.
pub fn user(value: &Value) -> anyhow::Result<u32> {
    if let Ok(number) = number(value, 0, u32::MAX as usize) {
        return Ok(number as u32);
    }
    let name = text(value).context("a user is a name or a number")?;
    Ok(User::from_name(name)?.with_context(|| format!("this host has no user {name:?}"))?.uid.as_raw())
}

pub fn request_size(value: &Value) -> anyhow::Result<usize> {
    match size(value)? as usize {
        bytes @ 1024..=MAX_REQUEST_BYTES => Ok(bytes),
        _ => bail!("it must be from 1 KiB to 1 GiB"),
    }
}

pub fn size(value: &Value) -> anyhow::Result<u64> {
    let bytes = match value {
        Value::Integer(bytes) => u64::try_from(*bytes).ok(),
        value => {
            value.as_str().and_then(|text| text.trim().parse::<bytesize::ByteSize>().ok()).map(|size| size.as_u64())
        }
    };
    bytes.context("it must be a size, like \"256MiB\" or \"1 GB\"")
}

/// A size, or `None` for "auto" or 0. A bare 24 is surely not meant as bytes.
pub fn memory_limit(value: &Value) -> anyhow::Result<Option<u64>> {
    if value.as_str().is_some_and(|text| ["", "auto"].contains(&text.trim().to_lowercase().as_str())) {
        return Ok(None);
    }
    let bytes = size(value)?;
    ensure!(bytes == 0 || bytes >= 1 << 20, "it must be \"auto\" or at least 1 MiB, with its unit, like \"24GiB\"");
    Ok(Some(bytes).filter(|&bytes| bytes > 0))
}

/// Memory to leave alone.
pub fn margin(value: &Value) -> anyhow::Result<u64> {
    let bytes = size(value)?;
    ensure!(bytes == 0 || bytes >= 1 << 20, "it must be 0 or at least 1 MiB, with its unit, like \"2GiB\"");
    Ok(bytes)
}

/// A bare number is seconds.
pub fn duration(value: &Value) -> anyhow::Result<Duration> {
    let seconds = number(value, 0, u32::MAX as usize).ok().map(|seconds| Duration::from_secs(seconds as u64));
    let time = seconds.or_else(|| humantime::parse_duration(&value.as_str()?.trim().to_lowercase()).ok());
    time.filter(|time| time.as_secs() <= u32::MAX.into()).context("it must be a time, like \"30s\" or \"5m\"")
}

pub fn time_limit(value: &Value) -> anyhow::Result<Duration> {
    Some(duration(value)?).filter(|time| time.as_secs() >= 1).context("it must be at least a second")
}

pub fn card_choice(value: &Value) -> anyhow::Result<Choice> {
    let Some(table) = value.as_table() else {
        return Ok(Choice { card: card_name(value)?, terms: None });
    };
    let (mut card, mut terms) = (None, Terms::default());
    for (key, value) in table {
        match key.to_lowercase().as_str() {
            "card" => card = Some(card_name(value)?),
            "kinds" => terms.kinds = list(value, kind)?,
            "vram_limit" => terms.vram_limit = memory_limit(value).context("vram_limit")?,
            _ => bail!("{key:?} is not card, kinds or vram_limit"),
        }
    }
    ensure!(!terms.kinds.is_empty(), "kinds must name at least one");
    Ok(Choice { card: card.context("a table must name its card")?, terms: Some(terms) })
}

fn card_name(value: &Value) -> anyhow::Result<CardName> {
    let uuid = text(value).ok().filter(|text| text.to_lowercase().starts_with("gpu-"));
    let ordinal = number(value, 0, 255).ok().map(CardName::Ordinal);
    ordinal
        .or(uuid.map(|uuid| CardName::Uuid(uuid.into())))
        .context("a card is an ordinal or a UUID, like 0 or \"GPU-1b2c\"")
}

fn kind(value: &Value) -> anyhow::Result<Kind> {
    let name = text(value)?;
    Kind::ALL
        .into_iter()
        .find(|kind| kind.name().eq_ignore_ascii_case(name))
        .context("a kind is porep, snap, wpost or winning")
}
