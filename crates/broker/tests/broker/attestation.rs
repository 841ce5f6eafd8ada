//! Which enclaves get a key.

use std::fs;
use std::time::{Duration, SystemTime};

use enclave_query_attest::simulated::{Evaluation, Platform};
use enclave_query_attest::{Approved, EnclaveIdentity, Measurement, PublicKey, Selector};
use enclave_query_broker::{Broker, Limits};
use enclave_query_protocol::broker::{MAX_REPLY, Reply};
use enclave_query_protocol::frame;

use crate::fixture::{ANALYST, Clinic, PROGRAM, SERVICE, SIGNER, enclave, grant, name, release};

/// The enclave is told why, and the connection then ends, so nothing more can be asked.
async fn assert_gets_no_key(clinic: &Clinic, enclave: &EnclaveIdentity, reason: &str) {
    let mut connection = clinic.connect(enclave).await;
    connection
        .assert_refused(&grant(None, &["people"]), reason)
        .await;
    assert!(
        frame::receive::<Reply>(&mut connection.0, MAX_REPLY)
            .await
            .is_err()
    );
    let last = clinic.audit().pop().unwrap();
    assert!(
        last["event"] == "refusal" && last["reason"].as_str().unwrap().contains(reason),
        "{last}"
    );
}

#[tokio::test]
async fn an_approved_program_gets_the_keys_of_its_table() {
    let clinic = Clinic::start().await;
    assert_eq!(
        clinic.connect_as(PROGRAM).await.keys(None).await,
        clinic.people
    );
}

#[tokio::test]
async fn no_key_is_released_for_a_wrong_measurement() {
    let clinic = Clinic::start().await;
    let wrong = Measurement([9; 32]);
    assert_gets_no_key(
        &clinic,
        &clinic.enclave(wrong),
        &format!("is not approved; approved: {SERVICE}, {PROGRAM}"),
    )
    .await;
    assert_eq!(clinic.audit()[0]["measurement"], wrong.to_string());
}

#[tokio::test]
async fn no_key_is_released_for_an_altered_quote() {
    let clinic = Clinic::start().await;
    let altered = enclave(Measurement([9; 32]), &clinic.deployment(), |mut quote| {
        quote[112..144].copy_from_slice(&PROGRAM.0);
        quote
    });
    assert_gets_no_key(&clinic, &altered, "report signature is invalid").await;
}

#[tokio::test]
async fn no_key_is_released_for_a_quote_bound_to_another_tls_key() {
    let clinic = Clinic::start().await;
    let mut seen = Vec::new();
    let honest = enclave(PROGRAM, &clinic.deployment(), |quote| {
        seen.clone_from(&quote);
        quote
    });
    assert_gets_no_key(
        &clinic,
        &enclave(PROGRAM, &clinic.deployment(), |_| seen),
        "bound to another TLS key",
    )
    .await;
    assert_eq!(
        clinic.connect(&honest).await.keys(None).await,
        clinic.people
    );
}

#[tokio::test]
async fn no_key_is_released_for_a_deployment_with_an_unlisted_owner() {
    let clinic = Clinic::start().await;
    let mut deployment = clinic.deployment();
    deployment.owners.insert(name("lab"), PublicKey([5; 32]));
    let shared = enclave(PROGRAM, &deployment, |quote| quote);
    assert_gets_no_key(&clinic, &shared, "not in `co_owners`").await;
    clinic.edit(|policy| policy.add_co_owner(&name("lab"), PublicKey([6; 32])));
    assert_gets_no_key(
        &clinic,
        &shared,
        &format!("expected {}", PublicKey([6; 32])),
    )
    .await;
    clinic.edit(|policy| policy.add_co_owner(&name("lab"), PublicKey([5; 32])));
    assert_eq!(
        clinic.connect(&shared).await.keys(None).await,
        clinic.people
    );
}

#[tokio::test]
async fn no_key_is_released_for_a_deployment_that_misnames_the_owner() {
    let clinic = Clinic::start().await;
    let mut deployment = clinic.deployment();
    deployment.owners.insert(name("clinic"), PublicKey([5; 32]));
    let expected = format!("expected {}", clinic.key);
    assert_gets_no_key(
        &clinic,
        &enclave(PROGRAM, &deployment, |quote| quote),
        &expected,
    )
    .await;
    deployment.owners = [(name("other"), clinic.key)].into();
    assert_gets_no_key(
        &clinic,
        &enclave(PROGRAM, &deployment, |quote| quote),
        "does not name owner clinic",
    )
    .await;
}

#[tokio::test]
async fn no_key_is_released_for_a_simulated_quote_under_a_production_policy() {
    let clinic = Clinic::start_with(false, Limits::default()).await;
    clinic.edit_by_hand("simulated = false", "collateral_dir = \"none\"");
    assert_gets_no_key(&clinic, &clinic.enclave(PROGRAM), "the quote is simulated").await;
}

#[tokio::test]
async fn a_policy_cannot_cross_between_simulation_and_production() {
    for (simulated, reason) in [
        (false, "the keyring is for production"),
        (true, "the keyring is simulated"),
    ] {
        let clinic = Clinic::start_with(simulated, Limits::default()).await;
        clinic.edit_by_hand(
            &format!("simulated = {simulated}"),
            &format!("simulated = {}", !simulated),
        );
        assert_gets_no_key(&clinic, &clinic.enclave(PROGRAM), "the policy is invalid").await;
        assert!(
            Broker::open(clinic.folder())
                .unwrap_err()
                .to_string()
                .contains(reason)
        );
    }
}

#[tokio::test]
async fn two_versions_overlap_until_one_is_retired_even_on_an_open_connection() {
    let clinic = Clinic::start().await;
    let newer = Measurement([9; 32]);
    let mut old = clinic.connect_as(SERVICE).await;
    clinic.edit(|policy| policy.approve_service(&newer.into()));
    let mut new = clinic.connect_as(newer).await;
    assert_eq!(new.keys(Some(ANALYST)).await, old.keys(Some(ANALYST)).await);
    let id = old.granted(&grant(Some(ANALYST), &["people"])).await.id;
    clinic.edit(|policy| policy.retire(&SERVICE.to_string()));
    old.assert_refused(&release(id, "people", &[0]), "is not approved")
        .await;
    assert_eq!(new.keys(Some(ANALYST)).await, clinic.people);
}

#[tokio::test]
async fn an_open_connection_is_verified_again_when_the_rules_tighten() {
    let clinic = Clinic::start().await;
    let mut connection = clinic.connect_as(PROGRAM).await;
    connection.keys(None).await;
    clinic.edit_by_hand(
        "simulated = true",
        "simulated = true\nmin_tcb_evaluation = 1001",
    );
    connection
        .assert_refused(
            &grant(None, &[]),
            "TCB evaluation 1000, and `min_tcb_evaluation` is 1001",
        )
        .await;
}

#[tokio::test]
async fn an_open_connection_is_verified_again_when_the_collateral_changes() {
    let expired = Evaluation {
        expires: SystemTime::now() - Duration::from_secs(5),
        ..Evaluation::default()
    };
    let revoking = Evaluation {
        revoked: vec![Platform::Patched],
        ..Evaluation::default()
    };
    let clinic = Clinic::start_with(
        true,
        Limits {
            upkeep: Duration::from_millis(10),
            ..Limits::default()
        },
    )
    .await;
    clinic.edit_by_hand(
        "simulated = true",
        "simulated = true\ncollateral_dir = \"air-gap\"",
    );
    let supply = |issue: Evaluation| {
        issue
            .collateral()
            .unwrap()
            .write(&clinic.folder().join("air-gap"), Platform::id())
    };

    assert_gets_no_key(
        &clinic,
        &clinic.enclave(PROGRAM),
        &format!("air-gap/{}.json", Platform::id()),
    )
    .await;
    supply(expired).unwrap();
    assert_gets_no_key(&clinic, &clinic.enclave(PROGRAM), "expired at").await;
    supply(Evaluation::default()).unwrap();
    let mut connection = clinic.connect_as(PROGRAM).await;
    assert_eq!(connection.keys(None).await, clinic.people);

    supply(revoking).unwrap();
    let refused = async {
        loop {
            match connection.ask(&grant(None, &[])).await {
                Reply::Failed(failure) => break failure,
                _ => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    let failure = tokio::time::timeout(Duration::from_secs(60), refused)
        .await
        .unwrap();
    assert!(failure.detail.contains("is revoked"), "{failure}");
}

#[tokio::test]
async fn a_program_stays_a_program_under_its_signers_rule_for_services() {
    let clinic = Clinic::start().await;
    let selector = Selector::Signer {
        signer: SIGNER,
        product: 0,
        min_svn: 0,
    };
    clinic.edit(|policy| {
        policy.approve_service(&Approved {
            selector,
            debug: false,
        })
    });
    assert_eq!(
        clinic
            .connect_as(Measurement([9; 32]))
            .await
            .keys(Some(ANALYST))
            .await,
        clinic.people
    );
    let mut program = clinic.connect_as(PROGRAM).await;
    program
        .assert_refused(
            &grant(Some(ANALYST), &["people"]),
            "may not act for an analyst",
        )
        .await;
}

#[tokio::test]
async fn a_broken_policy_refuses_everything_until_it_is_mended_and_is_not_quoted() {
    let clinic = Clinic::start().await;
    let mut connection = clinic.connect_as(PROGRAM).await;
    let sound = fs::read(clinic.policy_path()).unwrap();
    connection.keys(None).await;
    clinic.edit_by_hand("[analysts.finance]", "[analysts.finance");
    let Reply::Failed(failure) = connection.ask(&grant(None, &["people"])).await else {
        panic!("granted")
    };
    assert!(
        failure.detail.contains("the policy is invalid") && !failure.detail.contains("finance"),
        "{failure}"
    );
    fs::remove_file(clinic.policy_path()).unwrap();
    assert_gets_no_key(&clinic, &clinic.enclave(PROGRAM), "the policy is invalid").await;
    fs::write(clinic.policy_path(), sound).unwrap();
    assert_eq!(
        clinic.connect_as(PROGRAM).await.keys(None).await,
        clinic.people
    );
}
