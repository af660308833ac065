//! Builds the programs that a guest of `cargo xtask kernels` runs, for its architecture.

use std::path::Path;

use anyhow::Result;

use super::machine::Architecture;
use crate::cargo::{build_with_test_features, built, cargo};
use crate::image::Rootfs;
use crate::run::Run;
use crate::{ebpf, files, tools};

const PROGRAMS: [&str; 3] = ["plimsoll", "plimsoll-load", "plimsoll-kernel-check"];

const ARM64_TARGET: &str = "aarch64-unknown-linux-gnu";
const ARM64_COMPILER: &str = "aarch64-linux-gnu-gcc";
/// The folder in which Debian's cross compiler keeps arm64's shared libraries.
const ARM64_LIBRARY_DIR: &str = "/usr/aarch64-linux-gnu/lib";
const ARM64_LIBRARIES: [&str; 4] = [
    "ld-linux-aarch64.so.1",
    "libc.so.6",
    "libm.so.6",
    "libgcc_s.so.1",
];

/// Puts the programs in `root/bin`, with the shared libraries that they load.
pub(super) fn install(architecture: Architecture, root: &Path) -> Result<()> {
    match architecture {
        Architecture::Amd64 => install_native(root),
        Architecture::Arm64 => install_arm64(root),
    }
}

fn bin_flags() -> [String; 3] {
    PROGRAMS.map(|program| format!("--bin={program}"))
}

fn install_native(root: &Path) -> Result<()> {
    build_with_test_features(&[]).args(bin_flags()).run()?;

    let mut rootfs = Rootfs::default();
    for program in PROGRAMS {
        rootfs.add_program(&format!("bin/{program}"), &built("dev", program))?;
    }
    Ok(tar::Archive::new(rootfs.to_tar()?.as_slice()).unpack(root)?)
}

/// The standard library is built from its source, so the toolchain needs no second target.
fn install_arm64(root: &Path) -> Result<()> {
    if !tools::is_on_path(ARM64_COMPILER) {
        tools::apt_install(&["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
    }

    let mut build = cargo(&["build", "--target", ARM64_TARGET, "-Zbuild-std"]);
    ebpf::allow_build_std(&mut build)?;
    build
        .args(bin_flags())
        .env(
            "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
            ARM64_COMPILER,
        )
        .run()?;

    let built_dir = files::target().join(ARM64_TARGET).join("debug");
    for program in PROGRAMS {
        files::copy(&built_dir.join(program), &root.join("bin").join(program))?;
    }
    for library in ARM64_LIBRARIES {
        let on_host = Path::new(ARM64_LIBRARY_DIR).join(library);
        files::copy(&on_host, &root.join("lib").join(library))?;
    }
    Ok(())
}
