//! No statement, party or silence takes the service from the others.

use enclave_query_client::{Identity, Kind, Profile, Session};
use enclave_query_tests::folder::{ENDLESS, Folder, collect};
use enclave_query_tests::signal::{self, Frozen};
use enclave_query_tests::{people, probe};
use futures::future::{join_all, select_all};
use futures::{FutureExt, TryStreamExt};

use super::Site;

/// A join that gives no row, and so never yields.
const FRUITLESS: &str = "SELECT count(*) FROM numbers a JOIN numbers b ON a.id + b.id < 0";

/// One call of one function, of 10¹³ steps.
const ONE_SLOW_STEP: &str = "SELECT levenshtein(repeat('a', 3000000), repeat('b', 3000000))";

fn numbers() -> Folder {
    let folder = Folder::simulated();
    folder.publish("numbers", &[probe::numbers(1_000_000)]);
    folder
}

/// A service with one thread for all queries, so a query that went on would stop the next.
fn with_one_thread(folder: Folder) -> Site {
    Site::resized(
        folder,
        &["--heap", "1GiB", "--threads", "3"],
        &["--time-limit", "2s"],
    )
}

#[test]
fn each_operator_ends_at_the_time_limit_and_the_next_query_works() {
    let site = with_one_thread(numbers());
    let pairs =
        |select, condition| format!("SELECT {select} FROM numbers a JOIN numbers b ON {condition}");
    let window = |call| format!("SELECT max(w) FROM (SELECT {call} AS w FROM numbers)");
    let endless = "range(1000000000000000)";
    let queries = [
        FRUITLESS.to_owned(),
        FRUITLESS.replace("JOIN", "FULL JOIN"),
        "SELECT id FROM numbers a WHERE EXISTS (SELECT 1 FROM numbers b WHERE a.id + b.id < 0)"
            .to_owned(),
        pairs("count(*)", "a.id % 2 = b.id % 2 AND a.id + b.id < 0"),
        pairs(
            "count(*)",
            "a.id BETWEEN -b.id AND b.id AND a.id + b.id < 0",
        ),
        pairs("sum(a.id - b.id)", "true"),
        pairs("count(DISTINCT a.id - b.id)", "true"),
        pairs("a.id - b.id AS x", "true ORDER BY x LIMIT 1"),
        window("median(key) OVER (ORDER BY id)"),
        window("stddev(key) OVER (ORDER BY id ROWS 500000 PRECEDING)"),
        window("median(key) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND UNBOUNDED FOLLOWING)"),
        "SELECT sum(x) FROM (SELECT unnest(range(id % 2, 300)) AS x FROM numbers, range(100000))"
            .to_owned(),
        format!("SELECT * FROM {endless} WHERE value % 2 = 3"),
        format!("SELECT value % 9 AS x FROM {endless} UNION SELECT id FROM numbers ORDER BY x"),
        format!("SELECT (SELECT max(value) FROM {endless}) FROM numbers"),
        format!("SELECT * FROM {endless} OFFSET 999999999999999"),
        "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM r) SELECT max(n) FROM r"
            .to_owned(),
    ];
    let mut session = site.connect();
    for sql in queries {
        let error = site.ask(&mut session, &sql).expect_err(&sql);
        assert!(
            error.to_string().contains("ran for over 2s"),
            "{sql} gave {error}"
        );
        assert_eq!(
            site.ask(&mut session, "SELECT 1").ok(),
            Some(1),
            "after {sql}"
        );
    }
}

#[test]
fn a_step_that_cannot_be_interrupted_holds_up_nobody() {
    let site = Site::new(people::folder(), &["--time-limit", "2s", "--threads", "1"]);
    site.sql(ONE_SLOW_STEP).failure(1, "ran for over 2s");
    assert_eq!(
        site.sql("SELECT sum(id) AS n FROM people").success(),
        "n\n10\n"
    );
    site.await_health(200, "serving");
    assert_eq!(site.metric("restarts_total"), 0);
}

#[test]
fn an_enclave_whose_threads_are_all_stuck_says_so_and_is_replaced() {
    let site = with_one_thread(Folder::simulated());
    site.sql(ONE_SLOW_STEP).failure(1, "ran for over 2s");
    site.await_health(503, "stuck");
    site.await_health(200, "serving");
    assert_eq!(site.sql("SELECT 1 AS n").success(), "n\n1\n");
    assert_eq!(site.metric("restarts_total"), 1);
}

#[test]
fn a_frozen_broker_is_named_and_service_resumes_when_it_thaws() {
    let site = Site::new(people::folder(), &["--time-limit", "3s"]);
    let mut session = site.connect();
    assert_eq!(site.ask(&mut session, "SELECT * FROM people").unwrap(), 4);
    let frozen = Frozen::new(site.broker.id());
    let in_session = site.ask(&mut session, "SELECT * FROM people");
    let newcomer = site.sql("SELECT 1");
    drop(frozen);
    const CAUSE: &str = "broker of owner local: it gave no answer in 2.7s";
    assert!(in_session.unwrap_err().to_string().contains(CAUSE));
    newcomer.failure(3, CAUSE);
    assert_eq!(site.ask(&mut session, "SELECT * FROM people").unwrap(), 4);
}

#[test]
fn a_crowd_that_connects_at_once_is_answered_or_told_to_try_again() {
    let site = Site::new(people::folder(), &[]);
    let profile = Profile::load(site.folder.path("profile.toml")).unwrap();
    let identity = Identity::load(site.folder.path("analyst.key")).unwrap();
    site.await_health(200, "serving");
    let crowd = |clients| {
        let client = async |_| {
            let mut session = Session::connect(&profile, &identity).await.unwrap();
            let outcome = collect(&mut session, "SELECT * FROM people").await;
            (
                session,
                outcome
                    .map(drop)
                    .map_err(|error| (error.kind(), error.to_string())),
            )
        };
        site.runtime.block_on(join_all((0..clients).map(client)))
    };
    let first = [crowd(128), crowd(128)];
    for (_, outcome) in first.iter().flatten() {
        assert_eq!(*outcome, Ok(()));
    }
    let refusal = "overloaded: you have 256 connections: try again later".to_owned();
    assert_eq!(crowd(1)[0].1, Err((Kind::Overloaded, refusal)));
}

#[test]
fn readers_that_stall_give_up_their_turns_and_go_on_later() {
    let site = Site::new(Folder::simulated(), &[]);
    let mut sessions: Vec<_> = (0..8).map(|_| site.connect()).collect();
    let endless = "SELECT * FROM range(1000000000000000)";
    let start = sessions
        .iter_mut()
        .map(|session| session.query(endless, None));
    let stalled = site.runtime.block_on(join_all(start));
    assert_eq!(site.sql("SELECT 1 AS n").success(), "n\n1\n");
    // Had that waited for them to be cut off, they would end after what the sockets hold.
    for rows in stalled {
        let mut rows = rows.unwrap();
        let mut count = 0;
        while count < 10_000_000 {
            count += site
                .runtime
                .block_on(rows.try_next())
                .unwrap()
                .unwrap()
                .num_rows();
        }
    }
}

#[test]
fn one_analyst_cannot_take_every_turn() {
    let folder = numbers();
    let other = Folder::empty();
    let key = other.run(["identity", "new"]).success();
    folder
        .run(["analyst", "add", "other", key.trim()])
        .success();
    let site = Site::new(folder, &["--threads", "1"]);
    other.write("profile.toml", site.folder.read("profile.toml"));

    let mut sessions: Vec<_> = (0..9).map(|_| site.connect()).collect();
    let runaways = sessions
        .iter_mut()
        .map(|session| collect(session, FRUITLESS).boxed());
    let mut runaways = select_all(runaways);
    let pause =
        async { tokio::time::timeout(std::time::Duration::from_secs(1), &mut runaways).await };
    assert!(site.runtime.block_on(pause).is_err());
    let answer = other.run([
        "sql",
        "--profile",
        "profile.toml",
        "--format",
        "csv",
        "SELECT 1 AS n",
    ]);
    assert_eq!(answer.success(), "n\n1\n");
}

#[test]
fn a_query_that_gets_no_turn_within_the_time_limit_is_told_to_try_again() {
    let site = Site::new(numbers(), &["--memory", "64MiB", "--time-limit", "2s"]);
    let mut sessions: Vec<_> = (0..4).map(|_| site.connect()).collect();
    let queries = sessions
        .iter_mut()
        .map(|session| collect(session, FRUITLESS));
    let outcomes = site.runtime.block_on(join_all(queries)).into_iter();
    let kinds: Vec<_> = outcomes
        .map(|outcome| outcome.unwrap_err().kind())
        .collect();
    assert!(
        kinds.contains(&Kind::Cancelled) && kinds.contains(&Kind::Overloaded),
        "{kinds:?}"
    );
}

#[test]
fn sigterm_cuts_off_a_query_that_outlasts_the_drain() {
    let site = Site::new(Folder::simulated(), &["--drain-time", "1s"]);
    let mut session = site.connect();
    let rows = site.runtime.block_on(session.query(ENDLESS, None)).unwrap();
    signal::send("TERM", site.service.id());
    let outcome = site.runtime.block_on(rows.try_for_each(async |_| Ok(())));
    assert_eq!(outcome.unwrap_err().kind(), Kind::Connection);
    assert!(site.service.wait().success());
}
