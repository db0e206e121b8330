//! The parsers that the keys name in `deserialize_with`. They take values as people write them: with spaces around,
//! in any letter case, numbers with or without quotes, and one value in place of a list.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytesize::ByteSize;
use clap::ValueEnum;
use nix::unistd::User;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use toml::{Table, Value};

use super::BackendKind;
use super::cards::{CardName, DeviceEntry};
use crate::failure::plain;
use crate::filecoin::{CircuitId, Kind};
use crate::rpc::{Address, MAX_REQUEST_BYTES};

/// A smaller amount of memory is surely a number that lacks its unit, like 24 for 24 GiB.
const MIN_MEMORY_BYTES: u64 = 1 << 20;

/// Fills in a struct. An error names the key, its value and the cause.
pub fn from_table<T: DeserializeOwned>(table: &Table) -> anyhow::Result<T> {
    // A `Table` is a deserializer too, but one that would pass off a date or a time as a string.
    let text = table.to_string();
    serde_path_to_error::deserialize(toml::Deserializer::parse(&text)?).map_err(|error| {
        let key = error.path().to_string();
        let cause = anyhow!("{}", error.inner().message());
        match table.get(&key) {
            Some(value) => cause.context(format!("{key} = {value}")),
            None => cause,
        }
    })
}

pub fn addresses<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Address>, D::Error> {
    with_list(input, |value| text(value)?.parse().map_err(plain))
}

/// `None` for the empty string.
pub fn tcp_address<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Address>, D::Error> {
    with_value(input, |value| match text(value)? {
        "" => Ok(None),
        text => match text.parse() {
            Ok(address @ Address::Tcp(_)) => Ok(Some(address)),
            _ => bail!("it must be HOST:PORT"),
        },
    })
}

/// `None` for the empty string.
pub fn optional_text<'de, T: From<String>, D: Deserializer<'de>>(input: D) -> Result<Option<T>, D::Error> {
    with_value(input, |value| Ok(Some(text(value)?).filter(|text| !text.is_empty()).map(|text| text.to_owned().into())))
}

pub fn optional_boolean<'de, D: Deserializer<'de>>(input: D) -> Result<Option<bool>, D::Error> {
    boolean(input).map(Some)
}

pub fn boolean<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    with_value(input, |value| value.as_bool().context("it must be true or false"))
}

pub fn count<'de, const MIN: usize, const MAX: usize, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<usize>, D::Error> {
    with_value(input, |value| number(value, MIN, MAX).map(Some))
}

pub fn backend<'de, D: Deserializer<'de>>(input: D) -> Result<Option<BackendKind>, D::Error> {
    with_value(input, |value| {
        BackendKind::from_str(text(value)?, true).ok().context("it must be cuda or cpu").map(Some)
    })
}

pub fn is_json<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    with_value(input, |value| match text(value)?.to_ascii_lowercase().as_str() {
        "json" => Ok(true),
        "" | "text" | "plain" | "pretty" => Ok(false),
        _ => bail!("it must be text or json"),
    })
}

/// The ids of users that are given by name or by number.
pub fn users<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u32>, D::Error> {
    with_list(input, |value| {
        if let Ok(id) = number(value, 0, u32::MAX as usize) {
            return Ok(id as u32);
        }
        let name = text(value).context("a user is a name or a number")?;
        Ok(User::from_name(name)?.with_context(|| format!("this host has no user {name:?}"))?.uid.as_raw())
    })
}

pub fn circuits<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<CircuitId>, D::Error> {
    with_list(input, |value| text(value)?.parse().map_err(plain))
}

pub fn request_size<'de, D: Deserializer<'de>>(input: D) -> Result<Option<usize>, D::Error> {
    with_value(input, |value| match size(value)? as usize {
        bytes @ 1024..=MAX_REQUEST_BYTES => Ok(Some(bytes)),
        _ => bail!("it must be from 1 KiB to 1 GiB"),
    })
}

pub fn memory_limit<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    with_value(input, parse_memory_limit)
}

/// A size in bytes, or `None` for "auto", the empty string or 0.
pub fn parse_memory_limit(value: &Value) -> anyhow::Result<Option<u64>> {
    if is_auto(value) {
        return Ok(None);
    }
    match size(value)? {
        0 => Ok(None),
        bytes @ MIN_MEMORY_BYTES.. => Ok(Some(bytes)),
        _ => bail!("it must be \"auto\" or at least 1 MiB, with its unit, like \"24GiB\""),
    }
}

pub fn margin<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    with_value(input, |value| margin_size(value).map(Some))
}

/// `None` for "auto" or the empty string.
pub fn margin_or_auto<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    with_value(input, |value| if is_auto(value) { Ok(None) } else { margin_size(value).map(Some) })
}

pub fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    with_value(input, |value| time(value).map(Some))
}

pub fn duration_or_never<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    with_value(input, |value| match value.as_str() {
        Some(text) if text.trim().eq_ignore_ascii_case("never") => Ok(None),
        _ => time(value).map(Some),
    })
}

pub fn time_limit<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    with_value(input, |value| {
        let limit = time(value)?;
        ensure!(limit.as_secs() >= 1, "it must be at least a second");
        Ok(Some(limit))
    })
}

pub fn device_entries<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<DeviceEntry>, D::Error> {
    with_list(input, |value| match value {
        Value::Table(table) => {
            let lower_case = table.iter().map(|(key, value)| (key.to_lowercase(), value.clone()));
            from_table(&lower_case.collect()).map(DeviceEntry::Table)
        }
        name => card_name(name).map(DeviceEntry::Card),
    })
}

pub fn card<'de, D: Deserializer<'de>>(input: D) -> Result<CardName, D::Error> {
    with_value(input, card_name)
}

/// At least one kind of proof.
pub fn kinds<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Kind>, D::Error> {
    let kinds = with_list(input, |value| {
        let name = text(value)?;
        let kind = Kind::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name));
        kind.context("a kind is porep, snap, wpost or winning")
    })?;
    if kinds.is_empty() { Err(D::Error::custom("it must name at least one kind")) } else { Ok(kinds) }
}

/// Takes a value of any type from serde, and leaves it to `parse` to say what is wrong with it.
fn with_value<'de, T, D: Deserializer<'de>>(
    input: D,
    parse: impl FnOnce(&Value) -> anyhow::Result<T>,
) -> Result<T, D::Error> {
    parse(&Value::deserialize(input)?).map_err(|error| D::Error::custom(format_args!("{error:#}")))
}

/// A lone value stands for a list of one.
fn with_list<'de, T, D: Deserializer<'de>>(
    input: D,
    parse_item: impl Fn(&Value) -> anyhow::Result<T>,
) -> Result<Vec<T>, D::Error> {
    with_value(input, |value| {
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(parse_item).collect()
    })
}

fn text(value: &Value) -> anyhow::Result<&str> {
    value.as_str().map(str::trim).context("it must be a string in quotes")
}

fn number(value: &Value, min: usize, max: usize) -> anyhow::Result<usize> {
    let number = match value {
        Value::Integer(number) => usize::try_from(*number).ok(),
        value => text(value).ok().and_then(|text| text.parse().ok()),
    };
    number
        .filter(|number| (min..=max).contains(number))
        .with_context(|| format!("it must be a whole number from {min} to {max}"))
}

/// A bare number is bytes.
fn size(value: &Value) -> anyhow::Result<u64> {
    let bytes = match value {
        Value::Integer(bytes) => u64::try_from(*bytes).ok(),
        value => text(value).ok().and_then(|text| text.parse().ok()).map(|ByteSize(bytes)| bytes),
    };
    bytes.context("it must be a size, like \"256MiB\" or \"1 GB\"")
}

/// An amount of memory to leave free, which may be 0.
fn margin_size(value: &Value) -> anyhow::Result<u64> {
    match size(value)? {
        bytes @ (0 | MIN_MEMORY_BYTES..) => Ok(bytes),
        _ => bail!("it must be 0 or at least 1 MiB, with its unit, like \"2GiB\""),
    }
}

fn is_auto(value: &Value) -> bool {
    text(value).is_ok_and(|text| text.is_empty() || text.eq_ignore_ascii_case("auto"))
}

/// A bare number is seconds.
fn time(value: &Value) -> anyhow::Result<Duration> {
    let seconds = number(value, 0, u32::MAX as usize).ok().map(|seconds| Duration::from_secs(seconds as u64));
    let time = seconds.or_else(|| humantime::parse_duration(&text(value).ok()?.to_lowercase()).ok());
    time.filter(|time| time.as_secs() <= u32::MAX.into()).context("it must be a time, like \"30s\" or \"5m\"")
}

fn card_name(value: &Value) -> anyhow::Result<CardName> {
    match (number(value, 0, 255), text(value)) {
        (Ok(ordinal), _) => Ok(CardName::Ordinal(ordinal)),
        (_, Ok(uuid)) if uuid.to_lowercase().starts_with("gpu-") => Ok(CardName::UuidPrefix(uuid.into())),
        _ => bail!("a card is an ordinal or a UUID, like 0 or \"GPU-1b2c\""),
    }
}
