//! The owner's commands against real S3 and Azure servers, and against ones that fail.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use enclave_query_owner::Owner;
use enclave_query_storage::{Error, Storage};
use enclave_query_tests::folder::{Folder, Outcome};
use enclave_query_tests::servers::{Access, Faults, Proxy, Store};

const ROWS: i64 = 1_200_000;

fn run(folder: &Folder, access: &Access, arguments: &[&str]) -> Outcome {
    Outcome::of(folder.command(arguments).envs(access.variables.clone()))
}

/// Publishes a file that takes more than one part to upload, and adopts it again by `other_form` of
/// the bucket's URL.
fn whole_life(store: &Store, other_form: &str) {
    let proxy = Proxy::start(
        store,
        Faults {
            delay: Duration::from_millis(5),
            refuse: 0.2,
            cut: 0.3,
        },
    );
    let folder = Folder::empty();
    let access = &proxy.access;
    let run = |arguments: &[&str]| run(&folder, access, arguments);
    run(&[
        "init",
        "--simulate",
        "--storage",
        &format!("{}/owner's files", access.url),
    ])
    .success();
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..ROWS));
    // Rising numbers pack to almost nothing, and these do not.
    let noise = Arc::new(Int64Array::from_iter_values(
        (0..ROWS).map(|id| (id * id).wrapping_mul(0x1e37_79b9_7f4a_7c15)),
    ));
    folder.write_parquet(
        "input.parquet",
        &[RecordBatch::try_from_iter([("id", ids), ("noise", noise)]).unwrap()],
    );
    let sum = |table: &str| {
        run(&[
            "sql",
            "--format",
            "csv",
            &format!("SELECT sum(id) AS s FROM {table}"),
        ])
    };
    let expected = format!("s\n{}\n", ROWS * (ROWS - 1) / 2);

    run(&[
        "publish",
        "t",
        "input.parquet",
        "--codec",
        "none",
        "--to",
        &format!("{}/lake/city=a%2525b", access.url),
    ])
    .success();
    run(&["verify", "t"]).success();
    assert_eq!(sum("t").success(), expected);

    // What is left of the table is a folder of encrypted Parquet, once its block list is gone.
    let file = Owner::open(folder.root())
        .unwrap()
        .catalog()
        .table(&"t".parse().unwrap())
        .unwrap()
        .files()[0]
        .clone();
    assert!(file.size > 8 << 20);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let storage = store.access.storage();
    runtime.block_on(storage.delete(&file.block_list)).unwrap();
    run(&["verify", "t"]).failure(4, "it is missing");
    sum("t").failure(4, "integrity");
    let adopt = [
        "adopt",
        "u",
        &format!("{other_form}/lake"),
        "--key",
        "master-1",
    ];
    run(&adopt).failure(1, "the table t holds it");
    run(&["drop", "t"]).success();
    assert!(run(&adopt).success().contains("1,200,000 rows"));
    assert_eq!(sum("u WHERE city = 'a%b'").success(), expected);

    let past_the_end = [file.size - 1..file.size + 1, file.size + 1..file.size + 2];
    for range in past_the_end {
        assert!(matches!(
            runtime.block_on(storage.read(&file.location, range)),
            Err(Error::Missing { .. })
        ));
    }
    run(&["drop", "u"]).success();
    run(&["gc", "--grace", "0s"]).success();
    // A file that was once adopted is the owner's to remove.
    let left = runtime.block_on(storage.list(&access.url)).unwrap();
    assert_eq!(
        left.iter().map(|it| it.size).collect::<Vec<_>>(),
        [file.size]
    );
    assert!(proxy.injected().refused > 0 && proxy.injected().cut > 0);
}

#[test]
fn minio_holds_a_table_through_its_life_behind_a_failing_proxy() {
    whole_life(&Store::minio(), "s3a://lake");
}

#[test]
fn azurite_holds_a_table_through_its_life_behind_a_failing_proxy() {
    let store = Store::azurite();
    whole_life(&store, "abfss://lake@tester.dfs.core.windows.net");

    let setting = |name: &str| {
        store
            .access
            .variables
            .iter()
            .find(|(held, _)| held.ends_with(name))
            .unwrap()
            .1
            .clone()
    };
    let endpoint = setting("ENDPOINT");
    let key = setting("KEY");
    let text = format!(
        "DefaultEndpointsProtocol=http;AccountName=tester;AccountKey={key};BlobEndpoint={endpoint};"
    );
    // If the string were not read, the client would ask this for a token, and not a metadata
    // address.
    let variables = [
        ("AZURE_STORAGE_CONNECTION_STRING", text),
        ("IDENTITY_ENDPOINT", endpoint),
    ];
    let storage = Storage::open_with(
        "az://lake",
        variables.map(|(name, value)| (name.to_owned(), value)),
    )
    .unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    assert_eq!(runtime.block_on(storage.list("")).unwrap().len(), 1);
}

#[test]
fn a_dead_silent_or_refusing_store_is_an_error_that_names_it_and_not_damage() {
    let store = Store::minio();
    let folder = Folder::empty();
    run(
        &folder,
        &store.access,
        &["init", "--simulate", "--storage", &store.access.url],
    )
    .success();
    folder.write("a.csv", "id\n1\n");
    run(&folder, &store.access, &["publish", "t", "a.csv"]).success();

    let refusing = Proxy::start(
        &store,
        Faults {
            delay: Duration::ZERO,
            refuse: 1.0,
            cut: 0.0,
        },
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut silent = store.access.at(&listener.local_addr().unwrap().to_string());
    silent
        .variables
        .push(("AWS_TIMEOUT".to_owned(), "200ms".to_owned()));
    let mut wrong_secret = store.access.clone();
    wrong_secret.variables.push((
        "AWS_SECRET_ACCESS_KEY".to_owned(),
        "planted-secret".to_owned(),
    ));
    let fail = |access: &Access| {
        let commands: [&[&str]; 3] = [
            &["verify", "t"],
            &["publish", "t", "a.csv"],
            &["sql", "SELECT sum(id) FROM t"],
        ];
        std::thread::scope(|scope| {
            for arguments in commands {
                let folder = &folder;
                scope.spawn(move || {
                    assert!(
                        !run(folder, access, arguments)
                            .failure(1, "s3://lake")
                            .stderr
                            .contains("planted")
                    )
                });
            }
        });
    };
    fail(&wrong_secret);
    let dead = store.access.clone();
    drop(store);
    std::thread::scope(|scope| {
        [&refusing.access, &silent, &dead].map(|access| drop(scope.spawn(|| fail(access))))
    });
    assert_eq!(folder.run(["history", "t"]).success().lines().count(), 2);
}

#[test]
fn a_bad_address_is_named_without_its_credentials() {
    let cases = [
        ("gs://lake", "s3://"),
        ("s3:///path", "no bucket"),
        ("file://data/lake", "three slashes"),
        ("s3://lake/a#b", "%23"),
        ("s3://user:planted@lake/a", "not in the URL"),
        ("az://lake/a?sig=planted", "not in the URL"),
        ("az://lake", "Account must be specified"),
    ];
    for (url, reason) in cases {
        let message = Storage::open_with(url, []).unwrap_err().to_string();
        assert!(
            message.contains(reason) && !message.contains("planted"),
            "{message}"
        );
    }
    let storage = Storage::open_with("/data/lake", []).unwrap();
    assert_eq!(
        storage.resolve("a/b.parquet").unwrap().1.as_ref(),
        "data/lake/a/b.parquet"
    );
    assert!(matches!(
        storage.resolve("../keyring.json"),
        Err(Error::Address { .. })
    ));
}
