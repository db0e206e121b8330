//! Prints each finding as it is made, or all of them as JSON at the end. A warning or a failure comes with advice.

use std::fmt::Display;

use anyhow::ensure;
use serde::Serialize;

pub struct Findings {
    is_json: bool,
    all: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    severity: Severity,
    topic: String,
    fact: String,
    advice: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    Ok,
    Warn,
    Fail,
}

impl Findings {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, all: Vec::new() }
    }

    #[cfg(test)]
    pub fn severities(&self) -> Vec<serde_json::Value> {
        self.all.iter().map(|finding| serde_json::json!(finding.severity)).collect()
    }

    pub fn ok(&mut self, topic: &str, fact: impl Display) {
        self.add(Severity::Ok, topic, fact, None);
    }

    pub fn warn(&mut self, topic: &str, fact: impl Display, advice: impl Display) {
        self.add(Severity::Warn, topic, fact, Some(advice.to_string()));
    }

    pub fn fail(&mut self, topic: &str, fact: impl Display, advice: impl Display) {
        self.add(Severity::Fail, topic, fact, Some(advice.to_string()));
    }

    fn add(&mut self, severity: Severity, topic: &str, fact: impl Display, advice: Option<String>) {
        if !self.is_json {
            let label = match severity {
                Severity::Ok => "ok",
                Severity::Warn => "WARN",
                Severity::Fail => "FAIL",
            };
            let text = advice.as_ref().map_or(fact.to_string(), |advice| format!("{fact}\n-> {advice}"));
            println!("{label:6}{topic:12}{}", text.replace('\n', &format!("\n{:18}", "")));
        }
        self.all.push(Finding { severity, topic: topic.into(), fact: fact.to_string(), advice });
    }

    /// Fails if any finding is a failure.
    pub fn conclude(mut self) -> anyhow::Result<()> {
        let count = |severity| self.all.iter().filter(|finding| finding.severity == severity).count();
        let [failures, warnings] = [Severity::Fail, Severity::Warn].map(count);
        if self.is_json {
            println!("{:#}", serde_json::json!({"passed": failures == 0, "findings": self.all}));
        }
        ensure!(failures == 0, "not ready to prove; failures: {failures}, warnings: {warnings}");
        self.ok("in all", format_args!("no failure was found; warnings: {warnings}"));
        Ok(())
    }
}
