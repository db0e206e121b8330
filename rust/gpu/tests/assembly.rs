//! What the assembler has made of the kernels.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

/// For every thread that the card can hold, CUDA sets aside the largest stack of any kernel that has run. On an H100
/// each KiB of stack so takes 264 MiB, and the planner's `CONTEXT_BYTES` allows for only a small one.
#[test]
#[cfg_attr(not(has_kernels), ignore = "skipped: needs nvcc")]
fn no_kernel_that_a_worker_launches_has_a_large_stack() {
    let report = std::fs::read_to_string(concat!(env!("OUT_DIR"), "/kernels.log")).unwrap();
    let stacks = report.split("Compiling entry function '").skip(1).filter_map(|entry| {
        let bytes = entry.split_once(" bytes cumulative stack size")?.0.rsplit(' ').next()?;
        Some((entry.split_once('\'')?.0, bytes.parse::<usize>().unwrap()))
    });
    let large: BTreeSet<&str> = stacks.filter(|&(_, bytes)| bytes > 1400).map(|(kernel, _)| kernel).collect();
    // No worker launches `scale_points`, which is for preparing parameters.
    assert_eq!(large, ["scale_points"].into(), "{report}");
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// An assembler that runs out of predicates for the carries of `cuda/digits.cuh` saves them with 100 to 600 LOP3s, and
/// an addition takes up to 15% longer. A sound kernel has 10 to 45. This assembles the kernels as build.rs does, but for
/// every architecture that nvcc knows.
#[test]
#[ignore = "skipped: needs nvcc, and nvdisasm beside it"]
fn with_nvdisasm_no_architecture_spills_the_carries_of_a_hessian_addition() {
    let nvcc = Path::new(option_env!("NVCC").unwrap_or("nvcc"));
    let known = output_of(Command::new(nvcc).arg("--list-gpu-code"));
    let architectures = [70, 75, 80, 86, 89, 90, 100, 120].map(|number| format!("sm_{number}"));
    let architectures: Vec<_> = architectures.iter().filter(|name| known.lines().any(|line| line == *name)).collect();
    let folder = tempfile::tempdir().unwrap();
    let [ptx, cubin] = ["kernels.ptx", "kernel.cubin"].map(|name| folder.path().join(name));
    let oldest = architectures[0].replace("sm_", "-arch=compute_");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/cuda/kernels.cu");
    output_of(Command::new(nvcc).args(["-ptx", "-std=c++17", "-O3", &oldest, source, "-o"]).arg(&ptx));

    let mut spilling = Vec::new();
    for architecture in architectures {
        for kernel in ["accumulate_hessian", "fold_hessian"] {
            let mut ptxas = Command::new(nvcc.with_file_name("ptxas"));
            output_of(ptxas.args(["-arch", architecture, "--entry", kernel]).arg(&ptx).arg("-o").arg(&cubin));
            let listing = output_of(Command::new(nvcc.with_file_name("nvdisasm")).arg(&cubin));
            let [products, logic] = [" IMAD.WIDE", " LOP3"].map(|opcode| listing.matches(opcode).count());
            assert!(products > 3 * 144, "{kernel} for {architecture} has {products} wide multiplications");
            if logic > 60 {
                spilling.push(format!("{kernel} for {architecture} has {logic} LOP3s"));
            }
        }
    }
    assert!(spilling.is_empty(), "{spilling:#?}");
}
