//! Two owners who share a host: `shop` knows who bought, and `news` knows who saw which campaign.

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use enclave_query_client::{Identity, Profile, Session};
use futures::TryStreamExt;

use crate::folder::{Folder, Outcome, Server, program};
use crate::probe::{Probe, Site, image};

/// Buyers by campaign on `$day`, where there are at least two.
pub const CONVERSIONS: &str = "SELECT campaign, count(DISTINCT p.person) AS buyers\n\
    FROM shop.purchases p JOIN news.views v ON p.person = v.person\n\
    WHERE day = $day GROUP BY campaign HAVING count(DISTINCT p.person) >= 2 ORDER BY campaign";

/// The days that `$day` may be.
pub const MAY: &str = "--param=day=date:2024-05-01..2024-05-31";

const PURCHASES: &str = "person,day,amount,card\n\
    1,2024-05-01,30,secret-a\n2,2024-05-01,45,secret-b\n3,2024-05-01,7351,secret-c\n4,2024-05-02,20,4222\n";
const VIEWS: &str = "person,campaign\n1,spring\n2,spring\n3,autumn\n4,spring\n5,autumn\n";

/// The owners, with their brokers running. Each has approved the probe for all its tables.
pub struct Pair {
    /// It has `purchases`.
    pub shop: Site,
    /// It has `views`.
    pub news: Site,
}

/// The pair's service, and the analyst `alice`, whom both know and grant no table.
pub struct Service {
    /// Her folder, which has the profile.
    pub alice: Folder,
    /// Her public key.
    pub key: String,
    _running: (Server, Folder),
}

impl Pair {
    /// Publishes the tables, and introduces the owners to each other.
    pub fn start() -> Self {
        let site = |name, table, rows| {
            let folder = Folder::empty();
            folder.run(["init", "--simulate", "--name", name]).success();
            folder.write("rows.csv", rows);
            folder.run(["publish", table, "rows.csv"]).success();
            Site::new(folder)
        };
        let pair = Self {
            shop: site("shop", "purchases", PURCHASES),
            news: site("news", "views", VIEWS),
        };
        introduce(&pair.shop, &pair.news.folder);
        introduce(&pair.news, &pair.shop.folder);
        pair
    }

    /// Both owners' folders.
    pub fn folders(&self) -> [&Folder; 2] {
        [&self.shop.folder, &self.news.folder]
    }

    /// Starts the service in a host's folder.
    pub fn serve(&self) -> Service {
        let host = Folder::empty();
        let alice = Folder::empty();
        host.run(["init", "--host", "--simulate"]).success();
        let key = alice.run(["identity", "new"]).success().trim().to_owned();
        for site in [&self.shop, &self.news] {
            introduce(site, &host);
            site.folder.run(["analyst", "add", "alice", &key]).success();
        }
        let service = host.start(&["serve"]);
        alice.write("profile.toml", self.shop.folder.profile(&service.address));
        Service {
            alice,
            key,
            _running: (service, host),
        }
    }

    /// Has both owners approve a query for alice.
    pub fn approve(&self, name: &str, sql: &str, flags: &[&str]) {
        self.folders()
            .into_iter()
            .for_each(|owner| approve(owner, name, sql, flags));
    }

    /// Starts the probe for both owners, under a host that tells `lie`. What it records is in the
    /// shop's folder.
    pub fn probe(&self, lie: &str, settings: &[&str]) -> Probe {
        let both = |of: fn(&Site) -> String| format!("{},{}", of(&self.shop), of(&self.news));
        let mut command = self
            .shop
            .folder
            .other_command(program().with_file_name("crooked-host"));
        command.arg(image("probe.sgxs")).arg("shop,news").args([
            both(|site| site.key.clone()),
            both(|site| site.broker.address.clone()),
            both(|site| site.folder.path("storage").display().to_string()),
        ]);
        command.args([lie, "0", "record"]).args(settings);
        Probe::start(command, &self.shop.folder)
    }
}

impl Service {
    /// A new session of alice's.
    pub async fn connect(&self) -> Session {
        let profile = self.alice.path("profile.toml");
        let identity = self.alice.path("analyst.key");
        Session::connect(
            &Profile::load(profile).unwrap(),
            &Identity::load(identity).unwrap(),
        )
        .await
        .unwrap()
    }

    /// Runs `sql --format csv` as alice.
    pub fn sql(&self, arguments: &[&str]) -> Outcome {
        self.alice.run(
            ["sql", "--profile", "profile.toml", "--format", "csv"]
                .iter()
                .chain(arguments),
        )
    }
}

/// Has one owner approve a query for alice.
pub fn approve(owner: &Folder, name: &str, sql: &str, flags: &[&str]) {
    owner.write("query.sql", sql);
    owner
        .run(
            [
                "query",
                "approve",
                name,
                "--file",
                "query.sql",
                "--analysts",
                "alice",
            ]
            .iter()
            .chain(flags),
        )
        .success();
}

/// Runs an approved query to its end, and gives its rows as [`text`] does.
pub async fn run(
    session: &mut Session,
    query: &str,
    values: &[(&str, &str)],
) -> enclave_query_client::Result<String> {
    Ok(text(
        &session
            .run(query, values)
            .await?
            .try_collect::<Vec<_>>()
            .await?,
    ))
}

/// Rows, with commas between cells and semicolons between rows.
pub fn text(batches: &[RecordBatch]) -> String {
    let row = |batch: &RecordBatch, row| {
        batch
            .columns()
            .iter()
            .map(|column| array_value_to_string(column, row).unwrap())
            .collect::<Vec<_>>()
            .join(",")
    };
    let rows = batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |index| row(batch, index)));
    rows.collect::<Vec<_>>().join(";")
}

fn introduce(owner: &Site, to: &Folder) {
    to.write(
        "owner.toml",
        owner
            .folder
            .run(["owner", "export", "--broker", &owner.broker.address])
            .success(),
    );
    to.run(["owner", "add", "owner.toml"]).success();
}
