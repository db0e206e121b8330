//! Progress on standard error: a bar on a terminal, and otherwise a line for each stage.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

pub struct Progress {
    bar: ProgressBar,
    prints_lines: bool,
}

impl Progress {
    pub fn new() -> Self {
        let bar = ProgressBar::new(0);
        bar.enable_steady_tick(Duration::from_millis(200));
        Self { prints_lines: bar.is_hidden(), bar }
    }

    /// Silent elsewhere.
    pub fn on_terminal() -> Self {
        let mut progress = Self::new();
        progress.prints_lines = false;
        progress
    }

    /// A `length` of zero means that it is not known.
    pub fn stage(&self, name: &str, length: usize) {
        if self.bar.message() == name {
            return;
        }
        if self.prints_lines {
            eprintln!("{name}");
        }
        let layout = if length == 0 {
            "{spinner} [{elapsed}] {msg}"
        } else {
            "{spinner} [{elapsed}] {msg} {wide_bar} {human_pos}/{human_len}"
        };
        self.bar.set_style(ProgressStyle::with_template(layout).expect("the layouts are constants"));
        self.bar.set_message(name.to_owned());
        self.bar.set_length(length as u64);
        self.bar.set_position(0);
    }

    pub fn advance(&self, count: usize) {
        self.bar.inc(count as u64);
    }

    pub fn reach(&self, position: usize) {
        self.bar.set_position(position as u64);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
