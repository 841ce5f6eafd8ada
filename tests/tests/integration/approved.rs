//! Approved queries: who may run one, how often, and what stops it.

mod attempts;

use enclave_query_client::Kind;
use enclave_query_tests::folder::Folder;
use enclave_query_tests::pair::{CONVERSIONS, MAY, Pair, approve, run};
use enclave_query_tests::people;
use futures::future::join_all;

const FIRST: [&str; 4] = ["--query", "conversions", "--param", "day=2024-05-01"];
const ANSWER: &str = "campaign,buyers\nspring,2\n";

#[test]
fn if_either_owner_revokes_or_is_unreachable_the_next_query_is_refused_with_its_name() {
    let mut pair = Pair::start();
    let service = pair.serve();
    pair.approve("conversions", CONVERSIONS, &[MAY]);
    for name in ["shop", "news"] {
        let site = if name == "shop" {
            &mut pair.shop
        } else {
            &mut pair.news
        };
        let policy = site.folder.read("policy.toml");
        for (revocation, reason) in [
            (
                ["query", "withdraw", "conversions"],
                "query conversions is not approved",
            ),
            (["analyst", "revoke", "alice"], "analyst"),
        ] {
            assert_eq!(service.sql(&FIRST).success(), ANSWER);
            site.folder.run(revocation).success();
            assert_eq!(
                service
                    .sql(&FIRST)
                    .failure(3, &format!("owner {name}: {reason}"))
                    .stdout,
                ""
            );
            site.folder.write("policy.toml", &policy);
        }
        site.without_broker(|| {
            service
                .sql(&FIRST)
                .failure(3, &format!("cannot ask the broker of owner {name}"))
        });
        assert_eq!(service.sql(&FIRST).success(), ANSWER);
    }
}

#[tokio::test]
async fn a_cap_holds_against_runs_at_once_and_a_restart_and_a_refusal_costs_no_run() {
    let mut pair = Pair::start();
    let service = pair.serve();
    approve(
        &pair.shop.folder,
        "conversions",
        CONVERSIONS,
        &[MAY, "--max-runs=3"],
    );
    approve(
        &pair.news.folder,
        "conversions",
        CONVERSIONS,
        &["--param=day=date:2024-05-01"],
    );
    for _ in 0..3 {
        service
            .sql(&["--query", "conversions", "--param", "day=2024-05-02"])
            .failure(3, "owner news");
    }
    let once = async || {
        run(
            &mut service.connect().await,
            "conversions",
            &[("day", "2024-05-01")],
        )
        .await
    };
    let (passed, refused): (Vec<_>, Vec<_>) = join_all((0..8).map(|_| once()))
        .await
        .into_iter()
        .partition(Result::is_ok);
    assert_eq!(passed.len(), 3);
    assert!(
        refused
            .into_iter()
            .all(|outcome| outcome.unwrap_err().kind() == Kind::Refused)
    );

    pair.shop.without_broker(|| ());
    let shop = &pair.shop.folder;
    let reached = "owner shop: query conversions: \"alice\" has reached its cap of";
    service
        .sql(&FIRST)
        .failure(3, &format!("{reached} 3 runs in all"));
    approve(
        shop,
        "conversions",
        CONVERSIONS,
        &[MAY, "--max-runs=3", "--period=1d"],
    );
    service
        .sql(&FIRST)
        .failure(3, &format!("{reached} 3 runs in 1day"));

    // One of the runs is now two days old.
    let record = "runs/conversions.json";
    let old = chrono::Utc::now() - chrono::Days::new(2);
    let mut runs: serde_json::Value = serde_json::from_str(&shop.read(record)).unwrap();
    runs["runs"][&service.key][0] = old.to_rfc3339().into();
    shop.write(record, runs.to_string());
    assert_eq!(service.sql(&FIRST).success(), ANSWER);
    service.sql(&FIRST).failure(3, reached);

    shop.write(record, "{");
    service.sql(&FIRST).failure(3, "its runs cannot be counted");
    let grants = shop.read("audit.jsonl");
    let grants: Vec<_> = grants
        .lines()
        .filter(|line| line.contains("\"event\":\"grant\""))
        .collect();
    assert_eq!(grants.len(), 4);
    assert!(
        grants[0].contains(r#""query":"conversions","parameters":{"day":"2024-05-01"}"#),
        "{}",
        grants[0]
    );
}

#[test]
fn one_owner_approves_bare_names_and_every_type_of_parameter() {
    let folder = people::folder();
    let sql = "-- Saved on Windows.\r\nSELECT name, $at AS at FROM people\r\n\
        WHERE region = $region AND salary > $salary AND hired >= $day AND id <= $id;\r\n";
    folder.write("q.sql", sql);
    let rules = [
        "region=text:north,a..b",
        "salary=decimal:-1..60000.5",
        "day=date:2020-01-01..2021-01-01",
        "id=integer:2,4",
        "at=timestamp:2024-01-01T00:00:00..2024-12-31T23:59:59",
    ];
    let values = [
        "region=north",
        "salary=50000.500001",
        "day=2020-01-01",
        "id=2",
        "at=2024-05-01 12:30:00",
    ];
    let with = |command: &[&str], parameters: &[&str]| {
        folder.run(
            command.iter().copied().chain(
                parameters
                    .iter()
                    .flat_map(|parameter| ["--param", parameter]),
            ),
        )
    };
    with(
        &[
            "query",
            "approve",
            "q",
            "-f",
            "q.sql",
            "--analysts",
            "local",
        ],
        &rules,
    )
    .success();
    let answer = with(&["sql", "--format", "csv", "--query", "q"], &values).success();
    assert_eq!(answer, "name,at\nO'Brien,2024-05-01T12:30:00\n");
    assert!(
        folder
            .run(["query", "show", "q"])
            .success()
            .starts_with("SELECT name, $at AS at FROM people\nWHERE")
    );
    assert!(
        folder
            .run(["policy", "check"])
            .success()
            .contains("$region is one of [\"north\", \"a..b\"]")
    );
}

#[test]
fn a_mistaken_approval_names_its_fault_and_changes_nothing() {
    let folder = Folder::simulated();
    let before = folder.read("policy.toml");
    for (sql, flags, status, reason) in [
        ("SELECT 1; SELECT 2", "", 1, "exactly one statement"),
        ("-- nothing", "", 1, "exactly one statement"),
        ("EXPLAIN SELECT 1", "", 1, "only a query"),
        ("SELECT (1", "", 1, "Expected"),
        ("SELECT $n", "", 2, "say what $n may be"),
        ("SELECT 1", "--param=n=integer:1", 2, "has no parameter $n"),
        (
            "SELECT $n",
            "--param=n=integer:1 --param=n=integer:2",
            2,
            "gives n twice",
        ),
        ("SELECT $n", "--param=n=integer", 2, "TYPE:MIN..MAX"),
        ("SELECT $n", "--param=n=int:1", 2, "\"int\" is not a type"),
        (
            "SELECT $n",
            "--param=n=integer:1..",
            1,
            "\"\" is not of the type integer",
        ),
        (
            "SELECT $n",
            "--param=n=integer:2..1",
            1,
            "nothing lies from 2 to 1",
        ),
        (
            "SELECT $n",
            "--param=n=decimal:0.1234567",
            1,
            "not of the type decimal",
        ),
        (
            "SELECT $n",
            "--param=n=date:2024-02-30",
            1,
            "not of the type date",
        ),
        ("SELECT 1", "--period=1d", 2, "--max-runs"),
        ("SELECT 1", "--max-runs=10001", 1, "over the limit of 10000"),
        ("SELECT 1", "--analysts=locl", 1, "no analyst \"locl\""),
    ] {
        folder.write("q.sql", sql);
        let command = [
            "query",
            "approve",
            "q",
            "-f",
            "q.sql",
            "--analysts",
            "local",
        ];
        folder
            .run(command.into_iter().chain(flags.split_whitespace()))
            .failure(status, reason);
    }
    folder
        .run(["query", "withdraw", "q"])
        .failure(1, "no query \"q\"");
    folder
        .run(["sql", "--query", "q", "--stats"])
        .failure(2, "cannot be used with");
    folder
        .run(["sql", "--query", "q", "SELECT 1"])
        .failure(2, "cannot be used with");
    folder
        .run(["sql", "--deliver", "local.t", "SELECT 1"])
        .failure(2, "--deliver");
    assert_eq!(folder.read("policy.toml"), before);
}
