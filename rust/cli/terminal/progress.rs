//! Progress on standard error: a bar on a terminal, and otherwise a line for each stage.

use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

/// Without a terminal, `estimate` prints a line this often while its stage stays the same.
const LINE_PERIOD: Duration = Duration::from_secs(30);
/// The share of a run that must have been timed before the time left is worth showing.
const MIN_TIMED_SHARE: f64 = 0.02;

pub struct Progress {
    bar: ProgressBar,
    prints_lines: bool,
    first_estimate: OnceLock<FirstEstimate>,
    last_line: Mutex<Option<PrintedLine>>,
}

/// The first call of `estimate`, from which the pace is measured.
struct FirstEstimate {
    time: Instant,
    share: f64,
}

struct PrintedLine {
    stage: String,
    time: Instant,
}

impl Progress {
    pub fn new() -> Self {
        let bar = ProgressBar::new(0);
        bar.enable_steady_tick(Duration::from_millis(200));
        Self { prints_lines: bar.is_hidden(), bar, first_estimate: OnceLock::new(), last_line: Mutex::default() }
    }

    /// Shows a bar on a terminal, and prints nothing without one.
    pub fn only_on_terminal() -> Self {
        let mut progress = Self::new();
        progress.prints_lines = false;
        progress
    }

    /// Begins a stage whose length is not known.
    pub fn stage(&self, name: &str) {
        self.begin(name, "{spinner} [{elapsed}] {msg}", 0);
    }

    /// Begins a stage of `length` units, which `advance` or `set_position` then counts.
    pub fn counted_stage(&self, name: &str, length: usize) {
        self.begin(name, "{spinner} [{elapsed}] {msg} {wide_bar} {human_pos}/{human_len}", length);
    }

    /// Does nothing if this stage is the current one already.
    fn begin(&self, name: &str, layout: &str, length: usize) {
        if self.bar.message() == name {
            return;
        }
        if self.prints_lines {
            eprintln!("{name}");
        }
        self.set_layout(layout);
        self.bar.set_message(name.to_owned());
        self.bar.set_length(length as u64);
        self.bar.set_position(0);
    }

    /// Reports on a long run of several stages. `share` is how much of the whole run is done, from 0 to 1. The time
    /// left follows from the pace so far.
    pub fn estimate(&self, stage: &str, share: f64) {
        let first = self.first_estimate.get_or_init(|| FirstEstimate { time: Instant::now(), share });
        let mut text = format!("{stage}: {:.0}% of the whole", (100.0 * share).floor());
        let timed_share = share - first.share;
        if timed_share >= MIN_TIMED_SHARE {
            let left = first.time.elapsed().mul_f64((1.0 - share).max(0.0) / timed_share);
            text += &format!(", about {} left", HumanDuration(left));
        }
        let mut last_line = self.last_line.lock().expect("holders do not panic");
        let is_due = last_line.as_ref().is_none_or(|last| last.stage != stage || last.time.elapsed() >= LINE_PERIOD);
        if self.prints_lines && is_due {
            eprintln!("{text}");
            *last_line = Some(PrintedLine { stage: stage.into(), time: Instant::now() });
        }
        self.set_layout("{spinner} [{elapsed}] {msg} {wide_bar}");
        self.bar.set_message(text);
        self.bar.set_length(1000);
        self.bar.set_position((1000.0 * share) as u64);
    }

    /// Prints a line above the bar.
    pub fn print(&self, line: &str) {
        self.bar.suspend(|| eprintln!("{line}"));
    }

    fn set_layout(&self, layout: &str) {
        self.bar.set_style(ProgressStyle::with_template(layout).expect("the layouts are constants"));
    }

    pub fn advance(&self, count: usize) {
        self.bar.inc(count as u64);
    }

    pub fn set_position(&self, position: usize) {
        self.bar.set_position(position as u64);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
