//! Turns a file's bytes into text.

use encoding_rs::UTF_8;

use crate::failure::Result;

/// Reads UTF-8, with or without a byte order mark, and UTF-16 with one.
pub fn decode(bytes: Vec<u8>) -> Result<String> {
    let (text, encoding, is_malformed) = UTF_8.decode(&bytes);
    if is_malformed {
        let line =
            1 + text.chars().take_while(|&it| it != char::REPLACEMENT_CHARACTER).filter(|&it| it == '\n').count();
        return Err(failure!(Input, "line {line} is not {} text", encoding.name()));
    }
    Ok(text.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utf8_and_marked_utf16_read_alike() {
        for bytes in [&b"\xc3\xa9!"[..], b"\xef\xbb\xbf\xc3\xa9!", b"\xff\xfe\xe9\0!\0", b"\xfe\xff\0\xe9\0!"] {
            assert_eq!(decode(bytes.to_vec()).unwrap(), "é!");
        }
        for empty in [&b""[..], b"\xef\xbb\xbf", b"\xff\xfe"] {
            assert_eq!(decode(empty.to_vec()).unwrap(), "");
        }
    }

    #[test]
    fn an_error_names_the_line_and_the_encoding() {
        for (bytes, message) in [
            (&b"a\n\xe9!\n"[..], "line 2 is not UTF-8 text"),
            (b"\xff\xfea\0\n\0\0\xd8!\0", "line 2 is not UTF-16LE text"),
            (b"\xff\xfea\0\n", "line 1 is not UTF-16LE text"),
            (b"\xfe\xff\0a\xdc\0", "line 1 is not UTF-16BE text"),
        ] {
            assert_eq!(decode(bytes.to_vec()).unwrap_err().message, message);
        }
    }
}
