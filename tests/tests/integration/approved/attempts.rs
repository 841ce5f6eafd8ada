//! Attempts to get more out of an approved query than its result. Each has a twin that passes.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use enclave_query_client::{Kind, Session, Statistics};
use enclave_query_tests::folder::collect;
use enclave_query_tests::pair::{CONVERSIONS, MAY, Pair, approve, run, text};
use enclave_query_tests::probe::numbers;
use futures::TryStreamExt;

const FIRST: &[(&str, &str)] = &[("day", "2024-05-01")];
const WITHHELD: &str = "SQL error: the approved query failed, and the cause is withheld";

async fn assert_refused(session: &mut Session, query: &str, values: &[(&str, &str)], reason: &str) {
    let error = run(session, query, values).await.expect_err(reason);
    assert!(
        error.kind() == Kind::Refused && error.to_string().contains(reason),
        "{reason:?} is not in: {error}"
    );
}

async fn batches(session: &mut Session, query: &str) -> Vec<RecordBatch> {
    session
        .run(query, &[])
        .await
        .unwrap()
        .try_collect()
        .await
        .unwrap()
}

#[tokio::test]
async fn a_parameter_is_only_ever_an_allowed_value() {
    let pair = Pair::start();
    let service = pair.serve();
    approve(&pair.shop.folder, "q", CONVERSIONS, &[MAY]);
    approve(
        &pair.news.folder,
        "q",
        CONVERSIONS,
        &["--param=day=date:2024-04-01..2024-05-15"],
    );
    let mut alice = service.connect().await;
    let long = "9".repeat(5000);
    for (attempt, reason, twin) in [
        (
            "2024-04-30",
            "owner shop: query q: $day must be any date from 2024-05-01 to 2024-05-31",
            "2024-05-01",
        ),
        (
            "2024-05-16",
            "owner news: query q: $day must be",
            "2024-05-15",
        ),
        (
            "2024-05-01' OR '1' = '1",
            "$day is not of the type date",
            "2024-05-01",
        ),
        (
            "2024-05-01T00:00:01",
            "$day is not of the type date",
            "2024-05-01",
        ),
        (&long, "$day is over the limit of 4096 bytes", "2024-05-01"),
    ] {
        assert_refused(&mut alice, "q", &[("day", attempt)], reason).await;
        let answer = if twin == "2024-05-01" { "spring,2" } else { "" };
        assert_eq!(
            run(&mut alice, "q", &[("day", twin)]).await.unwrap(),
            answer
        );
    }
    for values in [&[][..], &[FIRST[0], ("person", "3")]] {
        assert_refused(&mut alice, "q", values, "its parameters are [\"day\"]").await;
        assert_eq!(run(&mut alice, "q", FIRST).await.unwrap(), "spring,2");
    }

    // Even text that an owner allows is a value, and never SQL.
    let seen = "SELECT count(*) FROM news.views WHERE campaign = $name";
    pair.approve("seen", seen, &["--param=name=text:spring,x' OR '1' = '1"]);
    assert_refused(
        &mut alice,
        "seen",
        &[("name", "autumn")],
        "$name must be one of",
    )
    .await;
    assert_refused(
        &mut alice,
        "seen",
        &[("name", "spring ")],
        "$name must be one of",
    )
    .await;
    assert_eq!(
        run(&mut alice, "seen", &[("name", "x' OR '1' = '1")])
            .await
            .unwrap(),
        "0"
    );
    assert_eq!(
        run(&mut alice, "seen", &[("name", "spring")])
            .await
            .unwrap(),
        "3"
    );
}

#[tokio::test]
async fn only_the_text_that_each_owner_approved_for_this_analyst_runs() {
    let pair = Pair::start();
    let service = pair.serve();
    let [shop, news] = pair.folders();
    let mut alice = service.connect().await;
    let weaker = CONVERSIONS.replace(">= 2", ">= 1");
    let sound = || pair.approve("q", CONVERSIONS, &[MAY]);
    sound();

    let own = CONVERSIONS.replace("$day", "'2024-05-01'");
    for sql in [
        &own,
        "SELECT * FROM shop.purchases",
        &format!("EXPLAIN ANALYZE {own}"),
        "DESCRIBE news.views",
    ] {
        assert!(
            collect(&mut alice, sql)
                .await
                .unwrap_err()
                .to_string()
                .contains("is not granted"),
            "{sql}"
        );
        // The approval leaves nothing behind in the session.
        assert_eq!(run(&mut alice, "q", FIRST).await.unwrap(), "spring,2");
    }
    assert_eq!(
        alice.describe(&own).await.unwrap_err().kind(),
        Kind::Refused
    );
    assert_eq!(alice.tables().await.unwrap(), []);

    let by_hand = |from: &str, to: &str| {
        news.write("policy.toml", news.read("policy.toml").replace(from, to))
    };
    let other_type = "--param=day=text:2024-05-01";
    let attempts: [(&dyn Fn(), &str); 6] = [
        (
            &|| approve(shop, "q", &weaker, &[MAY]),
            "owners news and shop have approved different texts",
        ),
        (
            &|| approve(shop, "q", CONVERSIONS, &[other_type]),
            "have approved different parameters",
        ),
        // One owner alone approves a text that reads the other's table.
        (
            &|| drop(news.run(["query", "withdraw", "q"]).success()),
            "owner news: query q is not approved",
        ),
        (
            &|| drop(by_hand("[\"alice\"]", "[\"local\"]")),
            "owner news: query q is not approved for \"alice\"",
        ),
        (
            &|| pair.approve("q", &CONVERSIONS.replace("news.views", "views"), &[MAY]),
            "must write OWNER.views",
        ),
        (
            &|| {
                shop.run(["query", "withdraw", "q"]).success();
                by_hand("SELECT campaign", "EXPLAIN ANALYZE SELECT campaign");
            },
            "its text is not a query",
        ),
    ];
    for (attempt, reason) in attempts {
        attempt();
        assert_refused(&mut alice, "q", FIRST, reason).await;
        sound();
        assert_eq!(run(&mut alice, "q", FIRST).await.unwrap(), "spring,2");
    }
    assert_refused(
        &mut alice,
        "other",
        FIRST,
        "owner shop: query other is not approved",
    )
    .await;
}

#[tokio::test]
async fn a_sessions_views_and_settings_do_not_reach_it() {
    let pair = Pair::start();
    let service = pair.serve();
    let mut alice = service.connect().await;
    // With a `customers` of her own, she would choose whose purchases are summed.
    pair.shop.folder.write("customers.csv", "person\n1\n2\n3\n");
    pair.shop
        .folder
        .run(["publish", "customers", "customers.csv"])
        .success();
    approve(
        &pair.shop.folder,
        "total",
        "SELECT sum(amount) FROM purchases JOIN customers USING (person)",
        &[],
    );
    collect(&mut alice, "CREATE VIEW customers AS SELECT 3 AS person")
        .await
        .unwrap();
    assert_eq!(run(&mut alice, "total", &[]).await.unwrap(), "7426");
    assert_eq!(
        text(
            &collect(&mut alice, "SELECT * FROM customers")
                .await
                .unwrap()
        ),
        "3"
    );

    let first = "SELECT n FROM (VALUES (1), (NULL)) AS t(n) ORDER BY n LIMIT 1";
    let zone = "SELECT arrow_typeof(now())";
    for (sql, set) in [
        (
            first,
            "datafusion.sql_parser.default_null_ordering = 'nulls_first'",
        ),
        (zone, "TIME ZONE = '+05:00'"),
    ] {
        pair.approve("q", sql, &[]);
        let before = text(&collect(&mut alice, sql).await.unwrap());
        collect(&mut alice, &format!("SET {set}")).await.unwrap();
        assert_eq!(run(&mut alice, "q", &[]).await.unwrap(), before);
        assert_ne!(text(&collect(&mut alice, sql).await.unwrap()), before);
    }
}

#[tokio::test]
async fn errors_rows_and_the_trailer_tell_nothing_beyond_the_result() {
    let pair = Pair::start();
    let service = pair.serve();
    let shop = &pair.shop.folder;
    let mut alice = service.connect().await;
    shop.publish("numbers", &[numbers(50_000)]);
    // With the table granted too, the same SQL shows what there is to hide.
    shop.run(["analyst", "add", "alice", &service.key, "--tables", "*"])
        .success();

    for (sql, attempt, shown, twin) in [
        (
            "SELECT sum(CAST(card AS INT)) FROM shop.purchases WHERE person = $n",
            "3",
            "secret-c",
            "4",
        ),
        (
            "SELECT count(1 / (amount - $n)) FROM shop.purchases",
            "7351",
            "Divide by zero",
            "7352",
        ),
        (
            "SELECT sum(CAST(amount AS TINYINT)) FROM shop.purchases WHERE person <= $n",
            "3",
            "7351",
            "2",
        ),
        (
            "SELECT count(make_date(1970, 1, amount)) FROM shop.purchases WHERE person = $n",
            "3",
            "7351",
            "1",
        ),
        (
            "SELECT count(repeat(card, amount * $n)) FROM shop.purchases WHERE person = 3",
            "9999999",
            "overflow",
            "1",
        ),
        // It fails after several batches, whose number would tell where.
        (
            "SELECT 1 / (id - $n) FROM shop.numbers",
            "49999",
            "Divide by zero",
            "50000",
        ),
    ] {
        approve(shop, "q", sql, &["--param=n=integer:0..9999999"]);
        assert_eq!(
            alice
                .run("q", &[("n", attempt)])
                .await
                .expect_err(sql)
                .to_string(),
            WITHHELD
        );
        let open = collect(&mut alice, &sql.replace("$n", attempt))
            .await
            .unwrap_err();
        assert!(open.to_string().contains(shown), "{open}");
        let answer = text(&collect(&mut alice, &sql.replace("$n", twin)).await.unwrap());
        let approved = run(&mut alice, "q", &[("n", twin)]).await.unwrap();
        // The threads' batches come in any order.
        let [approved, answer] = [&approved, &answer].map(|table| {
            let mut rows: Vec<_> = table.split(';').collect();
            rows.sort_unstable();
            rows
        });
        assert!(approved == answer, "{sql}");
    }

    // Arrow keeps a value under the null that hides it.
    let masked = "SELECT nullif(amount, amount) FROM shop.purchases";
    let holds_it = |batches: &[RecordBatch]| {
        batches[0]
            .column(0)
            .as_primitive::<Int64Type>()
            .values()
            .contains(&7351)
    };
    approve(shop, "q", masked, &[]);
    assert!(
        !holds_it(&batches(&mut alice, "q").await)
            && holds_it(&collect(&mut alice, masked).await.unwrap())
    );

    // The size of each batch would tell how many rows passed the filter in each stretch of the
    // table.
    let filtered = "SELECT 1 FROM (SELECT id FROM shop.numbers WHERE id < 10 UNION ALL SELECT person FROM shop.purchases)";
    approve(shop, "q", filtered, &[]);
    let sizes = |batches: Vec<RecordBatch>| {
        batches
            .iter()
            .map(RecordBatch::num_rows)
            .collect::<Vec<_>>()
    };
    assert_eq!(sizes(batches(&mut alice, "q").await), [14]);
    assert!(sizes(collect(&mut alice, filtered).await.unwrap()).contains(&4));

    for is_approved in [true, false] {
        let rows = if is_approved {
            alice.run("q", &[]).await
        } else {
            alice.query(filtered, None).await
        };
        let mut rows = rows.unwrap();
        while rows.try_next().await.unwrap().is_some() {}
        let trailer = rows.trailer().unwrap();
        assert_eq!((trailer.rows, trailer.inputs.len()), (14, 2));
        assert_eq!(trailer.statistics == Statistics::default(), is_approved);
    }

    // Nested values come through whole.
    let nested = "SELECT [card, NULL], named_struct('a', day), map(['k'], [amount]), arrow_cast(card, \
        'Dictionary(Int32, Utf8)'), NULL FROM shop.purchases ORDER BY person";
    approve(shop, "q", nested, &[]);
    assert_eq!(
        run(&mut alice, "q", &[]).await.unwrap(),
        text(&collect(&mut alice, nested).await.unwrap())
    );
}
