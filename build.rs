//! Generates the cuzk.v1 stubs and, where nvcc is found, compiles `cuda/` to an embedded fatbin.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

use protox::prost::Message;

/// Turing to Blackwell. A card also runs the code of an earlier minor version.
const DEFAULT_ARCHS: [&str; 6] = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"];

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    generate_grpc(&out)?;
    compile_kernels(&out.join("kernels.fatbin"))
}

fn generate_grpc(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=rust/rpc/cuzk/proving.proto");
    let descriptors = protox::compile(["proving.proto"], ["rust/rpc/cuzk"])?;
    std::fs::write(out.join("cuzk.v1.descriptors"), descriptors.encode_to_vec())?;
    Ok(tonic_prost_build::configure().compile_fds(descriptors)?)
}

fn setting(name: &str) -> Option<String> {
    println!("cargo:rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// An empty fatbin means a build without CUDA.
fn compile_kernels(fatbin: &Path) -> Result<(), Box<dyn Error>> {
    let mode = setting("OUTRIGGER_CUDA").unwrap_or_else(|| "auto".into());
    let chosen_archs = setting("OUTRIGGER_CUDA_ARCHS");
    let candidates =
        setting("NVCC").map_or_else(|| vec!["nvcc".into(), "/usr/local/cuda/bin/nvcc".into()], |nvcc| vec![nvcc]);
    let found = candidates.iter().find(|nvcc| Command::new(nvcc).arg("--version").output().is_ok());
    let nvcc = match (mode.as_str(), found) {
        ("auto" | "required", Some(nvcc)) => nvcc,
        ("required", None) => {
            return Err(format!("cannot run {}: install the CUDA toolkit or set NVCC", candidates.join(" or ")).into());
        }
        ("auto" | "off", _) => {
            let reason = if mode == "off" { "OUTRIGGER_CUDA=off" } else { "nvcc was not found" };
            println!("cargo:warning={reason}: this build has only the CPU back end (`make sidecar` adds CUDA)");
            return Ok(std::fs::write(fatbin, [])?);
        }
        _ => return Err(format!("OUTRIGGER_CUDA is {mode:?}; use auto, required or off").into()),
    };

    println!("cargo:rerun-if-changed=cuda");
    let version = String::from_utf8(Command::new(nvcc).arg("--version").output()?.stdout)?;
    let major = version.split_once("release ").and_then(|(_, rest)| rest.split_once('.'));
    println!("cargo:rustc-env=OUTRIGGER_NVCC_MAJOR={}", major.ok_or("nvcc does not give its release")?.0);
    // An older nvcc does not know the newest cards, which then compile the PTX for themselves.
    let known = String::from_utf8(Command::new(nvcc).arg("--list-gpu-code").output()?.stdout)?;
    let archs = chosen_archs
        .unwrap_or_else(|| known.lines().filter(|arch| DEFAULT_ARCHS.contains(arch)).collect::<Vec<_>>().join(","));
    let archs =
        archs.split([',', ' ']).filter(|arch| !arch.is_empty()).map(|arch| arch.trim_start_matches("sm_").parse());
    let archs: Vec<u32> =
        archs.collect::<Result<_, _>>().map_err(|_| "OUTRIGGER_CUDA_ARCHS must be numbers, like 86,90")?;
    // The kernels use nothing newer than the oldest target, so its PTX serves all, and later cards too.
    let oldest = archs.iter().min().ok_or("OUTRIGGER_CUDA_ARCHS names no architecture")?;
    let mut command = Command::new(nvcc);
    command
        .args(["-fatbin", "-std=c++17", "-O3", "-Werror=all-warnings", "--threads=0", "cuda/kernels.cu", "-o"])
        .arg(fatbin);
    command.args(archs.iter().map(|arch| format!("-gencode=arch=compute_{oldest},code=sm_{arch}")));
    command.arg(format!("-gencode=arch=compute_{oldest},code=compute_{oldest}"));
    if !command.status()?.success() {
        return Err("nvcc failed; OUTRIGGER_CUDA=off builds without it".into());
    }
    Ok(())
}
