//! Generates TPC-H as plain Parquet, with the codec and layout that `publish` uses.

mod widen;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use arrow::datatypes::Schema;
use enclave_query_publish::{Codec, writer_properties};
use enclave_query_workload::TABLES;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde::Serialize;
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator,
    PartSuppGenerator, RegionGenerator, SupplierGenerator,
};
use tpchgen_arrow::{
    CustomerArrow, LineItemArrow, NationArrow, OrderArrow, PartArrow, PartSuppArrow,
    RecordBatchIterator, RegionArrow, SupplierArrow,
};

/// Which rows, and how they are stored.
#[derive(Clone)]
pub(crate) struct Data {
    pub(crate) scale: f64,
    pub(crate) codec: String,
    /// The length of every comment, in place of the specification's.
    pub(crate) width: Option<u16>,
    pub(crate) layout: Layout,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Layout {
    /// As each engine writes by default
    Own,
    /// As `publish` writes
    Published,
    /// The same, but integers that outgrow their dictionary are plain, as most writers leave them
    Common,
}

/// See [`Data::generate`].
pub(crate) fn generate(scale: f64, codec: &str) -> Result<PathBuf> {
    Data::new(scale, codec).generate()
}

impl Data {
    pub(crate) fn new(scale: f64, codec: &str) -> Self {
        Self {
            scale,
            codec: codec.to_owned(),
            width: None,
            layout: Layout::Published,
        }
    }

    /// Whether the specification gives the answers.
    pub(crate) fn has_reference(&self) -> bool {
        self.scale == 1.0 && self.width.is_none()
    }

    /// Returns a folder that has `TABLE.parquet` for each table. It is kept beside the images, for
    /// the next run.
    pub(crate) fn generate(&self) -> Result<PathBuf> {
        let codec: Codec = self.codec.parse().map_err(anyhow::Error::msg)?;
        let width = self
            .width
            .map(|width| format!("-{width}"))
            .unwrap_or_default();
        let layout = if self.layout == Layout::Common {
            "-common"
        } else {
            ""
        };
        let name = format!("{}-{}{width}{layout}", self.scale, self.codec);
        let folder = crate::images()?.with_file_name("tpch").join(name);
        fs::create_dir_all(&folder)?;
        std::thread::scope(|scope| {
            let path = |table: &str| folder.join(table).with_extension("parquet");
            let missing = TABLES.iter().filter(|table| !path(table).exists());
            let writers: Vec<_> = missing
                .map(|table| scope.spawn(move || self.write(table, &path(table), codec)))
                .collect();
            writers.into_iter().try_for_each(|writer| {
                writer
                    .join()
                    .map_err(|_| anyhow!("the generator panicked"))?
            })
        })?;
        Ok(folder)
    }

    fn write(&self, table: &str, path: &Path, codec: Codec) -> Result<()> {
        let rows = rows(table, self.scale);
        let draft = path.with_extension("draft");
        let schema = rows.schema().clone();
        let tuned = match self.layout {
            // An engine copies the published layout into its own.
            Layout::Own | Layout::Published => &*schema,
            Layout::Common => &Schema::empty(),
        };
        let options =
            ArrowWriterOptions::new().with_properties(writer_properties(codec, tuned)?.build());
        let mut writer = ArrowWriter::try_new_with_options(
            File::create(&draft)?,
            schema,
            options.with_skip_arrow_metadata(true),
        )?;
        let mut random = StdRng::seed_from_u64(0);
        for batch in rows {
            writer.write(&self.width.map_or(Ok(batch.clone()), |width| {
                widen::widen(&batch, width, &mut random)
            })?)?;
        }
        writer.close()?;
        Ok(fs::rename(draft, path)?)
    }
}

fn rows(table: &str, scale: f64) -> Box<dyn RecordBatchIterator> {
    match table {
        "region" => Box::new(RegionArrow::new(RegionGenerator::new(scale, 1, 1))),
        "nation" => Box::new(NationArrow::new(NationGenerator::new(scale, 1, 1))),
        "supplier" => Box::new(SupplierArrow::new(SupplierGenerator::new(scale, 1, 1))),
        "customer" => Box::new(CustomerArrow::new(CustomerGenerator::new(scale, 1, 1))),
        "part" => Box::new(PartArrow::new(PartGenerator::new(scale, 1, 1))),
        "partsupp" => Box::new(PartSuppArrow::new(PartSuppGenerator::new(scale, 1, 1))),
        "orders" => Box::new(OrderArrow::new(OrderGenerator::new(scale, 1, 1))),
        _ => Box::new(LineItemArrow::new(LineItemGenerator::new(scale, 1, 1))),
    }
}
