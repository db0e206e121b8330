//! Every key as an environment variable: `OUTRIGGER_SRS_PARAM_CACHE` sets `srs.param_cache`.

use std::ffi::OsString;

use anyhow::Context;
use toml::{Table, Value};

use super::Config;

const PREFIX: &str = "OUTRIGGER_";
/// Kubernetes and Docker describe a service or a link called `outrigger-daemon` in variables like
/// `OUTRIGGER_DAEMON_SERVICE_PORT_TLS`. Each has one of these words, and no key has.
const PLATFORM_WORDS: [&str; 4] = ["service", "port", "env", "name"];
/// A variable may give these as values with commas between them.
const LIST_KEYS: [&str; 4] = ["daemon.listen", "daemon.allowed_users", "srs.preload", "gpus.devices"];

#[derive(Debug, Default)]
pub struct Variables {
    /// By their keys.
    pub values: Table,
    /// A line for each variable that has no effect.
    pub warnings: Vec<String>,
}

/// An empty variable counts as unset. An error names the variable.
pub fn read(environment: impl Iterator<Item = (OsString, OsString)>) -> anyhow::Result<Variables> {
    let mut variables = Variables::default();
    for (name, text) in environment {
        let name = name.to_string_lossy();
        let Some(key) = key_of(&name) else { continue };
        let text = text.to_str().with_context(|| format!("{name} is not UTF-8 text"))?.trim();
        if text.is_empty() {
            continue;
        }
        let entry = Table::from_iter([(key.clone(), value_of(&key, text))]);
        let Config { warnings, ignored, .. } = Config::from_entries(entry.clone()).context(name.to_string())?;
        match warnings.into_iter().chain(ignored).next() {
            Some(warning) => variables.warnings.push(format!("{name}: {warning}")),
            None => variables.values.extend(entry),
        }
    }
    Ok(variables)
}

/// `None` unless the name goes on with one of the configuration's tables, since other variables have the prefix too.
pub fn key_of(name: &str) -> Option<String> {
    let name = name.strip_prefix(PREFIX)?.to_lowercase();
    let (table, rest) = name.split_once('_').filter(|_| !name.split('_').any(|word| PLATFORM_WORDS.contains(&word)))?;
    Config::keys().iter().any(|key| key.split('.').next() == Some(table)).then(|| format!("{table}.{rest}"))
}

pub fn name_of(key: &str) -> String {
    format!("{PREFIX}{}", key.replace('.', "_").to_uppercase())
}

/// A value is written as in the file, but text needs no quotes.
fn value_of(key: &str, text: &str) -> Value {
    let boolean = || text.to_lowercase().parse().map(Value::Boolean);
    text.parse().or_else(|_| boolean()).unwrap_or_else(|_| match LIST_KEYS.contains(&key) {
        true => text.split(',').collect::<Vec<_>>().into(),
        false => text.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(lines: &[&str]) -> anyhow::Result<Variables> {
        read(lines.iter().map(|line| line.split_once('=').unwrap()).map(|(name, text)| (name.into(), text.into())))
    }

    #[test]
    fn every_key_of_the_example_reads_alike_from_a_variable() {
        let example = include_str!("../../../contrib/outrigger.toml");
        let mut lines = Vec::new();
        for (table, entries) in example.parse::<Table>().unwrap() {
            for (key, value) in entries.as_table().unwrap() {
                let text = value.as_str().map_or(value.to_string(), Into::into);
                lines.push(format!("{}={text}", format!("{PREFIX}{table}_{key}").to_uppercase()));
            }
        }
        assert_eq!(lines.len(), Config::keys().len());
        let Variables { values, warnings } = variables(&lines.iter().map(String::as_str).collect::<Vec<_>>()).unwrap();
        assert_eq!(Config::from_entries(values).unwrap(), Config::parse(example.into()).unwrap());
        assert!(warnings.is_empty(), "{warnings:?}");
    }

    #[test]
    fn lists_need_no_brackets_and_text_no_quotes() {
        for (line, file) in [
            ("OUTRIGGER_SRS_PRELOAD=porep-32g, wpost-32g\r", "srs.preload = ['porep-32g', 'wpost-32g']"),
            ("OUTRIGGER_DAEMON_LISTEN=[::]:9820,/run/a.sock", "daemon.listen = ['[::]:9820', '/run/a.sock']"),
            ("OUTRIGGER_GPUS_DEVICES=0,GPU-1b", "gpus.devices = [0, 'GPU-1b']"),
            ("OUTRIGGER_GPUS_DEVICES=[{ card = 1, kinds = 'snap' }]", "gpus.devices = { card = 1, kinds = 'snap' }"),
            ("OUTRIGGER_DAEMON_CPU_BACKUP=False", "daemon.cpu_backup = false"),
            ("OUTRIGGER_SRS_PARAM_CACHE=/a, b", "srs.param_cache = '/a, b'"),
            ("OUTRIGGER_SRS_PARAM_CACHE=\"/a\"", "srs.param_cache = '/a'"),
            ("OUTRIGGER_DAEMON_MAX_JOBS=", ""),
            ("OUTRIGGER_SERVICE_HOST=x", ""),
            ("OUTRIGGER_DAEMON_SERVICE_PORT_TLS=9820", ""),
            ("OUTRIGGER_DAEMON_TLS_PORT=tcp://10.0.0.1:9820", ""),
            ("OUTRIGGER_GPUS_PORT_9820_TCP_ADDR=10.0.0.1", ""),
            ("OUTRIGGER_SRS_PRELOAD=wpost-32g", "[srs]\npreload = 'snap-32g'\n[logging]\nsrs.preload = 'wpost-32g'"),
        ] {
            let Variables { values, warnings } = variables(&[line]).unwrap();
            assert_eq!(
                (Config::from_entries(values).unwrap(), warnings),
                (Config::parse(file.into()).unwrap(), vec![])
            );
        }
    }

    #[test]
    fn a_mistake_is_treated_as_in_the_file_and_names_its_variable() {
        for line in ["OUTRIGGER_DAEMON_MAX_JOBS=many", "OUTRIGGER_DAEMON_TLS_DIR=/a", "OUTRIGGER_DAEMON_CPU_BACKUP=no"]
        {
            assert_eq!(variables(&[line]).unwrap_err().to_string(), line.split('=').next().unwrap());
        }
        let Variables { values, warnings } =
            variables(&["OUTRIGGER_SRS_PRELAOD=a", "OUTRIGGER_LOGGING_FORMAT=x"]).unwrap();
        assert!(values.is_empty() && warnings[0].ends_with("srs.preload"), "{warnings:?}");
        assert!(warnings[1].starts_with("OUTRIGGER_LOGGING_FORMAT: "), "{warnings:?}");
    }
}
