//! Prints each finding as it is made. A warning or a failure comes with advice.

use std::fmt::Display;
use std::io::Write;

#[derive(Clone, Copy, Default)]
pub struct Findings {
    pub failures: usize,
    pub warnings: usize,
}

impl Findings {
    pub fn ok(&mut self, topic: &str, fact: impl Display) {
        print("ok", topic, fact);
    }

    pub fn warn(&mut self, topic: &str, fact: impl Display, advice: impl Display) {
        self.warnings += 1;
        print("WARN", topic, format_args!("{fact}\n-> {advice}"));
    }

    pub fn fail(&mut self, topic: &str, fact: impl Display, advice: impl Display) {
        self.failures += 1;
        print("FAIL", topic, format_args!("{fact}\n-> {advice}"));
    }

    pub fn conclude(self) {
        print("ok", "in all", format_args!("no failure was found; warnings: {}", self.warnings));
    }
}

fn print(severity: &str, topic: &str, text: impl Display) {
    let text = text.to_string().replace('\n', &format!("\n{:18}", ""));
    // A closed pipe must not stop the checks, because the exit status still gives their result.
    let _ = writeln!(std::io::stdout(), "{severity:6}{topic:12}{text}");
}
