//! One budget for operators, results and the cache, and spill files for what does not fit.

mod cache;
mod pool;
mod spill;

pub(crate) use self::cache::{Cache, Column as CachedColumn, Key as CacheKey};
pub(crate) use self::pool::{Pool, budget};
pub(crate) use self::spill::SpillFiles;
