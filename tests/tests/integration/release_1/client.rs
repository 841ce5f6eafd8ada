//! The first release's client API, from its front page on. It is frozen: if it no longer compiles,
//! the client must change.

use std::path::Path;
use std::sync::Arc;

use enclave_query_client::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use enclave_query_client::arrow::datatypes::SchemaRef;
use enclave_query_client::{
    Description, Error, Identity, Input, Kind, Name, Profile, Proxy, Result, Rows, Session,
    Statistics, TableSummary, Trailer, WorkerStatistics,
};
use enclave_query_tests::people;
use futures::TryStreamExt;

async fn front_page(profile: &Path, identity: &Path) -> Result<usize> {
    let profile = Profile::load(profile)?;
    let identity = Identity::load(identity)?;
    let mut session = Session::connect(&profile, &identity).await?;
    let mut rows = session
        .query("SELECT region, count(*) FROM people GROUP BY region", None)
        .await?;
    let mut count = 0;
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows();
    }
    Ok(count)
}

async fn the_rest(profile: Profile, identity: Identity) -> Result<()> {
    let _: (bool, String, String) = (
        profile.is_simulated(),
        profile.to_toml()?,
        identity.public_key(),
    );
    let mut session = Session::connect(&profile, &identity).await?;
    let tables: Vec<TableSummary> = session.tables().await?;
    let TableSummary {
        owner,
        name,
        version,
        rows,
        schema,
        ..
    } = tables[0].clone();
    let _: (Name, SchemaRef) = (owner, schema);
    assert_eq!((name.as_str(), version, rows), ("people", 1_u64, 4_u64));

    let sql = "SELECT name FROM people WHERE id > $least";
    let Description {
        result, parameters, ..
    } = session.describe(sql).await?;
    assert_eq!(
        [result.field(0).name(), parameters.field(0).name()],
        ["name", "least"]
    );
    let least =
        RecordBatch::try_from_iter([("least", Arc::new(Int64Array::from(vec![1])) as ArrayRef)])
            .unwrap();
    let mut rows: Rows<'_> = session.query(sql, Some(&least)).await?;
    let _: (SchemaRef, Vec<RecordBatch>) = (rows.schema(), (&mut rows).try_collect().await?);
    let trailer: &Trailer = rows.trailer().unwrap();
    let _: (&Statistics, &[WorkerStatistics]) = (&trailer.statistics, &trailer.statistics.workers);
    assert_eq!(trailer.rows, 3);

    let refused: Error = session.run("none", &[("day", "1")]).await.unwrap_err();
    assert_eq!(refused.kind(), Kind::Refused);
    let delivered: Result<(Input, Trailer)> = session.deliver("none", &[], "local.copy").await;
    assert_eq!(delivered.unwrap_err().kind(), Kind::Refused);
    let _ = [
        Kind::Sql,
        Kind::Integrity,
        Kind::Storage,
        Kind::Memory,
        Kind::Cancelled,
        Kind::Unavailable,
    ];
    let _ = [Kind::Connection, Kind::Configuration, Kind::Internal];

    let token = "a-token-that-is-long-enough";
    let proxy = Proxy::bind(([127, 0, 0, 1], 0).into(), token, profile, identity).await?;
    assert!(proxy.address().ip().is_loopback());
    drop(proxy.run());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_releases_client_programs_give_the_same_answers() {
    let folder = people::folder();
    let deployed = folder.deploy();
    let identity = folder.path("analyst.key");
    assert_eq!(front_page(&deployed.profile, &identity).await.unwrap(), 2);
    the_rest(
        Profile::load(&deployed.profile).unwrap(),
        Identity::load(identity).unwrap(),
    )
    .await
    .unwrap();
}
