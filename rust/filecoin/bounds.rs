//! The limits within which a request is parsed, so that its parsed form is never much larger than the request.
//!
//! Each list may be as long as the largest circuit needs. Whether it has the right length for its own circuit is
//! checked later, with a better message.

use std::marker::PhantomData;
use std::ops::RangeInclusive;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::failure::Result;

/// This is more than a WindowPoSt partition has sectors.
pub const MAX_VANILLA_PROOFS: usize = 10_000;
/// For any string in a PoRep's JSON but `Phase1Out`.
const MAX_STRING_BYTES: usize = 16 << 10;

/// Makes a function for serde's `deserialize_with` of each line.
macro_rules! lists {
    ($($name:ident: $lengths:expr, $noun:literal;)+) => {
        $(pub fn $name<'de, T: Deserialize<'de>, D: Deserializer<'de>>(from: D) -> Result<Vec<T>, D::Error> {
            from.deserialize_seq(List { lengths: $lengths, noun: $noun, item: PhantomData })
        })+
    };
}

lists! {
    vanilla_proofs: 0..=MAX_VANILLA_PROOFS, "vanilla proofs";
    // A level with no sibling would take several times more bytes in memory than in a request.
    siblings: 1..=7, "siblings";
    levels: 0..=31, "levels";
    porep_partitions: 0..=126, "partitions";
    porep_challenges: 0..=18, "challenges";
    parents: 0..=8, "parents";
    layers: 0..=11, "layers";
    apex_leaves: 0..=128, "apex leaves";
    snap_challenges: 0..=86, "challenges";
    sector_proofs: 0..=1, "sector";
    post_paths: 0..=66, "paths";
}

struct List<T> {
    lengths: RangeInclusive<usize>,
    noun: &'static str,
    item: PhantomData<T>,
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
    type Value = Vec<T>;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match (self.lengths.start(), self.lengths.end()) {
            (0, most) => write!(out, "at most {most} {}", self.noun),
            (least, most) => write!(out, "{least} to {most} {}", self.noun),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
        let check = |len| if self.lengths.contains(&len) { Ok(len) } else { Err(A::Error::invalid_length(len, &self)) };
        // Bincode states a list's length, and JSON does not.
        let mut items = Vec::with_capacity(list.size_hint().map_or(Ok(0), check)?);
        while let Some(item) = list.next_element()? {
            check(items.len() + 1)?;
            items.push(item);
        }
        check(items.len())?;
        items.shrink_to_fit();
        Ok(items)
    }
}

/// Refuses JSON with a long string anywhere but after the key `Phase1Out`. The parser would quote that string in its
/// error, with up to six bytes for each of the string's.
pub fn require_short_strings(name: &str, json: &[u8]) -> Result<()> {
    let mut opened_at = None;
    let mut escaped = None;
    let mut last_string = 0..0;
    let mut check = |string: std::ops::Range<usize>| {
        let key = std::mem::replace(&mut last_string, string.clone());
        let is_phase1 = || {
            json[key.clone()].eq_ignore_ascii_case(b"Phase1Out")
                && json[key.end + 1..string.start - 1].trim_ascii() == b":"
        };
        require!(
            string.len() <= MAX_STRING_BYTES || is_phase1(),
            Input,
            "{name} is malformed: the string at byte {} is longer than {MAX_STRING_BYTES} bytes",
            string.start
        );
        Ok(())
    };
    for position in memchr::memchr2_iter(b'"', b'\\', json) {
        match (json[position], opened_at) {
            _ if escaped == Some(position) => {}
            (b'\\', _) => escaped = Some(position + 1),
            (_, None) => opened_at = Some(position + 1),
            (_, Some(start)) => {
                check(start..position)?;
                opened_at = None;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_phase1_may_be_a_long_string() {
        let accepts =
            |json: &str| require_short_strings("it", json.replace('@', &"x".repeat(20_000)).as_bytes()).is_ok();
        let allowed = [r#"{"phase1out" : "@\/@"}"#, r#"{"a\"\\": 1, "Phase1Out":"@"}"#, r#"["", @]"#];
        let refused = [r#""@""#, r#"{"@": 1}"#, r#"{"SectorNum": "\"@"}"#, r#"{"Phase1Out": 1, "@": 2}"#];
        assert_eq!((allowed.map(accepts), refused.map(accepts)), ([true; 3], [false; 4]));
    }
}
