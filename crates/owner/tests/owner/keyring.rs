use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use enclave_query_dataset::{Envelope, Key};
use enclave_query_owner::{Config, KeyEntry, Owner, Program, Vault, master_key_id};

use crate::{assert_refused, commit, name, new_owner, reopen};

fn key(byte: u8) -> Key {
    Key::new(vec![byte; 16])
}

fn singly_wrapped(id: &str, wrapped: &str) -> Envelope {
    let material = serde_json::json!({
        "keyMaterialType": "PKMT1", "masterKeyID": id, "wrappedDEK": wrapped, "doubleWrapping": false,
    });
    Envelope::Pkmt1(material.to_string())
}

#[test]
fn a_keyring_is_private_and_never_overwritten() {
    let (folder, owner) = new_owner();
    let path = folder.path().join("keyring.json");
    owner
        .keyring()
        .import("more", KeyEntry::Master(key(1)))
        .unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let before = fs::read(&path).unwrap();
    assert_refused(
        Owner::create(folder.path(), Config::new(name("acme")), true),
        "never overwritten",
    );
    assert_refused(
        owner.keyring().import("more", KeyEntry::Master(key(2))),
        "never replaces",
    );
    owner
        .keyring()
        .import("more", KeyEntry::Master(key(1)))
        .unwrap();
    assert_eq!(fs::read(&path).unwrap(), before);

    let copy = folder.path().join("more.key");
    owner.keyring().export("more", &copy).unwrap();
    assert_eq!(
        (
            fs::read(&copy).unwrap(),
            copy.metadata().unwrap().permissions().mode() & 0o777
        ),
        (vec![1; 16], 0o600)
    );
    assert_refused(owner.keyring().export("master-1", &copy), "exists");
}

#[test]
fn a_key_imported_by_another_process_is_seen_at_once() {
    let (folder, broker) = new_owner();
    let envelope = Envelope::Direct("lake".to_owned());
    assert_refused(broker.keyring().data_key(&envelope), "no key \"lake\"");
    reopen(&folder)
        .keyring()
        .import("lake", KeyEntry::Direct(key(1)))
        .unwrap();
    assert_eq!(
        broker.keyring().data_key(&envelope).unwrap().expose(),
        [1; 16]
    );
}

#[test]
fn a_master_key_is_never_released_and_a_direct_key_never_wraps() {
    let (_folder, owner) = new_owner();
    let keyring = owner.keyring();
    keyring.import("master", KeyEntry::Master(key(1))).unwrap();
    keyring.import("direct", KeyEntry::Direct(key(2))).unwrap();
    assert_refused(
        keyring.data_key(&Envelope::Direct("master".to_owned())),
        "never released",
    );
    assert_refused(keyring.wrapper(Some("direct")), "not a master key");
    assert_refused(
        keyring.data_key(&singly_wrapped("direct", "")),
        "not a master key",
    );
    assert_refused(
        keyring.import("again", KeyEntry::Direct(key(1))),
        "never a master key",
    );
    assert_refused(
        keyring.import("again", KeyEntry::Master(key(2))),
        "never a master key",
    );
}

#[test]
fn keys_of_other_sizes_are_refused_by_size() {
    let (_folder, owner) = new_owner();
    let import = |size| {
        owner
            .keyring()
            .import("k", KeyEntry::Master(Key::new(vec![1; size])))
    };
    assert_refused(import(24), "192-bit");
    assert_refused(import(17), "this has 17");
    import(32).unwrap();
}

#[test]
fn a_cached_key_encryption_key_does_not_serve_another_master_keys_name() {
    let (_folder, owner) = new_owner();
    owner
        .keyring()
        .import("other", KeyEntry::Master(key(1)))
        .unwrap();
    let (key, material) = owner
        .keyring()
        .wrapper(None)
        .unwrap()
        .new_file_key()
        .unwrap();
    assert_eq!(
        owner
            .keyring()
            .data_key(&Envelope::Pkmt1(material.clone()))
            .unwrap()
            .expose(),
        key.expose()
    );
    assert_refused(
        owner
            .keyring()
            .data_key(&Envelope::Pkmt1(material.replace("master-1", "other"))),
        "does not unwrap",
    );
}

#[test]
fn no_message_or_debug_text_shows_a_key() {
    let (folder, owner) = new_owner();
    let entry = KeyEntry::Master(Key::new(vec![0xab; 16]));
    owner.keyring().import("k", entry.clone()).unwrap();
    let wrapper = owner.keyring().wrapper(Some("k")).unwrap();
    let path = folder.path().join("keyring.json");
    let text = fs::read_to_string(&path).unwrap();
    let secret = "ab".repeat(16);
    // A parser's own message would quote the string that it did not expect.
    fs::write(&path, text.replace("false", &format!("{secret:?}"))).unwrap();
    let shown = format!(
        "{entry:?}{wrapper:?}{owner:?}{}",
        owner.keyring().keys().unwrap_err()
    );
    assert!(
        shown.contains("damaged at line 3")
            && !shown.contains(&secret)
            && !shown.contains("171, 171"),
        "{shown}"
    );

    fs::write(&path, text.replace("false", "true")).unwrap();
    assert_refused(owner.keyring().keys(), "simulated mark");
    fs::write(&path, text.replace("\"format\": 1", "\"format\": 2")).unwrap();
    assert_refused(owner.keyring().keys(), "upgrade");
}

#[test]
fn a_program_gets_the_id_and_the_wrapped_key_as_text() {
    let (_folder, owner) = new_owner();
    let import = |id, script: &str| {
        let program = Program {
            path: "/bin/sh".into(),
            arguments: ["-c", script, "unwrap"].map(String::from).into(),
        };
        owner
            .keyring()
            .import(id, KeyEntry::Program(program))
            .unwrap();
    };
    let encoded = BASE64_STANDARD.encode([5; 16]);
    import(
        "a $(b); 'c'",
        r#"[ "$1" = 'a $(b); '"'c'" ] && sed 's/^kms://'"#,
    );
    let unwrapped = owner
        .keyring()
        .data_key(&singly_wrapped("a $(b); 'c'", &format!("kms:{encoded}")));
    assert_eq!(unwrapped.unwrap().expose(), [5; 16]);

    for (id, script, reason) in [
        ("fails", "cat; exit 3", "exit status: 3"),
        ("babbles", "echo hello", "base64"),
        ("floods", "yes", "failed"),
    ] {
        import(id, script);
        assert_refused(
            owner.keyring().data_key(&singly_wrapped(id, &encoded)),
            reason,
        );
    }
    assert_refused(owner.keyring().wrapper(Some("fails")), "only unwraps");
}

#[test]
fn vault_is_not_spoken_to_in_the_clear_across_a_network() {
    let (_folder, owner) = new_owner();
    // No token can be read, so this sends nothing even if the check is lost.
    let address = "http://vault.invalid".to_owned();
    let token_file = Some("/dev/null/token".into());
    let vault = Vault {
        address,
        mount: "transit".into(),
        key: "k".into(),
        token_file,
        ca_file: None,
    };
    assert_refused(
        owner.keyring().import("k", KeyEntry::Vault(vault)),
        "must be https",
    );
}

#[test]
fn rotation_rewraps_only_what_the_retired_key_wraps_and_can_be_resumed() {
    let (folder, owner) = new_owner();
    let keyring = owner.keyring();
    keyring.import("other", KeyEntry::Master(key(1))).unwrap();
    let wrap = |id, byte| {
        keyring
            .wrapper(Some(id))
            .unwrap()
            .wrap(&key(byte), true)
            .unwrap()
    };
    commit(&owner, "t", [wrap("master-1", 7), wrap("other", 8)]);
    commit(&owner, "u", [wrap("other", 9)]);

    assert_eq!(keyring.retire(None, None).unwrap(), "master-2");
    assert_refused(keyring.wrapper(Some("master-1")), "retired");
    let resumed = reopen(&folder);
    assert_eq!(
        resumed.keyring().retire(None, Some("master-2")).unwrap(),
        "master-2"
    );
    let rewrapped = resumed.rewrap().unwrap();
    assert_eq!(
        rewrapped
            .iter()
            .map(|table| (table.table.as_str(), table.keys))
            .collect::<Vec<_>>(),
        [("t", 1)]
    );
    assert_eq!(resumed.rewrap().unwrap(), []);

    let table = owner.catalog().table(&name("t")).unwrap();
    for (file, (id, byte)) in table.files().iter().zip([("master-2", 7), ("other", 8)]) {
        assert!(
            matches!(&file.envelopes.footer, Envelope::Pkmt1(material) if master_key_id(material).unwrap() == id)
        );
        assert_eq!(
            keyring.unwrap(&file.envelopes).unwrap().footer.expose(),
            [byte; 16]
        );
    }
    assert!(table.unused().is_empty());
}
