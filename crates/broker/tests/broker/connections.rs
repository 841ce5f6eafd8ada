//! The bounds on the number, size and time of connections.

use std::time::Duration;

use enclave_query_broker::Limits;
use enclave_query_protocol::broker::{MAX_REPLY, MAX_REQUEST, Reply};
use enclave_query_protocol::frame;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::fixture::{Clinic, PROGRAM};

const NEVER: Duration = Duration::from_secs(3600);
const SOON: Duration = Duration::from_millis(200);

async fn assert_closes(stream: &mut (impl AsyncRead + Unpin)) {
    let closed = tokio::time::timeout(Duration::from_secs(60), stream.read_to_end(&mut Vec::new()))
        .await
        .is_ok();
    assert!(closed, "the broker keeps the connection open");
}

#[tokio::test]
async fn the_broker_serves_through_a_thousand_idle_connections_and_keeps_only_the_newest() {
    let limits = Limits {
        handshake: NEVER,
        ..Limits::default()
    };
    let clinic = Clinic::start_with(true, limits).await;
    let mut earlier = clinic.connect_as(PROGRAM).await;
    let mut idle = JoinSet::new();
    earlier.keys(None).await;
    for _ in 0..1000 {
        let mut socket = TcpStream::connect(clinic.address).await.unwrap();
        idle.spawn(async move { assert_closes(&mut socket).await });
        if idle.len() > limits.strangers {
            idle.join_next().await.unwrap().unwrap();
        }
    }
    assert!(idle.try_join_next().is_none());
    assert_eq!(
        clinic.connect_as(PROGRAM).await.keys(None).await,
        clinic.people
    );
    assert_eq!(earlier.keys(None).await, clinic.people);
}

#[tokio::test]
async fn the_broker_serves_through_a_thousand_connections_of_garbage() {
    let clinic = Clinic::start().await;
    let mut random = StdRng::seed_from_u64(4);
    let mut earlier = clinic.connect_as(PROGRAM).await;
    for round in 0..1000 {
        let mut garbage = vec![0; random.random_range(8..2000)];
        random.fill(&mut garbage[..]);
        if round % 2 == 0 {
            // The header of a TLS record that holds the rest.
            let length = (garbage.len() as u16 - 5).to_be_bytes();
            garbage[..6].copy_from_slice(&[22, 3, 1, length[0], length[1], 1]);
        }
        let mut socket = TcpStream::connect(clinic.address).await.unwrap();
        socket.write_all(&garbage).await.unwrap();
        // The broker may have reset the connection already.
        socket.shutdown().await.ok();
        assert_closes(&mut socket).await;
    }
    assert_eq!(
        clinic.connect_as(PROGRAM).await.keys(None).await,
        clinic.people
    );
    assert_eq!(earlier.keys(None).await, clinic.people);
}

#[tokio::test]
async fn one_enclave_too_many_closes_the_one_that_has_been_idle_longest() {
    let clinic = Clinic::start_with(
        true,
        Limits {
            enclaves: 2,
            ..Limits::default()
        },
    )
    .await;
    let mut busy = clinic.connect_as(PROGRAM).await;
    let mut idle = clinic.connect_as(PROGRAM).await;
    idle.keys(None).await;
    busy.keys(None).await;
    clinic.connect_as(PROGRAM).await.keys(None).await;
    assert_closes(&mut idle.0).await;
    assert_eq!(busy.keys(None).await, clinic.people);
}

#[tokio::test]
async fn a_handshake_a_request_and_idleness_each_have_a_time_limit() {
    let patient = Limits {
        handshake: NEVER,
        message: NEVER,
        idle: NEVER,
        ..Limits::default()
    };
    let clinic = Clinic::start_with(
        true,
        Limits {
            handshake: SOON,
            ..patient
        },
    )
    .await;
    assert_closes(&mut TcpStream::connect(clinic.address).await.unwrap()).await;

    let clinic = Clinic::start_with(
        true,
        Limits {
            message: SOON,
            ..patient
        },
    )
    .await;
    let mut slow = clinic.connect_as(PROGRAM).await;
    slow.0.write_all(&[100, 0, 0, 0, b'{']).await.unwrap();
    assert_closes(&mut slow.0).await;

    let clinic = Clinic::start_with(
        true,
        Limits {
            idle: SOON,
            ..patient
        },
    )
    .await;
    assert_closes(&mut clinic.connect_as(PROGRAM).await.0).await;
}

#[tokio::test]
async fn an_oversized_or_malformed_request_is_refused_with_the_cause() {
    let clinic = Clinic::start().await;
    let oversized = (MAX_REQUEST as u32 + 1).to_le_bytes();
    for (bytes, cause) in [
        (&oversized[..], "over the limit of 8388608"),
        (b"\x02\0\0\0{]", "malformed message"),
    ] {
        let mut connection = clinic.connect_as(PROGRAM).await;
        connection.0.write_all(bytes).await.unwrap();
        let reply = frame::receive(&mut connection.0, MAX_REPLY).await.unwrap();
        assert!(
            matches!(&reply, Reply::Failed(failure) if failure.detail.contains(cause)),
            "{reply:?}"
        );
        assert_closes(&mut connection.0).await;
    }
}
