//! Both sides: the parts of the Parquet format that the `parquet` crate keeps to itself. Nothing here does I/O.
//!
//! `adopt` authenticates every module of a file with them. The scan decodes flat columns with them, and so can filter
//! on a dictionary's codes before it makes any value. `None` always means that the bytes are not what they should be.
#![forbid(unsafe_code)]

mod bits;
mod encodings;
mod modules;
mod thrift;
mod trailer;

pub use crate::encodings::{delta, hybrid};
pub use crate::modules::{ChunkCipher, Module, TAG_LEN, module_length};
pub use crate::thrift::struct_length;
pub use crate::trailer::Trailer;
