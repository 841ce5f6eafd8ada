//! Publishes, adopts and collects in a local folder, and reads the tables back as an enclave would.

mod adopt;
mod csv_refusals;
mod csv_spellings;
mod desk;
mod frozen;
mod gc;
mod parquet_inputs;
mod sorting;
mod verify;
mod versions;
