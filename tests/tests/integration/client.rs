//! The client, against a service that misbehaves.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use enclave_query_client::{Identity, Kind, Profile, Result, Session};
use enclave_query_protocol::service::{ALPN, MAX_SQL};
use enclave_query_tests::folder::{Folder, collect};
use enclave_query_tests::mock::{self, Mock, Step, ipc};
use futures::TryStreamExt;
use tokio::sync::watch;

fn numbers(range: std::ops::Range<i64>) -> RecordBatch {
    RecordBatch::try_from_iter([(
        "n",
        Arc::new(Int64Array::from_iter_values(range)) as ArrayRef,
    )])
    .unwrap()
}

fn whole() -> (&'static str, Vec<Step>) {
    (
        "whole",
        vec![Step::Data(ipc(&[numbers(0..3)])), Step::Done(3)],
    )
}

/// An analyst's folder, with this profile.
fn analyst(profile: &str) -> Folder {
    let folder = Folder::empty();
    folder.write(
        "analyst.key",
        &*enclave_query_attest::Identity::generate().unwrap().to_pem(),
    );
    folder.write("profile.toml", profile);
    folder
}

async fn connect(profile: &str) -> Result<Session> {
    let folder = analyst(profile);
    Session::connect(
        &Profile::load(folder.path("profile.toml"))?,
        &Identity::load(folder.path("analyst.key"))?,
    )
    .await
}

#[test]
fn no_sql_is_sent_to_a_service_that_the_profile_does_not_name() {
    let mock = Mock::start([whole()]);
    let run = |profile: &str| {
        analyst(profile).run([
            "sql",
            "--profile",
            "profile.toml",
            "--format",
            "csv",
            "whole",
        ])
    };
    let good = mock.profile();
    let other = "cc".repeat(32);
    let owner = mock::OWNER.to_string();
    for (profile, reason) in [
        (
            good.replace(&hex::encode(mock::MEASUREMENT), &other),
            "is not approved",
        ),
        (
            good.replace("simulated = true", ""),
            "the quote is simulated",
        ),
        (
            good.replace(&owner, &other),
            "its deployment has the owners",
        ),
        (
            good.replace("acme", "other"),
            "its deployment has the owners",
        ),
        (
            good.replace("[owners]", &format!("[owners]\nsecond = \"{other}\"")),
            "its deployment has the owners",
        ),
    ] {
        assert_eq!(run(&profile).failure(3, reason).stdout, "");
    }
    assert_eq!(mock.heard(), [""; 0]);

    let outcome = run(&good);
    assert!(outcome.stderr.contains("protects nothing"));
    assert_eq!(outcome.success(), "n\n0\n1\n2\n");
    assert_eq!(mock.heard(), ["whole"]);
}

#[tokio::test]
async fn a_service_of_the_first_release_is_not_asked_for_progress() {
    let mock = Mock::speaking(&[ALPN], [whole()]);
    let mut session = connect(&mock.profile()).await.unwrap();
    let (reports, mut progress) = watch::channel(None);
    let rows = session.query_with_progress("whole", None, reports).await;
    let batches: Vec<_> = rows.unwrap().try_collect().await.unwrap();
    assert_eq!(batches, [numbers(0..3)]);
    assert!(progress.changed().await.is_err());
}

#[tokio::test]
async fn a_result_may_be_cut_into_frames_anywhere() {
    let batches = [numbers(0..3), numbers(3..3), numbers(3..10)];
    let steps = ipc(&batches)
        .chunks(7)
        .map(|bytes| Step::Data(bytes.into()))
        .chain([Step::Done(10)])
        .collect();
    let mock = Mock::start([("pieces", steps)]);
    let mut session = connect(&mock.profile()).await.unwrap();
    let mut rows = session.query("pieces", None).await.unwrap();
    assert!(rows.trailer().is_none());
    assert_eq!((&mut rows).try_collect::<Vec<_>>().await.unwrap(), batches);
    assert_eq!(rows.trailer().unwrap().rows, 10);
}

#[tokio::test]
async fn a_result_that_is_not_whole_is_an_error() {
    let bytes = ipc(&[numbers(0..3)]);
    let all = Step::Data(bytes.clone());
    let most = Step::Data(bytes[..bytes.len() - 12].into());
    let cases = [
        (
            "no trailer",
            vec![all.clone(), Step::Close],
            Kind::Connection,
            "before the answer was whole",
        ),
        (
            "rows missing",
            vec![all, Step::Done(4)],
            Kind::Integrity,
            "4 rows, and 3 arrived",
        ),
        (
            "half a batch",
            vec![most, Step::Done(0)],
            Kind::Integrity,
            "not a whole Arrow stream",
        ),
        (
            "no schema",
            vec![Step::Done(0)],
            Kind::Integrity,
            "no schema",
        ),
    ];
    let mock = Mock::start(cases.iter().map(|(sql, steps, ..)| (*sql, steps.clone())));
    for (sql, _, kind, reason) in cases {
        let error = collect(&mut connect(&mock.profile()).await.unwrap(), sql)
            .await
            .unwrap_err();
        assert_eq!(error.kind(), kind, "{sql}: {error}");
        assert!(error.to_string().contains(reason), "{sql}: {error}");
    }
}

#[test]
fn a_result_that_fails_after_its_first_rows_leaves_the_output_file_as_it_was() {
    let rows = Step::Data(ipc(&[numbers(0..100_000)]));
    let mock = Mock::start([
        ("cut", vec![rows.clone(), Step::Close]),
        ("short", vec![rows, Step::Done(100_001)]),
    ]);
    let folder = analyst(&mock.profile());
    folder.write("old.csv", "kept");
    for format in ["table", "csv", "json", "arrow", "parquet"] {
        let run = |sql, file| {
            folder.run([
                "sql",
                "--profile",
                "profile.toml",
                "--format",
                format,
                "-o",
                file,
                sql,
            ])
        };
        run("cut", "new").failure(1, "before the answer was whole");
        run("short", "old.csv").failure(4, "100001 rows");
    }
    assert_eq!(folder.read("old.csv"), "kept");
    assert_eq!(
        std::fs::read_dir(folder.root()).unwrap().count(),
        3,
        "only the key, the profile and old.csv"
    );
}

#[tokio::test]
async fn dropping_a_result_cancels_it_and_the_session_goes_on() {
    let mock = Mock::start([
        (
            "endless",
            vec![Step::Data(ipc(&[numbers(7..9)])), Step::AwaitCancel],
        ),
        whole(),
    ]);
    let mut session = connect(&mock.profile()).await.unwrap();
    drop(session.query("endless", None).await.unwrap());
    assert_eq!(
        collect(&mut session, "whole").await.unwrap(),
        [numbers(0..3)]
    );
    assert_eq!(mock.heard(), ["endless", "cancel", "whole"]);
}

#[tokio::test]
async fn requests_past_the_limits_are_not_sent() {
    let mock = Mock::start([whole()]);
    let mut session = connect(&mock.profile()).await.unwrap();
    let error = collect(&mut session, &" ".repeat(MAX_SQL + 1))
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("the limit is 1048576"),
        "{error}"
    );
    let error = session
        .query("whole", Some(&numbers(0..2)))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("one row, not 2"), "{error}");
    assert_eq!(
        collect(&mut session, "whole").await.unwrap(),
        [numbers(0..3)]
    );
    assert_eq!(mock.heard(), ["whole"]);
}
