//! The flags that the benchmarks share, and the enclave that they describe.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use enclave_query_sdk::Run;
use serde::Serialize;

use crate::data::Data;
use crate::owner::Owner;
use crate::results::Platform;
use crate::server::Server;

#[derive(clap::Args, Serialize)]
pub(crate) struct SetUp {
    /// The scale factor. At 1, the H2O-shaped suite and ClickBench have 5 million rows
    #[arg(long, default_value_t = 1.0, value_parser = crate::parse_scale)]
    pub(crate) scale: f64,
    /// The threads of every engine
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) threads: u16,
    /// How many runs of each query count, after one that does not. The median is taken
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) runs: u16,
    /// The codec of both the plain and the encrypted files
    #[arg(long, default_value = "snappy")]
    pub(crate) codec: String,
    /// The enclave's heap
    #[arg(long, value_name = "SIZE")]
    heap: Option<String>,
    /// Publish to this URL at every run, and not once to a folder. Plain files stay local
    #[arg(long, value_name = "URL")]
    storage: Option<String>,
    /// Use SGX hardware. It never falls back to the simulator
    #[arg(long)]
    hardware: bool,
    /// Write the results here as JSON, with a chart beside them
    #[arg(long, value_name = "FILE.json")]
    #[serde(skip)]
    output: Option<PathBuf>,
}

/// Published tables, and a broker that serves the TPC-H image.
pub(crate) struct Site {
    pub(crate) data: Data,
    pub(crate) plain: PathBuf,
    pub(crate) owner: Owner,
    broker: Server,
    image: PathBuf,
}

impl SetUp {
    pub(crate) fn data(&self) -> Data {
        Data::new(self.scale, &self.codec)
    }

    pub(crate) fn platform(&self) -> Platform {
        if self.hardware {
            Platform::Hardware
        } else {
            Platform::Simulated
        }
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.storage.is_some()
    }

    pub(crate) fn output(&self, default: PathBuf) -> PathBuf {
        self.output.clone().unwrap_or(default)
    }

    /// An owner who has published the tables in `plain`.
    pub(crate) fn owner(&self, plain: &Path) -> Result<Owner> {
        let Some(url) = &self.storage else {
            return Owner::published(plain, &self.codec, !self.hardware);
        };
        let owner = Owner::create(&plain.join("remote"), !self.hardware, Some(url))?;
        owner.publish(plain, &self.codec)?;
        Ok(owner)
    }

    /// Has the owner approve the service's image, and returns that.
    pub(crate) fn approve_service(&self, owner: &Owner) -> Result<PathBuf> {
        let image = self.image("service", owner)?;
        owner
            .command(["policy", "approve", "--service"])
            .arg(&image)
            .read()?;
        Ok(image)
    }

    /// The image of that name, with the heap that was asked for.
    fn image(&self, name: &str, owner: &Owner) -> Result<PathBuf> {
        let built = crate::images()?.join(name);
        let Some(heap) = &self.heap else {
            return Ok(built.with_extension("sgxs"));
        };
        let resized = built.with_file_name(format!("{name}-resized.sgxs"));
        owner
            .command(["sdk", "image", "--heap", heap, "--output"])
            .arg(&resized)
            .arg(built.with_extension("elf"))
            .read()?;
        Ok(resized)
    }

    pub(crate) fn site(&self, data: Data) -> Result<Site> {
        let plain = data.generate()?;
        let owner = self.owner(&plain)?;
        let image = self.image("tpch", &owner)?;
        owner.approve(&image)?;
        Ok(Site {
            data,
            plain,
            broker: owner.start_broker()?,
            owner,
            image,
        })
    }
}

impl Site {
    pub(crate) fn enclave(&self, threads: u16) -> Command {
        self.enclave_on(&self.owner, threads)
    }

    /// An enclave whose host has a folder of its own.
    pub(crate) fn enclave_on(&self, host: &Owner, threads: u16) -> Command {
        driven(host.enclave(&self.image, &self.broker), threads)
    }

    /// The same program, as another commit built it.
    pub(crate) fn other_build(&self, image: &Path, threads: u16) -> Result<Command> {
        self.owner
            .command(["policy", "approve", "--name", "other", "--tables", "*"])
            .arg(image)
            .run()?;
        Ok(driven(self.owner.enclave(image, &self.broker), threads))
    }

    /// The same program, built for Linux.
    pub(crate) fn native(&self, program: &Path, threads: u16) -> Command {
        let mut command = Command::new(program);
        command.env("ENCLAVE_QUERY_DIR", &self.owner.folder);
        driven(command, threads)
    }
}

fn driven(mut command: Command, threads: u16) -> Command {
    command.args(["--driven", "--threads", &threads.to_string()]);
    command
}
