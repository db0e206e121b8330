//! Progress on standard error: a bar on a terminal, and otherwise a line for each stage.

use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

/// Between the lines of one stage of a long run, where there is no terminal.
const LINE_PERIOD: Duration = Duration::from_secs(30);

pub struct Progress {
    bar: ProgressBar,
    prints_lines: bool,
    /// When `estimate` was first called, and the share that was done then.
    first_estimate: OnceLock<(Instant, f64)>,
    /// The stage of its last line, and when that was printed.
    last_line: Mutex<Option<(String, Instant)>>,
}

impl Progress {
    pub fn new() -> Self {
        let bar = ProgressBar::new(0);
        bar.enable_steady_tick(Duration::from_millis(200));
        Self { prints_lines: bar.is_hidden(), bar, first_estimate: OnceLock::new(), last_line: Mutex::default() }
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

    /// For a long run of several stages, of which `share` is done. The time left follows from the pace so far.
    pub fn estimate(&self, stage: &str, share: f64) {
        let &(began, first_share) = self.first_estimate.get_or_init(|| {
            if share > 0.0 {
                self.bar.suspend(|| eprintln!("going on from an earlier run"));
            }
            (Instant::now(), share)
        });
        let mut text = format!("{stage}: {:.0}% of the whole", (100.0 * share).floor());
        if share - first_share >= 0.02 {
            let left = began.elapsed().mul_f64((1.0 - share).max(0.0) / (share - first_share));
            text += &format!(", about {} left", HumanDuration(left));
        }
        let mut last = self.last_line.lock().expect("holders do not panic");
        if self.prints_lines && last.as_ref().is_none_or(|(last, when)| last != stage || when.elapsed() >= LINE_PERIOD)
        {
            eprintln!("{text}");
            *last = Some((stage.into(), Instant::now()));
        }
        self.bar.set_style(
            ProgressStyle::with_template("{spinner} [{elapsed}] {msg} {wide_bar}").expect("the layout is a constant"),
        );
        self.bar.set_message(text);
        self.bar.set_length(1000);
        self.bar.set_position((1000.0 * share) as u64);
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
