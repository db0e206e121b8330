//! What the configuration file accepts. A file that worked with one release must work with every later one.

use super::*;
use crate::engine::Settings;
use crate::filecoin::ParamCache;

const CLEAN: &str = "[daemon]\nlisten = \"unix:///run/a.sock\"\nmax_request_size = \"1GiB\"\n[srs]\npreload = [\"porep-32g\"]\n[gpus]\ndevices = [1, 0]\n";

fn parse(text: &str) -> anyhow::Result<Config> {
    Config::parse(text.into())
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let clean = parse(CLEAN).unwrap();
    assert_eq!((&clean.listen, clean.max_request_bytes), (&vec![Address::Unix("/run/a.sock".into())], Some(1 << 30)));
    assert_eq!((clean.preload[0].to_string(), clean.devices.len()), ("porep-32g".into(), 2));
    let saved = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let typed = CLEAN
        .replace("[daemon]", "[Daemon]")
        .replace("listen", "Listen")
        .replace("unix://", "")
        .replace("1GiB", "1 gib")
        .replace("porep-32g", "PoRep-32G");
    assert_eq!(parse(&saved).unwrap(), clean);
    assert_eq!(parse(&typed).unwrap(), clean);
}

#[test]
fn cuzk_only_keys_get_a_note_and_unknown_keys_the_nearest_known_one() {
    let config = parse("param_cache = \"/a\"\n[memory]\npinned_budget = \"5 GB\"\n[daemon]\nlisetn = \"b\"\n").unwrap();
    assert!(matches!(&config.ignored[..], [line] if line.starts_with("memory.pinned_budget has no effect")));
    assert!(
        config.warnings[0].ends_with("daemon.listen") && config.warnings[1].ends_with("srs.param_cache"),
        "{config:?}"
    );
}

#[test]
fn encodings_and_line_ends_read_alike() {
    let utf16 = |to_bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).encode_utf16().flat_map(to_bytes).collect()
    };
    for bytes in [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), CLEAN.replace('\n', "\r").into()] {
        assert_eq!(Config::parse(bytes).unwrap(), parse(CLEAN).unwrap());
    }
}

#[test]
fn every_way_to_write_a_key_reads_alike() {
    let expected = Config { max_jobs: Some(7), max_connections: Some(8), ..Config::default() };
    for text in [
        "[daemon]\nmax_jobs = 7\n[DAEMON]\nMax_Connections = 8",
        "daemon = { max_jobs = 7, max_connections = 8 }",
        "Daemon.max_jobs = 7\n\"daemon.max_connections\" = 8\n[daemon.listen]",
    ] {
        assert_eq!(parse(text).unwrap(), expected, "{text}");
    }
}

#[test]
fn every_way_to_write_a_value_reads_alike() {
    for (key, values) in [
        ("daemon.max_jobs", &["7", "'7'", "' 7 '"][..]),
        ("daemon.allowed_users", &["[0]", "0", "'0'", "'root'", "[' root ']"]),
        ("daemon.backend", &["'cpu'", "' CPU '"]),
        ("daemon.idle_time", &["'2m'", "120", "'120'", "'2 MIN'", "'1m 60s'"]),
        ("srs.preload", &["['snap-32g']", "'Snap-32G'"]),
        ("memory.total_budget", &["'1.5GiB'", "'1536 mib'", "1610612736", "'1610612736'"]),
        ("gpus.devices", &["[{ card = 1, kinds = ['snap'] }]", "{ CARD = '1', Kinds = 'Snap' }"]),
        ("logging.format", &["'json'", "'JSON'"]),
    ] {
        let configs: Vec<Config> = values.iter().map(|value| parse(&format!("{key} = {value}")).unwrap()).collect();
        assert!(configs.iter().all(|config| *config == configs[0] && *config != Config::default()), "{configs:?}");
    }
}

#[test]
fn empty_and_automatic_values_leave_the_defaults() {
    let text = "daemon = { status_listen = '', tls = ' ', max_queued_size = 0 }\nmemory.total_budget = 'AUTO'\n\
            gpus.vram_limit = ''\nlogging = { level = '', format = 'Pretty' }";
    assert_eq!(parse(text).unwrap(), Config::default());
}

#[test]
fn a_table_in_place_of_a_value_or_the_reverse_is_only_an_unknown_key() {
    for text in ["daemon = 5", "[[daemon]]\nmax_jobs = 1", "[daemon.listen]\npath = 'a'", "file = 'a'", "warnings = []"]
    {
        let config = parse(text).unwrap();
        assert!(matches!(&config.warnings[..], [line] if line.contains("is not a known key")), "{config:?}");
        assert_eq!(Config { warnings: Vec::new(), ..config }, Config::default());
    }
}

#[test]
fn a_bad_value_is_named() {
    for (text, words) in [
        ("[daemon]\nmax_request_size = \"5GB\"", "daemon.max_request_size = \"5GB\": it must be from 1 KiB to 1 GiB"),
        ("[gpus]\ndevices = [-1]", "gpus.devices = [-1]"),
        ("[gpus]\nvram_limit = 24", "with its unit"),
        ("[memory]\ntotal_budget = \"lots\"", "it must be a size"),
        ("[daemon]\ndrain_time = \"soon\"", "it must be a time"),
        ("[daemon]\nallowed_users = ['root', 'no such user']", "this host has no user \"no such user\""),
        ("[daemon]\nidle_time = 0", "at least a second"),
        ("[srs]\npreload = [\"porep\"]", "is no circuit"),
        ("[daemon]\nlisten = \"a.sock\"\nLISTEN = \"b.sock\"", "set twice"),
        ("[Daemon]\nListen = 07:32:00", "daemon.listen = 07:32:00: it must be a string in quotes"),
        ("srs.allow_test_params = 'true'", "srs.allow_test_params = \"true\": it must be true or false"),
        ("synthesis.threads = 1.5", "synthesis.threads = 1.5: it must be a whole number from 0 to 4096"),
        ("[daemon]\nlisten = /run/a.sock", "line 2"),
    ] {
        let error = format!("{:#}", parse(text).unwrap_err());
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_bad_value_of_a_key_that_proving_does_not_need_gets_a_warning() {
    let config = parse("logging = { format = 'jsno', level = 3 }\ndaemon = { status_listen = '9821', max_jobs = 7 }");
    let Config { warnings, max_jobs: Some(7), status_listen: None, log_level: None, .. } = config.unwrap() else {
        panic!("a value is wrong")
    };
    assert!(warnings.len() == 3 && warnings[0].contains("HOST:PORT") && warnings[2].contains("text or json"));
}

#[test]
fn a_near_miss_of_a_key_that_restricts_access_is_an_error() {
    let tls =
        ["daemon.tsl", "deamon.tls", "tls", "daemon.tls_dir", "daemon.TLSFolder", "daemon.tls.cert", "daemon.mtls"];
    let users = ["daemon.allowed_user", "daemon.allow_users", "daemon.allowed-users", "srs.allowed_users"];
    for (keys, meant) in [(&tls[..], "daemon.tls"), (&users, "daemon.allowed_users")] {
        for key in keys {
            assert!(parse(&format!("{key} = 'x'")).is_err_and(|error| error.to_string().contains(meant)), "{key}");
        }
    }
    assert_eq!(parse("daemon = { ttl = 1, tls = '', tls_version = 1, slots = 2 }").unwrap().warnings.len(), 3);
}

#[test]
fn our_example_sets_every_key_to_its_default() {
    let example = include_str!("../../../contrib/outrigger.toml");
    assert!(Config::keys().contains(&"daemon.listen"));
    assert!(Config::keys().iter().all(|key| example.contains(&format!("{} = ", key.split_once('.').unwrap().1))));
    assert!(Config::keys().iter().all(|key| include_str!("../../../docs/configuration.md").contains(key)));
    let config = parse(example).unwrap();
    assert!(config.ignored.is_empty() && config.warnings.is_empty());
    let defaults = Settings::new(ParamCache::with_any_keys(""), 0);
    assert_eq!(
        (config.max_jobs, config.max_request_bytes),
        (Some(defaults.max_jobs), Some(defaults.max_request_bytes))
    );
    assert_eq!((config.vram_reserve, config.eviction_min_idle), (defaults.vram_reserve, Some(defaults.min_idle)));
    assert_eq!((config.release_after, config.cpu_backup), (defaults.release_after, Some(defaults.has_cpu_backup)));
    assert_eq!(parse("[gpus]\nrelease_after = '30 S'").unwrap().release_after.map(|time| time.as_secs()), Some(30));
    assert_eq!((config.drain_time, config.step_timeout), (None, Some(devices::STEP_TIMEOUT)));
    let access = crate::rpc::Access::default();
    assert_eq!((config.max_connections, config.idle_time), (Some(access.max_connections), Some(access.idle_time)));
    assert_eq!((config.total_budget, config.safety_margin), (None, Some(settings::SAFETY_MARGIN)));
}

#[test]
#[ignore = "skipped: needs the public test files"]
fn with_public_data_cuzks_example_loads() {
    let config =
        Config::parse(std::fs::read(crate::testing::public_data().join("cuzk/cuzk.example.toml")).unwrap()).unwrap();
    assert_eq!(
        (config.listen, config.param_cache),
        (vec![Address::Tcp("0.0.0.0:9820".into())], Some("/data/zk/params".into()))
    );
    assert!(config.warnings.is_empty() && config.ignored.len() == 8, "{:?}", config.ignored);
}
