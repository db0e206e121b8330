//! Text files as editors and shells really save them.

use crate::failure::Result;

/// Reads UTF-8, with or without a byte order mark, and UTF-16 with one.
pub fn decode(mut bytes: Vec<u8>) -> Result<String> {
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            if bytes.starts_with(b"\xef\xbb\xbf") {
                bytes.drain(..3);
            }
            return String::from_utf8(bytes).map_err(|error| {
                let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
                failure!(Input, "line {line} is not UTF-8 text")
            });
        }
    };
    let units: Vec<u16> = bytes[2..].as_chunks().0.iter().map(|&pair| unit(pair)).collect();
    String::from_utf16(&units).map_err(|error| failure!(Input, "it is not UTF-16 text: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marked_encodings_read_alike() {
        for bytes in [&b"\xc3\xa9!"[..], b"\xef\xbb\xbf\xc3\xa9!", b"\xff\xfe\xe9\0!\0", b"\xfe\xff\0\xe9\0!"] {
            assert_eq!(decode(bytes.to_vec()).unwrap(), "é!");
        }
        assert!(decode(b"\xe9!".to_vec()).unwrap_err().message.contains("not UTF-8"));
    }
}
