//! Runs the service in an owner's folder, as a host that meddles with its quote. A process can run
//! one enclave.
//!
//! Usage: `quote-host IMAGE BROKER record|alter|replay`. `record` keeps the quote in `quote.bin`,
//! and `replay` gives the enclave that quote in place of its own.

use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::{env, fs, io, process, thread};

use anyhow::{Result, bail};
use enclave_query_attest::Identity;
use enclave_query_owner::Owner;
use enclave_query_ring::abi::Operation;
use enclave_query_ring::host::Request;
use enclave_query_runner::{Hooks, Launch, OwnerRoute, Platform};
use enclave_query_storage::Storage;

/// Where a quote has the enclave's security version.
const SVN: usize = 306;

struct Meddling(String);

fn main() -> Result<()> {
    let [_, image, broker, meddling] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("wrong arguments")
    };
    let owner = Owner::open(Path::new("."))?;
    let key = Identity::from_pem(&fs::read_to_string("owner.key")?)?.public_key();
    let name = owner.name().clone();
    let storage = Storage::open(owner.storage())?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("listening on {}", listener.local_addr()?);
    // It ends with the test, which holds its stdin.
    thread::spawn(|| process::exit(io::copy(&mut io::stdin(), &mut io::sink()).is_err().into()));

    let mut launch = Launch::new(image.into(), Platform::Simulator);
    launch.owners.push(OwnerRoute {
        name,
        key,
        broker: broker.clone(),
        storage,
    });
    (launch.listener, launch.hooks) = (Some(listener), Arc::new(Meddling(meddling.clone())));
    launch.run()
}

impl Hooks for Meddling {
    fn complete(&self, mut request: Request, status: u16, mut length: usize) {
        match (request.operation(), self.0.as_str()) {
            (Operation::Quote, "record") => {
                fs::write("quote.bin", &request.output()[..length]).unwrap()
            }
            (Operation::Quote, "alter") => request.output()[SVN] += 1,
            (Operation::Quote, "replay") => {
                let quote = fs::read("quote.bin").unwrap();
                length = quote.len();
                request.output()[..length].copy_from_slice(&quote);
            }
            _ => {}
        }
        request.complete(status, length);
    }
}
