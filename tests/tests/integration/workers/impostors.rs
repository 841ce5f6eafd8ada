//! Only enclaves that the brokers vouch for get a plan, a key or a row.

use std::net::TcpListener;
use std::sync::Arc;
use std::{io, thread};

use enclave_query_attest::{
    Deployment, EnclaveIdentity, EnclaveKey, Enforced, Identity, peer_certificate, server_name,
};
use enclave_query_protocol::worker::{Hello, JobId, Order};
use enclave_query_protocol::{Failure, Kind, frame};
use enclave_query_tests::cluster::Cluster;
use rustls::{ServerConfig, ServerConnection};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::shuffle;
use crate::parties::quote_in;

/// What a native process can make: a key of its own, beside any quote.
fn forged(cluster: &Cluster, quote: &[u8]) -> EnclaveIdentity {
    let owner = Identity::from_pem(&cluster.folder.read("owner.key"))
        .unwrap()
        .public_key();
    let deployment = Deployment {
        owners: [("local".parse().unwrap(), owner)].into(),
    };
    EnclaveKey::generate(Enforced::all())
        .unwrap()
        .certify(&deployment, quote)
        .unwrap()
}

async fn connect(cluster: &Cluster, worker: &str) -> TlsStream<TcpStream> {
    let connector = TlsConnector::from(forged(cluster, &[]).worker_client_config(None));
    connector
        .connect(server_name(), TcpStream::connect(worker).await.unwrap())
        .await
        .unwrap()
}

#[tokio::test]
async fn a_worker_with_another_measurement_gets_nothing() {
    let cluster = Cluster::publish();
    cluster
        .folder
        .run(["sign", "--heap", "300MiB", "--output", "other.sgxs"])
        .success();
    let workers = [
        cluster.worker(&[]),
        cluster.worker(&["--image", "other.sgxs"]),
        cluster.worker(&[]),
    ];
    let mut coordinator = cluster
        .coordinator(&workers.each_ref().map(|worker| &*worker.address))
        .await;
    let left_out = shuffle(&mut coordinator, 2).await;
    assert!(left_out[0].contains("not approved"), "{left_out:?}");

    cluster
        .folder
        .run(["policy", "approve", "--service", "other.sgxs"])
        .success();
    let left_out = shuffle(&mut coordinator, 2).await;
    assert!(
        left_out[0].contains("and the coordinator's is"),
        "{left_out:?}"
    );

    let genuine = cluster.audit("grant")[0]["measurement"].clone();
    assert!(
        [cluster.audit("join"), cluster.audit("release")]
            .concat()
            .iter()
            .all(|line| line["measurement"] == genuine)
    );
    assert_eq!(
        (cluster.audit("join").len(), cluster.audit("refusal").len()),
        (4, 2)
    );
}

#[tokio::test]
async fn a_native_process_that_poses_as_a_worker_is_sent_nothing() {
    let cluster = Cluster::publish();
    let first = cluster.worker(&[]);
    let second = cluster.worker(&[]);
    let genuine = connect(&cluster, &first.address).await;
    let replayed = forged(
        &cluster,
        quote_in(peer_certificate(genuine.get_ref().1).unwrap()),
    )
    .worker_server_config();
    let mut unquoted = ServerConfig::clone(&Identity::generate().unwrap().owner_config());
    unquoted.alpn_protocols = replayed.alpn_protocols.clone();

    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [third, fourth] = listeners
        .each_ref()
        .map(|listener| listener.local_addr().unwrap().to_string());
    let impostors = listeners
        .into_iter()
        .zip([replayed, Arc::new(unquoted)])
        .map(|(listener, config)| {
            thread::spawn(move || {
                let tls = ServerConnection::new(config).unwrap();
                let mut heard = Vec::new();
                let _ = io::copy(
                    &mut rustls::StreamOwned::new(tls, listener.accept().unwrap().0),
                    &mut heard,
                );
                heard
            })
        });
    let impostors: Vec<_> = impostors.collect();
    let mut coordinator = cluster
        .coordinator(&[&first.address, &second.address, &third, &fourth])
        .await;
    let left_out = shuffle(&mut coordinator, 2).await;
    assert!(
        left_out[0].contains("bound to another TLS key") && left_out[1].contains("certificate"),
        "{left_out:?}"
    );
    impostors
        .into_iter()
        .for_each(|impostor| assert_eq!(impostor.join().unwrap(), b""));
}

#[tokio::test]
async fn a_native_process_that_poses_as_a_coordinator_or_a_peer_gets_nothing() {
    let cluster = Cluster::publish();
    let first = cluster.worker(&[]);
    let second = cluster.worker(&[]);
    let mut coordinator = cluster
        .coordinator(&[&first.address, &second.address])
        .await;
    shuffle(&mut coordinator, 2).await;

    let genuine = serde_json::from_value(cluster.audit("join")[0]["grant"].clone()).unwrap();
    let order = |grants: &[_]| {
        let grant = |grant: &_| {
            (
                "local".parse().unwrap(),
                (*grant, vec!["big".parse().unwrap()]),
            )
        };
        Hello::Coordinator(Order {
            job: JobId([1; 16]),
            version: String::new(),
            grants: grants.iter().map(grant).collect(),
            addresses: vec![first.address.clone(), second.address.clone()],
            time_zone: None,
            batch_size: 8192,
            is_frugal: false,
        })
    };
    for (hello, reason) in [
        (order(&[genuine]), "the grant names another coordinator"),
        (
            order(&[enclave_query_protocol::broker::GrantId([0; 16])]),
            "holds no such grant",
        ),
        (order(&[]), "a job needs a grant"),
        (
            Hello::Peer(JobId([1; 16])),
            "no job of this worker names that peer",
        ),
    ] {
        let mut stream = connect(&cluster, &first.address).await;
        frame::send(&mut stream, &hello).await.unwrap();
        let refusal = frame::receive::<Result<(), Failure>>(&mut stream, 4096)
            .await
            .unwrap()
            .unwrap_err();
        assert!(
            refusal.kind == Kind::Refused && refusal.detail.contains(reason),
            "{refusal}"
        );
        assert_eq!(
            frame::read(&mut stream, 4096).await.unwrap_err().kind(),
            io::ErrorKind::UnexpectedEof
        );
    }
    shuffle(&mut coordinator, 2).await;
}
