//! A report of progress, as the host sees it.

use enclave_query_protocol::frame;
use enclave_query_protocol::service::{MAX_REPLY, PROGRESS_SIZE, Progress, Reply, Statistics};

#[tokio::test]
async fn a_report_has_one_size_whatever_it_says() {
    let figures = |bytes| {
        let mut statistics = Statistics::default();
        statistics.bytes_read = bytes;
        statistics.bytes_pruned = bytes;
        Some(Progress::from(statistics))
    };
    for progress in [None, figures(0), figures(u64::MAX)] {
        let mut sent = Vec::new();
        let report = Reply::Progress(progress);
        frame::send_padded(&mut sent, &report, PROGRESS_SIZE)
            .await
            .unwrap();
        assert_eq!(sent.len(), 4 + PROGRESS_SIZE);
        let received: Reply = frame::receive(&mut &sent[..], MAX_REPLY).await.unwrap();
        assert!(matches!(received, Reply::Progress(read) if read == progress));
    }
}
