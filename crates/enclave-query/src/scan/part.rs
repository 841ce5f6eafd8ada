//! The unit of a scan's work.

use std::sync::Arc;

use super::Scan;
use super::open_file::OpenFile;

/// A row group, or a whole file of which only the manifest's values are needed.
#[derive(Clone)]
pub(super) struct Part {
    /// Its file's index in the manifest.
    pub(super) file: usize,
    pub(super) rows: usize,
    pub(super) row_group: Option<RowGroup>,
}

#[derive(Clone)]
pub(super) struct RowGroup {
    pub(super) file: Arc<OpenFile>,
    pub(super) index: usize,
}

impl Part {
    pub(super) fn from_manifest(scan: &Scan, file: usize) -> Self {
        Self {
            file,
            rows: scan.file(file).rows as usize,
            row_group: None,
        }
    }

    pub(super) fn row_group(file: usize, open: Arc<OpenFile>, index: usize) -> Self {
        let rows = open.footer.metadata().row_group(index).num_rows() as usize;
        Self {
            file,
            rows,
            row_group: Some(RowGroup { file: open, index }),
        }
    }
}
