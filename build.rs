//! Generates the cuzk.v1 stubs and, where nvcc is found, compiles `cuda/` to an embedded fatbin.

use std::env;
use std::error::Error;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use protox::prost::Message;

/// Volta to Blackwell. A card also runs the code of an earlier minor version.
const DEFAULT_ARCHS: [&str; 7] = ["sm_70", "sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"];

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    generate_grpc(&out)?;
    println!("cargo:rustc-check-cfg=cfg(has_kernels)");
    let fatbin = out.join("kernels.fatbin");
    // The value of `KERNEL_BUILD` in rust/gpu/compatibility.rs.
    let description = match find_nvcc()? {
        Some(nvcc) => {
            let toolkit = cuda_version(&nvcc)?;
            let archs = architectures(&nvcc)?;
            compile_kernels(&nvcc, &archs, &fatbin)?;
            println!("cargo:rustc-cfg=has_kernels");
            format!("Some(KernelBuild {{ toolkit: CudaVersion({toolkit}), architectures: &{archs:?} }})")
        }
        None => std::fs::write(&fatbin, []).map(|()| "None".into())?,
    };
    Ok(std::fs::write(out.join("kernel_build.rs"), description)?)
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

/// `None` for a build without CUDA.
fn find_nvcc() -> Result<Option<String>, Box<dyn Error>> {
    let mode = setting("OUTRIGGER_CUDA").unwrap_or_else(|| "auto".into());
    let candidates =
        setting("NVCC").map_or_else(|| vec!["nvcc".into(), "/usr/local/cuda/bin/nvcc".into()], |nvcc| vec![nvcc]);
    let found = candidates.iter().find(|nvcc| Command::new(nvcc).arg("--version").output().is_ok());
    match (mode.as_str(), found) {
        ("auto" | "required", Some(nvcc)) => Ok(Some(nvcc.clone())),
        ("required", None) => {
            Err(format!("cannot run {}: install the CUDA toolkit or set NVCC", candidates.join(" or ")).into())
        }
        ("auto" | "off", _) => {
            let reason = if mode == "off" { "OUTRIGGER_CUDA=off" } else { "nvcc was not found" };
            println!("cargo:warning={reason}: this build has only the CPU back end (`make sidecar` adds CUDA)");
            Ok(None)
        }
        _ => Err(format!("OUTRIGGER_CUDA is {mode:?}; use auto, required or off").into()),
    }
}

fn output_of(nvcc: &str, flag: &str) -> Result<String, Box<dyn Error>> {
    Ok(String::from_utf8(Command::new(nvcc).arg(flag).output()?.stdout)?)
}

/// As CUDA numbers it: 12060 is 12.6.
fn cuda_version(nvcc: &str) -> Result<u32, Box<dyn Error>> {
    let text = output_of(nvcc, "--version")?;
    let release = text.split_once("release ").and_then(|(_, rest)| rest.split(',').next()?.split_once('.'));
    let (major, minor) = release.ok_or("nvcc does not give its release")?;
    Ok(1000 * major.parse::<u32>()? + 10 * minor.parse::<u32>()?)
}

/// Oldest first. CUDA 13 has dropped Volta. An older nvcc does not know the newest cards, whose driver then compiles the PTX.
fn architectures(nvcc: &str) -> Result<Vec<u32>, Box<dyn Error>> {
    let known = output_of(nvcc, "--list-gpu-code")?;
    let list = setting("OUTRIGGER_CUDA_ARCHS")
        .unwrap_or_else(|| known.lines().filter(|arch| DEFAULT_ARCHS.contains(arch)).collect::<Vec<_>>().join(","));
    let archs =
        list.split([',', ' ']).filter(|arch| !arch.is_empty()).map(|arch| arch.trim_start_matches("sm_").parse());
    let mut archs: Vec<u32> =
        archs.collect::<Result<_, _>>().map_err(|_| "OUTRIGGER_CUDA_ARCHS must be numbers, like 86,90")?;
    archs.sort();
    Ok(archs)
}

fn compile_kernels(nvcc: &str, archs: &[u32], fatbin: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=cuda");
    // The kernels use nothing newer than the oldest target, so its PTX serves all, and later cards too.
    let oldest = archs.first().ok_or("OUTRIGGER_CUDA_ARCHS names no architecture")?;
    let mut command = Command::new(nvcc);
    command.args(["-fatbin", "-std=c++17", "-O3", "-Werror=all-warnings", "--threads=0", "--resource-usage"]);
    command.args(["cuda/kernels.cu", "-o"]).arg(fatbin);
    command.args(archs.iter().map(|arch| format!("-gencode=arch=compute_{oldest},code=sm_{arch}")));
    command.arg(format!("-gencode=arch=compute_{oldest},code=compute_{oldest}"));
    let output = command.output()?;
    if !output.status.success() {
        std::io::stderr().write_all(&output.stderr)?;
        return Err("nvcc failed; OUTRIGGER_CUDA=off builds without it".into());
    }
    // A test reads each kernel's stack size from this report.
    Ok(std::fs::write(fatbin.with_extension("log"), output.stderr)?)
}
