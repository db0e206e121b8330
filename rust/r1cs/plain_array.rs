//! Serde for a long array of plain data, as pieces of its own bytes. Element by element, a large template would take
//! seconds. The bytes are in this machine's order, and only the same build may read them.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserializer, Serializer};
use serde_bytes::{ByteBuf, Bytes};

/// Each piece passes through a buffer on its way into the array, so it should fit the CPU's cache.
const PIECE_LEN: usize = 1 << 12;

pub fn serialize<T: Pod, S: Serializer>(array: &[T], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(array.chunks(PIECE_LEN).map(|piece| Bytes::new(bytemuck::cast_slice(piece))))
}

pub fn deserialize<'de, T: Pod, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_seq(Pieces(PhantomData))
}

struct Pieces<T>(PhantomData<T>);

impl<'de, T: Pod> Visitor<'de> for Pieces<T> {
    type Value = Vec<T>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("pieces that each hold whole elements")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut pieces: A) -> Result<Vec<T>, A::Error> {
        let mut array = Vec::new();
        array.try_reserve_exact(pieces.size_hint().unwrap_or(0).saturating_mul(PIECE_LEN)).map_err(Error::custom)?;
        while let Some(piece) = pieces.next_element::<ByteBuf>()? {
            if !piece.len().is_multiple_of(size_of::<T>()) {
                return Err(Error::invalid_length(piece.len(), &self));
            }
            array.extend(piece.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned::<T>));
        }
        array.shrink_to_fit();
        Ok(array)
    }
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Array<T: Pod>(#[serde(with = "super")] Vec<T>);

    #[test]
    fn an_array_of_any_number_of_pieces_comes_back() {
        for len in [0, 1, PIECE_LEN, 2 * PIECE_LEN + 7] {
            let array = Array((0..len as u64).map(|index| index << 32 | 7).collect());
            assert_eq!(bincode::deserialize::<Array<u64>>(&bincode::serialize(&array).unwrap()).unwrap(), array);
        }
    }

    #[test]
    fn a_part_of_an_element_is_refused() {
        let bytes = bincode::serialize(&Array(vec![1u32; 3])).unwrap();
        assert!(bincode::deserialize::<Array<u64>>(&bytes).unwrap_err().to_string().contains("whole elements"));
    }
}
