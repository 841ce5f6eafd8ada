//! The Flight SQL proxy, with a real driver.

use std::os::unix::fs::PermissionsExt;

use enclave_query_tests::folder::{Folder, Outcome};
use enclave_query_tests::mock::{self, Mock};
use enclave_query_tests::people;

#[test]
fn adbc_reads_into_pandas_and_polars() {
    let folder = people::folder();
    let _deployed = folder.deploy();
    let proxy = folder.start(&["proxy", "--profile", "profile.toml"]);
    Outcome::of(folder.python("flight_sql.py").arg(&proxy.address)).success();
    assert_eq!(
        folder
            .path("proxy.token")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    assert!(!proxy.log().contains(&folder.read("proxy.token")));
}

#[test]
fn the_proxy_starts_only_on_loopback_with_a_long_token_and_an_attested_service() {
    let folder = Folder::empty();
    let mock = Mock::start([]);
    folder.run(["identity", "new"]).success();
    folder.write("good.toml", mock.profile());
    folder.write(
        "other.toml",
        mock.profile()
            .replace(&hex::encode(mock::MEASUREMENT), &"cc".repeat(32)),
    );
    let proxy = |profile, listen| folder.run(["proxy", "--profile", profile, "--listen", listen]);

    proxy("good.toml", "0.0.0.0:0").failure(1, "not a loopback address");
    proxy("other.toml", "127.0.0.1:0").failure(3, "is not approved");
    folder.write("proxy.token", "short\n");
    proxy("good.toml", "127.0.0.1:0").failure(1, "at least 16");
    folder.write("proxy.token", "long-enough-to-be-a-token\r\n");
    assert!(
        folder
            .start(&["proxy", "--profile", "good.toml"])
            .address
            .starts_with("127.0.0.1:")
    );
}
