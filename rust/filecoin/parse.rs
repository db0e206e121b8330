//! Reads the parts of a request, and says briefly what is wrong with them.

use serde::Deserialize;

use super::merkle::Node;
use crate::failure::Result;

pub(super) fn field_element(name: &str, bytes: &[u8]) -> Result<Node> {
    let bytes: [u8; 32] = bytes.try_into().map_err(|_| failure!(Input, "{name} has {} bytes, not 32", bytes.len()))?;
    Node::try_from(bytes).map_err(|error| failure!(Input, "{name}: {error}"))
}

/// Cuts the middle out of a parser's error message, which may quote a great deal of the input.
pub(super) fn shortened(error: impl ToString) -> String {
    let text = error.to_string();
    match (text.char_indices().nth(200), text.char_indices().nth_back(100)) {
        (Some((head, _)), Some((tail, _))) if head < tail => format!("{} ... {}", &text[..head], &text[tail..]),
        _ => text,
    }
}

/// Reads JSON, with or without a byte order mark, and says where it is wrong.
pub(super) fn parse_json<'a, T: Deserialize<'a>>(name: &str, bytes: &'a [u8]) -> Result<T> {
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    serde_json::from_slice(bytes).map_err(|error| {
        let problem = if error.is_eof() { "is cut short" } else { "is malformed" };
        // Tracking the path is slow, so only a failure pays for it.
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(bytes)).err();
        let path = tracked.map(|tracked| tracked.path().to_string()).filter(|path| path.len() > 1);
        let place = path.map(|path| format!(" at {}", shortened(path))).unwrap_or_default();
        failure!(Input, "{name} {problem}{place}: {}", shortened(error))
    })
}

/// Reads a Snap or PoSt vanilla proof. Like upstream, it lets bytes follow.
pub(super) fn parse_bincode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    bincode::deserialize(bytes).map_err(|error| match *error {
        bincode::ErrorKind::Io(_) => failure!(Input, "the vanilla proof is cut short"),
        error => failure!(Input, "the vanilla proof is malformed: {}", shortened(error)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_does_not_quote_a_whole_request() {
        let error = parse_json::<u64>("it", format!("{:?}", "é".repeat(100_000)).as_bytes()).unwrap_err();
        assert!(error.message.len() < 1000 && error.message.contains("expected u64"), "{error}");
    }
}
