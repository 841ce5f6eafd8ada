//! One query on several enclaves.

mod answers;
mod failures;
mod impostors;

use enclave_query_client::WorkerStatistics;
use enclave_query_tests::cluster::{Coordinator, ROWS};

/// It shuffles every row, and has no row of its own until all have arrived.
const SHUFFLE: &str = "SELECT count(*) AS n, sum(id) AS total FROM (SELECT text, max(id) AS id FROM big GROUP BY text)";

/// Checks the answer to [`SHUFFLE`], and how many workers gave it. Returns why the others were left
/// out.
async fn shuffle(coordinator: &mut Coordinator, workers: usize) -> Vec<String> {
    let (answer, statistics) = coordinator.ask(SHUFFLE).await.unwrap();
    assert!(
        answer.contains(&format!("| {ROWS} | {} |", ROWS * (ROWS - 1) / 2)),
        "{answer}"
    );
    assert_eq!(working(&statistics), workers, "{statistics:?}");
    statistics
        .into_iter()
        .filter_map(|worker| worker.left_out)
        .collect()
}

fn working(statistics: &[WorkerStatistics]) -> usize {
    statistics
        .iter()
        .filter(|worker| worker.bytes_shuffled > 0)
        .count()
}
