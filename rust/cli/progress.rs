//! Progress on standard error: a bar on a terminal, and otherwise a line for each stage.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Self {
        let bar = ProgressBar::new(0);
        bar.enable_steady_tick(Duration::from_millis(200));
        Self(bar)
    }

    /// A `length` of zero means that it is not known.
    pub fn stage(&self, name: &str, length: usize) {
        if self.0.message() == name {
            return;
        }
        if self.0.is_hidden() {
            eprintln!("{name}");
        }
        let layout = if length == 0 {
            "{spinner} [{elapsed}] {msg}"
        } else {
            "{spinner} [{elapsed}] {msg} {wide_bar} {human_pos}/{human_len}"
        };
        self.0.set_style(ProgressStyle::with_template(layout).expect("the layouts are constants"));
        self.0.set_message(name.to_owned());
        self.0.set_length(length as u64);
        self.0.set_position(0);
    }

    pub fn advance(&self, count: usize) {
        self.0.inc(count as u64);
    }

    pub fn reach(&self, position: usize) {
        self.0.set_position(position as u64);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
