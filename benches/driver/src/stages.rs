//! Starts the enclaves that the criterion benchmarks drive, and passes their jobs on.

use std::fs;
use std::process::Command;

use anyhow::Result;
use enclave_query_sdk::Run;
use enclave_query_workload::stages::{Repeat, Stage};
use enclave_query_workload::{Job, Report};

use crate::contender::Contender;
use crate::data::Data;
use crate::owner::Owner;
use crate::results;

/// The scale factor of the tables that are loaded whole, and of the sample for the other stages.
const SCALE: f64 = 1.0;
const SAMPLE_SCALE: f64 = 0.1;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Use SGX hardware. It never falls back to the simulator
    #[arg(long)]
    hardware: bool,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let images = crate::images()?;
        let plain = Data::new(SCALE, "snappy").generate()?;
        let owner = Owner::published(&plain, "snappy", !self.hardware)?;
        owner.approve(&images.join("tpch.sgxs"))?;
        let broker = owner.start_broker()?;
        let mut tpch = owner.start_tpch(&images.join("tpch.sgxs"), &broker, None)?;

        let program = fs::canonicalize(images.join("tpch.elf"))?;
        let image = images.join("stages.sgxs");
        let mut convert: Command = owner.command(["sdk", "image", "--heap", "512MiB", "--output"]);
        convert
            .arg(&image)
            .arg(program.with_file_name("stages"))
            .read()?;
        let mut command = owner.enclave(&image, &broker);
        let sample = |codec| {
            anyhow::Ok(
                Data::new(SAMPLE_SCALE, codec)
                    .generate()?
                    .join("lineitem.parquet"),
            )
        };
        for codec in ["snappy", "none"] {
            let size = fs::copy(
                sample(codec)?,
                owner.storage().join(format!("sample-{codec}")),
            )?;
            command.args([format!("local/sample-{codec}"), size.to_string()]);
        }
        let mut stages = Contender::start(command)?;
        let bytes = fs::read(sample("snappy")?)?;

        println!("ready in {}", plain.display());
        for line in std::io::stdin().lines() {
            let job @ Repeat { stage, times } = serde_json::from_str(&line?)?;
            let report = match stage {
                Stage::Whole => (0..times).try_fold(Report::default(), |sum, _| {
                    let Report {
                        seconds,
                        bytes_read,
                        ..
                    } = tpch.run(&Job::Load)?;
                    anyhow::Ok(Report {
                        seconds: sum.seconds + seconds,
                        bytes_read: sum.bytes_read + bytes_read,
                        ..sum
                    })
                })?,
                Stage::Usercalls { .. } => stages.feed(&job, (0..times).map(|_| &bytes[..]))?,
                _ => stages.run(&job)?,
            };
            println!("{}", serde_json::to_string(&report)?);
        }
        results::draw(&plain.join("stages.json"))
    }
}
