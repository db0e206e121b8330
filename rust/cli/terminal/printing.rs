//! `print!`, `println!` and `eprintln!` for commands. Unlike the standard macros, they do not panic when a write fails.
//!
//! The command goes on, so that its work is not lost, and [`check`] reports the failure at its end.

use std::fmt::Arguments;
use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

use anyhow::bail;

static FIRST_ERROR: OnceLock<io::Error> = OnceLock::new();

macro_rules! print {
    ($($text:tt)+) => { $crate::cli::terminal::printing::to_stdout(format_args!($($text)+)) };
}

macro_rules! println {
    ($($text:tt)+) => { print!("{}\n", format_args!($($text)+)) };
}

macro_rules! eprintln {
    ($($text:tt)+) => { $crate::cli::terminal::printing::line_to_stderr(format_args!($($text)+)) };
}

pub fn to_stdout(text: Arguments) {
    if let Err(error) = io::stdout().write_fmt(text) {
        FIRST_ERROR.get_or_init(|| error);
    }
}

/// A failure is ignored, because there is nowhere left to report it.
pub fn line_to_stderr(text: Arguments) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub fn has_failed() -> bool {
    FIRST_ERROR.get().is_some()
}

/// Fails if output was lost. A closed pipe, as in `outrigger plan | head`, is the reader's choice and no error.
/// `prove` writes a proof without these macros, since losing that is always an error.
pub fn check() -> anyhow::Result<()> {
    match FIRST_ERROR.get() {
        Some(error) if error.kind() != ErrorKind::BrokenPipe => bail!("cannot write to standard output: {error}"),
        _ => Ok(()),
    }
}
