//! The soak with far more clients than turns, readers that stall, queries that run away, and a
//! broker that freezes now and then. Each statement must be answered rightly, or fail for a cause
//! that is true.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use enclave_query_client::{Error, Kind, Session};
use enclave_query_sdk::Run;
use futures::TryStreamExt;
use futures::future::try_join_all;
use tokio::time::sleep;

use super::mix::{ENDLESS, Step};
use crate::answers;
use crate::isolation::RUNAWAY;
use crate::owner::Owner;
use crate::server::Server;
use crate::service::{Service, answer};

const CLIENTS: usize = 200;
const TIME_LIMIT: Duration = Duration::from_secs(3);

const STALL: Duration = Duration::from_secs(2);
const FREEZE: Duration = Duration::from_secs(4);
const THAW: Duration = Duration::from_secs(15);

/// Of so many statements, one runs away and one is not read for a while.
const CYCLE: usize = 100;

const OVERLOADED: &str = "were told to try again";

struct Soak<'a> {
    steps: &'a [Step],
    next: Cell<usize>,
    /// When the broker's latest freeze ends.
    frozen_until: Cell<Instant>,
    outcomes: RefCell<BTreeMap<&'static str, usize>>,
}

pub(super) async fn run(owner: &Owner, broker: &Server, steps: &[Step]) -> Result<()> {
    let flags = ["--time-limit", &format!("{TIME_LIMIT:?}")];
    let service = Service::start(owner, broker, &flags, None)?;
    let mut sessions = try_join_all((0..CLIENTS).map(|_| service.connect())).await?;
    let soak = Soak {
        steps,
        next: Cell::new(0),
        frozen_until: Cell::new(Instant::now()),
        outcomes: RefCell::default(),
    };
    let outcome = tokio::select! {
        outcome = try_join_all(sessions.iter_mut().map(|it| soak.client(it))) => outcome.map(drop),
        failed = soak.freeze_now_and_then(broker) => failed,
    };
    signal(broker, "CONT")?;
    outcome?;
    println!("Simulated, with {CLIENTS} clients.");
    for (outcome, count) in soak.outcomes.take() {
        println!("{count:>7} {outcome}");
    }
    ensure!(
        service.metric("restarts_total")? == 0,
        "the enclave stopped"
    );
    Ok(())
}

fn signal(server: &Server, signal: &str) -> Result<()> {
    Command::new("sh")
        .args(["-c", &format!("kill -{signal} {}", server.id())])
        .run()
}

impl Soak<'_> {
    async fn freeze_now_and_then(&self, broker: &Server) -> Result<()> {
        loop {
            sleep(THAW).await;
            self.frozen_until.set(Instant::now() + FREEZE);
            signal(broker, "STOP")?;
            sleep(FREEZE).await;
            signal(broker, "CONT")?;
        }
    }

    async fn client(&self, session: &mut Session) -> Result<()> {
        while let serial = self.next.replace(self.next.get() + 1)
            && let Some(step) = self.steps.get(serial)
        {
            let Step::Ask(sql, expected) = step else {
                continue;
            };
            // A client that is told to try again does so.
            loop {
                let start = Instant::now();
                let outcome = match serial % CYCLE {
                    0 => stall(session).await,
                    1 => run_away(session).await,
                    _ => answer(session, sql, "").await.and_then(|(rows, _)| {
                        answers::check(&rows, expected).map(|()| "agreed with DuckDB")
                    }),
                };
                let outcome = outcome.or_else(|error| self.cause(error.downcast()?, start))?;
                *self.outcomes.borrow_mut().entry(outcome).or_default() += 1;
                if outcome != OVERLOADED {
                    break;
                }
                sleep(Duration::from_secs(1)).await;
            }
        }
        Ok(())
    }

    /// Fails unless the error of a statement that was sent at `start` can be true.
    fn cause(&self, error: Error, start: Instant) -> Result<&'static str> {
        let says = |part| error.to_string().contains(part);
        Ok(match error.kind() {
            Kind::Overloaded => OVERLOADED,
            Kind::Cancelled if says("ran for over") && start.elapsed() >= TIME_LIMIT => {
                "met the time limit"
            }
            Kind::Refused if says("gave no answer") && self.frozen_until.get() > start => {
                "named the frozen broker"
            }
            _ => bail!("after {:?}, a statement gave: {error}", start.elapsed()),
        })
    }
}

async fn stall(session: &mut Session) -> Result<&'static str> {
    let mut rows = session.query(ENDLESS, None).await?;
    sleep(STALL).await;
    ensure!(rows.try_next().await?.is_some(), "a cross join has no rows");
    Ok("stalled, and were cancelled")
}

async fn run_away(session: &mut Session) -> Result<&'static str> {
    let sql = RUNAWAY.replace("lineitem b", "(SELECT l_suppkey FROM lineitem, nation) b");
    let (rows, _) = answer(session, &sql, "").await?;
    bail!("a query that should take minutes gave {rows:?}")
}
