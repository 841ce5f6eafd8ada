//! `measure` and `sign`.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;
use std::sync::LazyLock;

use enclave_query_tests::folder::Folder;
use enclave_query_tests::tiny_image;
use openssl::bn::{BigNum, BigNumContext};
use openssl::hash::{Hasher, MessageDigest};
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use sgx_isa::{AttributesFlags, Sigstruct};
use sgxs::sigstruct::EnclaveHash;

static KEY: LazyLock<Rsa<Private>> = LazyLock::new(|| rsa(3072, 3));

fn rsa(bits: u32, exponent: u32) -> Rsa<Private> {
    Rsa::generate_with_e(bits, &BigNum::from_u32(exponent).unwrap()).unwrap()
}

fn folder() -> Folder {
    let folder = Folder::empty();
    tiny_image::write(&folder.path("tiny.sgxs"), 1, false);
    folder.write("signer.pem", KEY.private_key_to_pem().unwrap());
    folder.write("signer.pub", KEY.public_key_to_pem().unwrap());
    folder
}

fn sigstruct(path: &Path) -> Sigstruct {
    Sigstruct::try_copy_from(&fs::read(path).unwrap()).unwrap()
}

/// As Fortanix's `sgxs-sign` computes it.
pub(crate) fn fortanix_measurement(image: &Path) -> String {
    hex::encode(
        EnclaveHash::from_stream::<_, Hasher>(&mut BufReader::new(File::open(image).unwrap()))
            .unwrap()
            .hash(),
    )
}

/// One line of what `measure` prints.
pub(crate) fn shown(output: &str, label: &str) -> String {
    output
        .lines()
        .find_map(|line| line.strip_prefix(label))
        .unwrap_or_else(|| panic!("{output}"))
        .trim()
        .to_owned()
}

#[test]
fn a_signature_has_what_einit_checks() {
    let folder = folder();
    let signed = folder
        .run([
            "sign",
            "tiny.sgxs",
            "--key",
            "signer.pem",
            "--product",
            "2",
            "--svn",
            "5",
        ])
        .success();
    assert_eq!(signed, folder.run(["measure", "tiny.sgxs"]).success());
    let signature = sigstruct(&folder.path("tiny.sig"));
    let measurement = fortanix_measurement(&folder.path("tiny.sgxs"));
    let signer = hex::encode(openssl::sha::sha256(
        &KEY.n().to_vec().into_iter().rev().collect::<Vec<_>>(),
    ));
    let lines = [
        "measurement",
        "signer",
        "product",
        "svn",
        "debug",
        "memory",
        "threads",
    ]
    .map(|l| shown(&signed, l));
    assert_eq!(
        lines,
        [&measurement, &signer, "2", "5", "false", "12.0 KiB", "1"]
    );
    assert_eq!(
        (
            hex::encode(signature.enclavehash),
            signature.isvprodid,
            signature.isvsvn
        ),
        (measurement, 2, 5)
    );
    assert_eq!(
        (signature.attributes.flags, signature.attributes.xfrm),
        (AttributesFlags::MODE64BIT, 0xe7)
    );
    assert_eq!((signature.exponent, signature.attributemask), (3, [!0, !0]));

    // The processor cubes the signature with the help of q1 and q2, and must get the padded hash.
    let number = |little: [u8; 384]| {
        BigNum::from_slice(&little.into_iter().rev().collect::<Vec<_>>()).unwrap()
    };
    let [s, n, q1, q2] = [
        signature.signature,
        signature.modulus,
        signature.q1,
        signature.q2,
    ]
    .map(number);
    let cube = &(&(&(&s * &s) - &(&q1 * &n)) * &s) - &(&q2 * &n);
    let mut expected = BigNum::new().unwrap();
    expected
        .mod_exp(&s, KEY.e(), KEY.n(), &mut BigNumContext::new().unwrap())
        .unwrap();
    let bytes = fs::read(folder.path("tiny.sig")).unwrap();
    let hash = openssl::sha::sha256(&[&bytes[..128], &bytes[900..1028]].concat());
    assert!(
        cube == expected && cube.to_vec().starts_with(&[1, 0xff]) && cube.to_vec().ends_with(&hash)
    );
}

#[test]
fn signing_in_two_steps_gives_the_same_signature_as_in_one() {
    let folder = folder();
    folder
        .run(["sign", "tiny.sgxs", "--svn", "3", "--material", "material"])
        .success();
    assert!(!folder.path("tiny.sig").exists());
    let key = PKey::from_rsa(KEY.clone()).unwrap();
    let mut hsm = openssl::sign::Signer::new(MessageDigest::sha256(), &key).unwrap();
    let signature = hsm
        .sign_oneshot_to_vec(&fs::read(folder.path("material")).unwrap())
        .unwrap();
    let finish = |svn, signature: &[u8]| {
        folder.write("signed", signature);
        folder.run([
            "sign",
            "tiny.sgxs",
            "--svn",
            svn,
            "--public-key",
            "signer.pub",
            "--signature",
            "signed",
        ])
    };
    finish("4", &signature).failure(1, "give both steps the same image and options");
    finish("3", &[0xff; 384]).failure(1, "is not this key's signature");
    finish("3", hex::encode(&signature).as_bytes()).failure(1, "768 bytes, expected 384 raw bytes");
    assert!(!folder.path("tiny.sig").exists());
    finish("3", &signature).success();
    folder
        .run([
            "sign",
            "tiny.sgxs",
            "--svn",
            "3",
            "--key",
            "signer.pem",
            "--output",
            "once.sgxs",
        ])
        .success();
    assert_eq!(
        fs::read(folder.path("tiny.sig")).unwrap(),
        fs::read(folder.path("once.sig")).unwrap()
    );
}

#[test]
fn a_key_that_sgx_would_not_accept_is_refused_with_the_fix() {
    let folder = folder();
    let encrypted = KEY
        .private_key_to_pem_passphrase(openssl::symm::Cipher::aes_128_cbc(), b"phrase")
        .unwrap();
    for (pem, reason) in [
        (
            rsa(2048, 3).private_key_to_pem().unwrap(),
            "2048 bits and exponent 3",
        ),
        (
            rsa(3072, 65537).private_key_to_pem().unwrap(),
            "openssl genrsa -3",
        ),
        (encrypted, "not an unencrypted RSA private key"),
    ] {
        folder.write("wrong.pem", pem);
        folder
            .run(["sign", "tiny.sgxs", "--key", "wrong.pem"])
            .failure(1, reason);
    }
}

#[test]
fn both_commands_refuse_both_kinds_of_debug_image_unless_told() {
    let folder = folder();
    folder.run(["sign", "tiny.sgxs", "--debug"]).success();
    tiny_image::write(&folder.path("loud.sgxs"), 1, true);
    for (image, reason) in [
        ("tiny.sgxs", "is signed for debug mode"),
        ("loud.sgxs", "sends panic text to the host"),
    ] {
        for command in ["measure", "sign"] {
            folder.run([command, image]).failure(1, reason);
            assert_eq!(
                shown(&folder.run([command, image, "--debug"]).success(), "debug"),
                "true"
            );
        }
    }
    assert!(
        sigstruct(&folder.path("loud.sig"))
            .attributes
            .flags
            .contains(AttributesFlags::DEBUG)
    );
}

#[test]
fn a_damaged_image_or_signature_is_named() {
    let folder = folder();
    folder.run(["sign", "tiny.sgxs"]).success();
    let [image, mut signature] =
        ["tiny.sgxs", "tiny.sig"].map(|file| fs::read(folder.path(file)).unwrap());
    signature[1026] += 1;
    folder.write("raised.sgxs", &image);
    folder.write("raised.sig", signature);
    folder
        .run(["measure", "raised.sgxs"])
        .failure(1, "raised.sig is damaged");
    tiny_image::write(&folder.path("tiny.sgxs"), 2, false);
    folder
        .run(["measure", "tiny.sgxs"])
        .failure(1, "tiny.sig is the signature of another image");
    for (bytes, reason) in [
        (&image[..1000], "cut short"),
        (&image[..64], "no thread"),
        (&[b'x'; 99], "unexpected record"),
    ] {
        folder.write("bad.sgxs", bytes);
        folder.run(["measure", "bad.sgxs"]).failure(1, reason);
    }
}

#[test]
fn a_command_that_cannot_mean_what_was_wanted_is_refused() {
    let folder = folder();
    folder
        .run(["sign", "tiny.sgxs", "--heap", "1GiB"])
        .failure(1, "give its ELF file");
    folder
        .run(["sign", "tiny.sgxs", "--output", "signer.pem"])
        .failure(2, "must end in .sgxs");
    folder
        .run(["sign", "--heap", "1GiB"])
        .failure(2, "--output");
    folder
        .run([
            "sign",
            "tiny.sgxs",
            "--key",
            "signer.pem",
            "--material",
            "m",
        ])
        .failure(2, "cannot be used with");
}

#[test]
fn the_debug_byte_is_found_in_a_real_image() {
    let folder = Folder::empty();
    folder
        .run([
            "sign",
            "--heap",
            "64MiB",
            "--debug",
            "--output",
            "debug.sgxs",
        ])
        .success();
    folder
        .run(["measure", "debug.sgxs"])
        .failure(1, "sends panic text to the host");
    assert_eq!(shown(&folder.run(["measure"]).success(), "debug"), "false");
}
