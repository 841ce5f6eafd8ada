//! Builds the enclave target's standard library, which rustup offers only with fences that we leave
//! out.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::program::{plain_cargo, succeeds};
use crate::{Cache, Cpu, RUST_VERSION, Run, TARGET};

/// Changes whenever the steps below would give another result.
const RECIPE: &str = "1";

const UNWIND_FLAGS: &str = "-O2 -w -fPIC -fno-stack-protector -ffreestanding -fexceptions -funwind-tables \
    -fvisibility=hidden -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=0 -DRUST_SGX=1 -D__NO_STRING_INLINES -D__NO_MATH_INLINES \
    -D_LIBUNWIND_IS_BAREMETAL -D__LIBUNWIND_IS_NATIVE_ONLY -D_LIBUNWIND_IS_NATIVE_ONLY -DNDEBUG \
    -D_LIBUNWIND_DISABLE_VISIBILITY_ANNOTATIONS";

const UNWIND_SOURCES: [&str; 7] = [
    "UnwindLevel1.c",
    "UnwindLevel1-gcc-ext.c",
    "Unwind-sjlj.c",
    "UnwindRustSgx.c",
    "UnwindRegistersRestore.S",
    "UnwindRegistersSave.S",
    "libunwind.cpp",
];

/// Returns a sysroot that holds the standard library for `cpu`.
pub(crate) fn build(cache: &Cache, cpu: &Cpu) -> Result<PathBuf> {
    let [model, features] = cpu.rust_flags();
    cache.entry(
        "sysroot",
        &[RECIPE, RUST_VERSION, &model, &features],
        |sysroot| {
            eprintln!("Building the standard library for {TARGET}");
            let source = rust_source(cache)?;
            let libraries = sysroot.join("lib/rustlib").join(TARGET).join("lib");
            fs::create_dir_all(&libraries)?;
            build_libunwind(&source.join("src/llvm-project/libunwind"), &libraries)?;
            build_std(&source, cpu, &libraries)
        },
    )
}

fn rust_source(cache: &Cache) -> Result<PathBuf> {
    const SOURCE: &str = "lib/rustlib/src/rust";
    if succeeds(
        "rustup",
        &["component", "add", "rust-src", "--toolchain", RUST_VERSION],
    ) {
        let toolchain = Command::new("rustup")
            .args(["run", RUST_VERSION, "rustc", "--print", "sysroot"])
            .read()?;
        return Ok(Path::new(&toolchain).join(SOURCE));
    }
    let folder = cache.entry("rust-src", &[RUST_VERSION], |folder| {
        ensure!(
            succeeds("micromamba", &["--version"]),
            "the standard library's source is missing: `rustup component add rust-src --toolchain {RUST_VERSION}` \
             failed. Make that work, or install micromamba, which can fetch it from conda-forge"
        );
        Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--no-deps", "--channel", "conda-forge", "--prefix"])
            .arg(folder.join("package"))
            .arg(format!("rust-src={RUST_VERSION}"))
            .run()
    })?;
    Ok(folder.join("package").join(SOURCE))
}

fn build_libunwind(source: &Path, libraries: &Path) -> Result<()> {
    let objects = tempfile::tempdir()?;
    let mut archive = Command::new("ar");
    archive.arg("rcsD").arg(libraries.join("libunwind.a"));
    for file in UNWIND_SOURCES {
        let object = objects.path().join(file).with_extension("o");
        let mut compiler = Command::new(if file.ends_with(".cpp") { "g++" } else { "gcc" });
        if file.ends_with(".cpp") {
            compiler.args(["-std=c++17", "-nostdinc++", "-fno-rtti", "-fno-exceptions"]);
        }
        // Relative paths keep the source's location out of the image.
        compiler
            .current_dir(source)
            .args(UNWIND_FLAGS.split_whitespace())
            .args(["-I", "include", "-c"]);
        compiler
            .arg(Path::new("src").join(file))
            .arg("-o")
            .arg(&object)
            .run()?;
        archive.arg(object);
    }
    archive.run()
}

/// Has cargo build the standard library for an empty crate, and keeps the result.
fn build_std(source: &Path, cpu: &Cpu, libraries: &Path) -> Result<()> {
    let work = tempfile::tempdir()?;
    let manifest = work.path().join("Cargo.toml");
    fs::write(
        &manifest,
        "[package]\nname = 'empty'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]\n",
    )?;
    fs::write(work.path().join("lib.rs"), "")?;

    let mut flags = cpu.rust_flags().to_vec();
    flags.extend([
        format!("-L{}", libraries.display()),
        "-Zforce-unstable-if-unmarked".to_owned(),
        "-Awarnings".to_owned(),
        format!(
            "--remap-path-prefix={}=/cargo",
            crate::cache::cargo_home()?.display()
        ),
        format!("--remap-path-prefix={}=/rust", source.display()),
    ]);
    plain_cargo()
        .args([
            "build",
            "--quiet",
            "--release",
            "--target",
            TARGET,
            "-Zbuild-std=std,panic_unwind,test",
        ])
        .arg("--manifest-path")
        .arg(manifest)
        .arg("--target-dir")
        .arg(work.path())
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", source.join("library"))
        .run()?;

    for entry in fs::read_dir(work.path().join(TARGET).join("release/deps"))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if (name.ends_with(".rlib") || name.ends_with(".rmeta")) && !name.starts_with("libempty") {
            fs::copy(entry.path(), libraries.join(name))?;
        }
    }
    Ok(())
}
