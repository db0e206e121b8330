//! Sets keys in a configuration file's text. Its other settings and its comments stay.

use anyhow::ensure;
use toml::Table;
use toml_edit::{DocumentMut, Item, TableLike};

use super::Config;
use super::file::{appended_key, parse_entries};
use crate::failure::plain;

impl Config {
    /// What flags and variables have set, by their keys.
    pub fn overrides(&self) -> Table {
        self.entries.0.clone().into_iter().filter(|(key, _)| self.overridden.contains(key)).collect()
    }
}

/// The file with these values, by their whole keys. `None` if it has them already.
pub fn with_values(file: Vec<u8>, values: &Table) -> anyhow::Result<Option<String>> {
    let mut expected = parse_entries(file.clone())?;
    let changes: Table = values.clone().into_iter().filter(|(key, value)| expected.get(key) != Some(value)).collect();
    if changes.is_empty() {
        return Ok(None);
    }
    let text = crate::text::decode(file).map_err(plain)?.replace("\r\n", "\n").replace('\r', "\n");
    let mut document: DocumentMut = text.parse()?;
    for (key, value) in changes {
        let written: toml_edit::Value = value.to_string().parse()?;
        if !replace(document.as_table_mut(), "", &key, &written) {
            let (table, name) = key.split_once('.').expect("every key lies in a table");
            let table =
                document.iter().map(|(it, _)| it).find(|it| it.eq_ignore_ascii_case(table)).unwrap_or(table).to_owned();
            document.entry(&table).or_insert_with(toml_edit::table)[name] = written.into();
        }
        expected.insert(key, value);
    }
    let text = document.to_string();
    ensure!(parse_entries(text.clone().into())? == expected, "it cannot be changed without losing a setting");
    Ok(Some(text))
}

/// Replaces the key's value wherever and however it is written, and returns whether it is.
fn replace(table: &mut dyn TableLike, prefix: &str, key: &str, value: &toml_edit::Value) -> bool {
    let mut is_found = false;
    for (name, item) in table.iter_mut() {
        let written = format!("{prefix}{}", name.get().to_lowercase());
        if appended_key(&written).unwrap_or(&written) == key {
            let mut value = value.clone();
            *value.decor_mut() = item.as_value().map(|old| old.decor().clone()).unwrap_or_default();
            (*item, is_found) = (Item::Value(value), true);
        } else if let Some(inner) = item.as_table_like_mut() {
            is_found |= replace(inner, &format!("{written}."), key, value);
        }
    }
    is_found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_set_however_the_file_is_written_and_the_rest_stays() {
        let values = Table::from_iter([("srs.preload".into(), vec!["wpost-32g"].into())]);
        let rest = "# mine\n[daemon]\nmax_jobs = 7 # few\n";
        for file in [
            rest.to_owned(),
            format!("{rest}[srs]\npreload = ['snap-32g'] # old\n[logging]\nlevel = 'warn'"),
            format!("\u{feff}{rest}[SRS]\nParam_Cache = '/a'\n").replace('\n', "\r\n"),
            format!("SRS.Preload = 'snap-32g'\n{rest}"),
            format!("srs = {{ param_cache = '/a' }}\n{rest}"),
            format!("{rest}[srs]\npreload = []\n[logging]\nsrs.preload = 'snap-32g'"),
        ] {
            let text = with_values(file.clone().into(), &values).unwrap().unwrap();
            let [before, after] = [&file, &text].map(|text| Config::parse(text.clone().into()).unwrap());
            assert_eq!(after, Config { preload: vec!["wpost-32g".parse().unwrap()], ..before }, "{text}");
            assert!(text.contains(rest) && text.contains("# old") == file.contains("# old"), "{text}");
            assert_eq!(with_values(text.into(), &values).unwrap(), None);
        }
    }
}
