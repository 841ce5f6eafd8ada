//! A host that meddles with a worker, or a worker that stops, changes no answer.

use std::time::Duration;

use enclave_query_client::Kind;
use enclave_query_tests::cluster::{Cluster, Coordinator, ROWS};
use enclave_query_tests::folder::Server;
use enclave_query_tests::probe::numbers;
use enclave_query_tests::wire::{Meddling, Wire};
use futures::TryStreamExt;

use super::shuffle;

/// Well past the handshake, and well within a shuffle.
const MIDWAY: usize = 1 << 20;

/// Three workers, the last of them behind a wire.
async fn wired(cluster: &Cluster) -> (Coordinator, Wire, [Server; 3]) {
    let workers = [(); 3].map(|()| cluster.worker(&[]));
    let wire = Wire::to(&workers[2].address);
    (
        cluster
            .coordinator(&[&workers[0].address, &workers[1].address, &wire.address])
            .await,
        wire,
        workers,
    )
}

async fn until_meddled(wire: &Wire) {
    while !wire.has_meddled() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Reads all of `big`, and does `meanwhile` after the first batch. The last worker's rows wait
/// until then.
async fn read_all(
    coordinator: &mut Coordinator,
    wire: &Wire,
    meanwhile: impl FnOnce(),
) -> Result<usize, Kind> {
    wire.meddle(Some(Meddling::Hold), MIDWAY);
    let rows = coordinator
        .session
        .query("SELECT * FROM big", None)
        .await
        .unwrap();
    meanwhile();
    rows.try_fold(0, async |count, batch| Ok(count + batch.num_rows()))
        .await
        .map_err(|error| error.kind())
}

#[tokio::test]
async fn a_tampered_shuffle_is_run_again_without_that_worker() {
    let cluster = Cluster::publish();
    let tampered = "was tampered with";
    let (mut coordinator, wire, _workers) = wired(&cluster).await;
    assert_eq!(shuffle(&mut coordinator, 3).await, [""; 0]);

    let capture = wire.capture();
    let values = numbers(ROWS).slice(0, 100);
    assert!(capture.len() > 8 * MIDWAY);
    let values = arrow::array::AsArray::as_string::<i32>(values.column(2));
    for plain in values.iter().flatten().chain(["columns", "partition"]) {
        assert_eq!(
            memchr::memmem::find(&capture, plain.as_bytes()),
            None,
            "{plain}"
        );
    }

    for (meddling, reason) in [
        (Meddling::Flip, tampered),
        (Meddling::Drop, tampered),
        (Meddling::Repeat, tampered),
        (Meddling::Cut, "was lost"),
    ] {
        wire.meddle(Some(meddling), MIDWAY);
        let left_out = shuffle(&mut coordinator, 2).await;
        assert!(
            left_out.len() == 1 && left_out[0].contains(reason),
            "{meddling:?}: {left_out:?}"
        );
    }
}

#[tokio::test]
async fn a_partition_that_is_tampered_with_after_the_first_row_is_an_error() {
    let cluster = Cluster::publish();
    let (mut coordinator, wire, _workers) = wired(&cluster).await;
    assert_eq!(
        read_all(&mut coordinator, &wire, || wire.meddle(None, 0)).await,
        Ok(ROWS as usize)
    );
    for (meddling, kind) in [
        (Meddling::Flip, Kind::Integrity),
        (Meddling::Drop, Kind::Integrity),
        (Meddling::Repeat, Kind::Integrity),
        (Meddling::Cut, Kind::Unavailable),
    ] {
        let outcome = read_all(&mut coordinator, &wire, || {
            wire.meddle(Some(meddling), 2 * MIDWAY)
        })
        .await;
        assert_eq!(outcome, Err(kind), "{meddling:?}");
    }
}

#[tokio::test]
async fn a_worker_that_is_killed_before_the_first_row_is_done_without() {
    let cluster = Cluster::publish();
    let (mut coordinator, wire, [_first, second, third]) = wired(&cluster).await;
    wire.meddle(Some(Meddling::Hold), MIDWAY);
    let kill = async {
        until_meddled(&wire).await;
        drop(third);
        wire.meddle(None, 0);
    };
    let (left_out, ()) = tokio::join!(shuffle(&mut coordinator, 2), kill);
    assert!(
        left_out[0].contains(&format!("worker {} was lost", wire.address)),
        "{left_out:?}"
    );
    assert_eq!(shuffle(&mut coordinator, 2).await.len(), 1);
    drop(second);
    assert_eq!(shuffle(&mut coordinator, 0).await.len(), 2);
}

#[tokio::test]
async fn a_worker_that_is_killed_after_the_first_row_is_an_error() {
    let cluster = Cluster::publish();
    let (mut coordinator, wire, [_first, _second, third]) = wired(&cluster).await;
    let kill = || {
        drop(third);
        wire.meddle(None, 0);
    };
    assert_eq!(
        read_all(&mut coordinator, &wire, kill).await,
        Err(Kind::Unavailable)
    );
    assert_eq!(shuffle(&mut coordinator, 2).await.len(), 1);
}

#[tokio::test]
async fn a_worker_that_hangs_is_done_without() {
    let cluster = Cluster::publish();
    let (mut coordinator, wire, _workers) = wired(&cluster).await;
    wire.meddle(Some(Meddling::Hold), MIDWAY);
    let left_out = shuffle(&mut coordinator, 2).await;
    assert!(
        left_out[0].contains("silent for 20 seconds"),
        "{left_out:?}"
    );
}

#[tokio::test]
async fn a_cancel_frees_the_memory_of_every_worker() {
    let cluster = Cluster::publish();
    let workers = [(); 2].map(|()| cluster.worker(&["--cache", "0"]));
    let mut coordinator = cluster
        .coordinator(&workers.each_ref().map(|worker| &*worker.address))
        .await;
    // A worker resets its peak only when it has no job left.
    let peak = async |coordinator: &mut Coordinator| {
        let (_, workers) = coordinator
            .ask("SELECT max(id + 1) FROM big")
            .await
            .unwrap();
        workers
            .iter()
            .map(|worker| worker.peak_memory >> 20)
            .collect::<Vec<_>>()
    };
    let idle = peak(&mut coordinator).await.into_iter().max().unwrap();

    let endless = "SELECT a.text, b.text FROM big a, big b";
    let mut other = cluster.connect(&coordinator.profile).await;
    let rows = other.query(endless, None).await.unwrap();
    let busy = peak(&mut coordinator).await;
    assert!(
        busy.len() == 2 && busy.iter().all(|peak| *peak > idle + 30),
        "{busy:?} against {idle}"
    );
    drop(rows);
    other.describe("SELECT 1").await.unwrap();
    for turn in 0.. {
        let peaks = peak(&mut coordinator).await;
        if peaks.iter().all(|peak| *peak < idle + 15) {
            break;
        }
        assert!(turn < 200, "{peaks:?} against {idle}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }

    // Those figures would tell another coordinator's analysts of this one's queries.
    let mut second = cluster
        .coordinator(&workers.each_ref().map(|worker| &*worker.address))
        .await;
    assert_eq!(peak(&mut second).await, [0, 0]);
}
