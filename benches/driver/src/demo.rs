//! The whole path, step by step: publish, attest, query, and two things that the host cannot do.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use enclave_query_workload::{Job, Mode, queries};

use crate::contender::Contender;
use crate::owner::Owner;
use crate::server::Server;
use crate::{answers, data};

const CODEC: &str = "snappy";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The TPC-H scale factor. At 1, the answers are checked against the specification's
    #[arg(long, default_value_t = 0.1, value_parser = crate::parse_scale)]
    scale: f64,
    /// The owner's folder, which is made afresh
    #[arg(long, default_value = "demo")]
    folder: PathBuf,
    /// Keep the ciphertext at this URL, and not in the folder
    #[arg(long, value_name = "URL")]
    storage: Option<String>,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let tpch = crate::images()?.join("tpch.sgxs");
        let hello = crate::images()?.join("hello.sgxs");
        println!("1. Generate TPC-H at scale factor {}", self.scale);
        let plain = data::generate(self.scale, CODEC)?;

        println!(
            "2. Make an owner in {}, and publish the tables as encrypted Parquet",
            self.folder.display()
        );
        let owner = Owner::create(&self.folder, true, self.storage.as_deref())?;
        owner.publish(&plain, CODEC)?;

        println!("3. Approve the benchmark's measurement, and start the owner's broker");
        owner.approve(&tpch)?;
        let broker = owner.start_broker()?;

        println!(
            "4. Launch the enclave, attest to the broker, and run the 22 queries with nothing cached"
        );
        let mut enclave = owner.start_tpch(&tpch, &broker, None)?;
        self.queries(&mut enclave)?;

        println!("5. Launch an enclave with another measurement");
        refuse_stranger(&owner, &broker, &hello)?;
        if self.storage.is_none() {
            println!("6. Flip one bit in storage, and read the tables");
            refuse_damage(&owner, &mut enclave)?;
        }
        Ok(())
    }

    fn queries(&self, enclave: &mut Contender) -> Result<()> {
        let mut table = String::from("\n   query    rows   time (ms)   bytes read   exits\n");
        let mut answers = Vec::new();
        for number in queries::NUMBERS {
            let report = enclave.run(&Job::Query(number, Mode::Cold))?;
            let rows = report.rows.len();
            let time = report.seconds * 1e3;
            let read = ByteSize(report.bytes_read).to_string();
            table += &format!(
                "   Q{number:<4} {rows:>7} {time:>11.1} {read:>12} {:>7}\n",
                report.exits
            );
            if self.scale == 1.0 {
                answers::check_reference(number, &report.rows)
                    .with_context(|| format!("Q{number} is wrong"))?;
            }
            answers.push(report.rows);
        }
        fs::write(
            self.folder.join("answers.json"),
            serde_json::to_string(&answers)?,
        )?;
        println!("{table}\n   These times are the simulator's, not SGX hardware's.");
        if self.scale == 1.0 {
            println!("   All 22 answers match the TPC-H reference.");
        }
        Ok(())
    }
}

fn refuse_stranger(owner: &Owner, broker: &Server, image: &Path) -> Result<()> {
    let output = owner.enclave(image, broker).output()?;
    ensure!(
        !output.status.success() && output.stdout.is_empty(),
        "an enclave that is not approved got an answer"
    );
    let log = fs::read_to_string(owner.folder.join("audit.jsonl"))?;
    let entry: serde_json::Value =
        serde_json::from_str(log.lines().next_back().unwrap_or_default())?;
    println!(
        "   It gets no key. The broker logged: {}",
        entry["reason"].as_str().context("no refusal was logged")?
    );
    Ok(())
}

fn refuse_damage(owner: &Owner, enclave: &mut Contender) -> Result<()> {
    let files = fs::read_dir(owner.folder.join("storage"))?
        .flatten()
        .map(|entry| entry.path());
    let size = |path: &PathBuf| path.metadata().map_or(0, |metadata| metadata.len());
    let largest = files.max_by_key(size).context("storage is empty")?;
    let file = OpenOptions::new().read(true).write(true).open(&largest)?;
    let middle = size(&largest) / 2;
    let mut byte = [0];
    file.read_exact_at(&mut byte, middle)?;
    file.write_all_at(&[byte[0] ^ 1], middle)?;
    let report = enclave.attempt(&Job::Load);
    file.write_all_at(&byte, middle)?;

    let error = report?.error.context("the damaged table was read")?;
    ensure!(
        error == "integrity failure",
        "the damage gave another error: {error}"
    );
    enclave.run(&Job::Load)?;
    println!("   The enclave reports an {error}. With the bit restored, it reads them again.");
    Ok(())
}
