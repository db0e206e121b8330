//! `outrigger plan`.

use serde_json::Value;

use crate::deadline::OutputInTime;
use crate::support::{Scratch, assert_fails, outrigger, succeed};

fn plan_of(circuit: &str, vram: &str, ram: &str) -> Value {
    let json = succeed(&["plan", "--vram", vram, "--ram", ram, "--circuits", circuit, "--json"]);
    serde_json::from_str::<Value>(&json).unwrap()["circuits"][0].take()
}

fn window_post(vram: &str, ram: &str) -> Value {
    plan_of("wpost-32g", vram, ram)
}

#[test]
fn what_a_card_lacks_comes_from_ram_and_what_ram_lacks_from_the_file() {
    let gib = |bytes: &Value| bytes.as_u64().unwrap() >> 30;
    let large = window_post("80GiB", "16GiB");
    // Mainnet's file has 60,780,374,232 bytes, of which the key takes 2.5 MB.
    assert_eq!(large["disk_bytes"].as_u64().unwrap() / 10_000_000, 6077);
    assert!(large["placement"]["ram_bytes"] == 0 && gib(&large["placement"]["pcie_bytes_per_proof"]) < 5, "{large}");

    let small = window_post("8GiB", "16GiB");
    assert!(small["placement"]["compact"] == true && gib(&small["placement"]["file_bytes"]) > 30, "{small}");
    // The budget of 12 GiB also holds the saved vector (3.6 GiB), the job (0.3) and WinningPoSt's CPU backup (0.9).
    let cached_mib = small["placement"]["ram_bytes"].as_u64().unwrap() >> 20;
    assert!((7100..7500).contains(&cached_mib), "{small}");
    let wanted = gib(&small["wanted_ram_bytes"]);
    let from_file = |ram: u64| window_post("8GiB", &format!("{ram}GiB"))["placement"]["file_bytes"].as_u64().unwrap();
    assert!(from_file(wanted) == 0 && from_file(wanted - 1) > 0, "{small}");
}

#[test]
fn more_vram_keeps_more_of_snaps_quotient_on_the_card_and_12_gb_keep_all() {
    let [least, larger, full] =
        ["7.5GiB", "10GiB", "11.5GiB"].map(|vram| plan_of("snap-32g", vram, "64GiB")["placement"].take());
    assert!(least["compact"] == true && larger["compact"] == true && full["compact"] == false, "{larger} {full}");
    // No bases are resident, so the difference is in the saved vector: over 512 MiB in each of 16 partitions.
    assert_eq!(larger["card_bytes"], 0);
    let sent = |placement: &Value| placement["pcie_bytes_per_proof"].as_u64().unwrap();
    assert!(sent(&least) > sent(&larger) + (8 << 30), "{least} {larger}");
}

#[test]
fn the_reserve_is_3_gib_from_16_gb_on_and_2_gib_below_unless_it_is_set() {
    let scratch = Scratch::new();
    let plan = |vram: &str, setting: &str| {
        let config = scratch.write("config.toml", setting);
        succeed(&["plan", "--vram", vram, "--ram", "64GiB", "--circuits", "wpost-32g", "--json", "--config", &config])
    };
    for (vram, default, other) in [("12GiB", 2, 3), ("14.6GiB", 3, 2)] {
        let with_reserve = |gib: u64| plan(vram, &format!("gpus.vram_reserve = '{gib}GiB'"));
        let unset = plan(vram, "");
        assert_eq!(unset, with_reserve(default), "{vram}");
        assert_ne!(unset, with_reserve(other), "{vram}");
    }
}

#[test]
fn a_plan_does_not_depend_on_the_threads_of_the_machine_that_makes_it() {
    let [few, many] = ["1", "64"].map(|threads| {
        let mut plan = outrigger(&["plan", "--vram", "8GiB", "--ram", "16GiB", "--circuits", "wpost-32g", "--json"]);
        plan.env("RAYON_NUM_THREADS", threads).output_in_time()
    });
    assert!(few.status.success() && few.stdout == many.stdout, "{few:?} {many:?}");
}

#[test]
fn a_host_that_is_too_small_and_a_size_without_its_unit_are_explained() {
    let plan = |vram, ram| outrigger(&["plan", "--vram", vram, "--ram", ram, "--circuits", "wpost-32g"]);
    assert_fails(&mut plan("4GiB", "64GiB"), "MiB of VRAM");
    assert_fails(&mut plan("8GiB", "6GiB"), "MiB of RAM");
    // The circuit would fit, but not beside WinningPoSt's CPU backup.
    assert_fails(&mut plan("80GiB", "1.5GiB"), "MiB of RAM");
    assert!(String::from_utf8(plan("24", "64GiB").output_in_time().stderr).unwrap().contains("with its unit"));
}

#[test]
fn a_whole_host_is_planned_without_recording_and_a_partition_that_reads_the_disk_is_named() {
    let scratch = Scratch::new();
    let plan = |args: &[&str]| {
        let output =
            outrigger(&[&["plan"], args].concat()).env("XDG_CACHE_HOME", scratch.path("cache")).output_in_time();
        String::from_utf8(output.stdout).unwrap()
    };
    let small = plan(&["--vram=8GiB", "--ram=16GiB"]);
    assert!(small.contains("SLOW: every partition of porep-32g reads") && !small.contains("decimal"), "{small}");
    let usual = plan(&["--vram=24G", "--ram=16GiB"]);
    assert!(
        !usual.contains("SLOW") && usual.starts_with("For 22.4 GiB of VRAM") && usual.contains("has 24GiB"),
        "{usual}"
    );
    assert!(!std::path::Path::new(&scratch.path("cache")).exists());

    let json: Value =
        serde_json::from_str(&plan(&["--vram=24GiB", "--ram=16GiB", "--disk-speed=2GB", "--json"])).unwrap();
    let rows = json["circuits"].as_array().unwrap();
    assert!(
        rows.iter()
            .all(|row| 2 * row["wanted_ram_bytes"].as_u64().unwrap() < json["wanted_ram_bytes"].as_u64().unwrap()),
        "{json}"
    );
    let porep = &rows[0]["placement"];
    assert_eq!(porep["disk_seconds"], porep["file_bytes"].as_f64().unwrap() / 2e9, "{porep}");
}

#[test]
fn without_a_description_it_plans_for_this_hosts_ram_and_files() {
    let scratch = Scratch::new();
    scratch.link_params(&["wpost-2k"]);
    let output =
        outrigger(&["plan", "--vram=8GiB"]).env("OUTRIGGER_SRS_PARAM_CACHE", scratch.path("params")).output_in_time();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("| wpost-2k") && !text.contains("32g"), "{text}");
}
