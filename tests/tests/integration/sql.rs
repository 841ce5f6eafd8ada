//! `sql` and `tables`, with the real service.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use enclave_query_tests::folder::{Deployed, ENDLESS, Folder, Outcome};
use enclave_query_tests::people;

/// Runs `sql` against one running service.
struct Analyst {
    folder: Folder,
    _deployed: Deployed,
}

impl Analyst {
    fn new() -> Self {
        let folder = people::folder();
        Self {
            _deployed: folder.deploy(),
            folder,
        }
    }

    fn sql(&self, arguments: &[&str]) -> Outcome {
        self.folder
            .run(["sql", "--profile", "profile.toml"].iter().chain(arguments))
    }

    fn csv(&self, arguments: &[&str]) -> Outcome {
        self.sql(&[&["--format", "csv"], arguments].concat())
    }
}

#[test]
fn three_commands_go_from_a_file_to_an_answer() {
    let folder = Folder::empty();
    folder.write_parquet("people.parquet", &[people::batch()]);
    folder.run(["init", "--simulate"]).success();
    folder
        .run(["publish", "people", "people.parquet"])
        .success();
    let outcome = folder.run(["sql", "SELECT count(*) FROM people"]);
    assert!(
        outcome.stderr.contains("protects nothing"),
        "{}",
        outcome.stderr
    );
    assert!(
        outcome
            .stderr
            .lines()
            .all(|line| line.contains("protects nothing")),
        "{}",
        outcome.stderr
    );
    assert_eq!(
        outcome.success(),
        "+----------+\n| count(*) |\n+----------+\n| 4        |\n+----------+\n"
    );

    let listed = folder
        .run([
            "tables",
            "--format",
            "csv",
            "--threads",
            "1",
            "--memory",
            "64MiB",
        ])
        .success();
    assert_eq!(
        listed,
        "owner,table,version,rows,columns\nlocal,people,1,4,5\n"
    );
}

#[test]
fn limits_reach_the_enclave() {
    let folder = Folder::simulated();
    let count = format!("SELECT max(value % 7) FROM ({ENDLESS})");
    folder
        .run(["sql", "--time-limit", "200ms", "--cache", "0", &count])
        .failure(1, "ran for over 200ms");
    let gather = "SELECT cardinality(array_agg(a + b)) AS n FROM unnest(range(3000)) x(a), unnest(range(3000)) y(b)";
    folder
        .run(["sql", "--memory", "32MiB", gather])
        .failure(1, "out of memory");
    assert_eq!(folder.sql(gather).success(), "n\n9000000\n");
}

#[test]
fn an_enclave_that_cannot_start_says_why() {
    let folder = Folder::simulated();
    folder.write("damaged.sgxs", "not an image");
    for image in ["missing.sgxs", "damaged.sgxs"] {
        folder
            .run(["sql", "--image", image, "SELECT 1"])
            .failure(1, &format!("cannot load {image}"));
    }
}

#[test]
fn an_image_that_the_policy_does_not_approve_is_refused_with_the_remedy() {
    let folder = Folder::simulated();
    let measurement = enclave_query_broker::Policy::read(folder.root())
        .unwrap()
        .service[0]
        .selector
        .to_string();
    folder.write(
        "policy.toml",
        folder
            .read("policy.toml")
            .replace(&measurement, &"cc".repeat(32)),
    );
    folder
        .sql("SELECT 1")
        .failure(3, &measurement)
        .failure(3, "`enclave-query policy approve --service`");
    folder.run(["policy", "approve", "--service"]).success();
    assert_eq!(folder.sql("SELECT 1 AS n").success(), "n\n1\n");
}

#[test]
fn text_formats_hold_exact_values() {
    let analyst = Analyst::new();
    let sql = "SELECT name, salary, hired, [id, NULL] AS list FROM people WHERE id > 2 ORDER BY id";
    assert_eq!(
        analyst.csv(&[sql]).success(),
        "name,salary,hired,list\n\"Zoë, \"\"Z\"\"\",42000.25,2022-01-01,\"[3, NULL]\"\nLin,,2023-01-01,\"[4, NULL]\"\n"
    );
    assert_eq!(
        analyst.sql(&["--format", "json", sql]).success(),
        r#"[{"name":"Zoë, \"Z\"","salary":42000.25,"hired":"2022-01-01","list":[3,null]},"#
            .to_owned()
            + r#"{"name":"Lin","salary":null,"hired":"2023-01-01","list":[4,null]}]"#
            + "\n"
    );
    assert!(
        analyst
            .sql(&[sql])
            .success()
            .contains("| Lin      | NULL     | 2023-01-01 | [4, NULL] |")
    );

    let none = |format| {
        analyst
            .sql(&["--format", format, "SELECT id FROM people WHERE id > 9"])
            .success()
    };
    assert_eq!(
        ["csv", "json", "table"].map(none),
        ["id\n", "[]\n", "+----+\n| id |\n+----+\n+----+\n"]
    );

    let twins = "SELECT a.id, b.id FROM people a, people b WHERE a.id = 1 AND b.id = 2";
    assert_eq!(analyst.csv(&[twins]).success(), "id,id\n1,2\n");
    analyst
        .sql(&["--format", "json", twins])
        .failure(1, "two columns named \"id\"");
}

#[test]
fn pyarrow_reads_the_binary_formats() {
    let analyst = Analyst::new();
    analyst
        .folder
        .write_parquet("expected.parquet", &[people::batch()]);
    let sql = "SELECT * FROM people ORDER BY id";
    analyst.sql(&["--output", "result.arrow", sql]).success();
    analyst.sql(&["--output", "result.parquet", sql]).success();
    let mut piped =
        analyst
            .folder
            .command(["sql", "--profile", "profile.toml", "--format", "arrow", sql]);
    Outcome::of(piped.stdout(File::create(analyst.folder.path("result.stream")).unwrap()))
        .success();
    Outcome::of(&mut analyst.folder.python("results.py")).success();

    analyst
        .sql(&["--output", "two.parquet", "SELECT 1; SELECT 2"])
        .failure(1, "holds one result");
    assert!(!analyst.folder.path("two.parquet").exists());
}

#[test]
fn text_cannot_drive_a_terminal_or_a_spreadsheet() {
    let analyst = Analyst::new();
    let table = analyst.sql(&["SELECT chr(27) || '[2J' AS text"]).success();
    assert!(
        table.contains(r"\u{1b}[2J") && !table.contains('\x1b'),
        "{table}"
    );

    let sql = "SELECT '=1+1' AS \"@name\", -1 AS n, 'a=b' AS text";
    let exact = analyst.csv(&[sql]);
    assert!(exact.stderr.contains("--escape-formulas"));
    assert_eq!(exact.success(), "@name,n,text\n=1+1,-1,a=b\n");
    assert_eq!(
        analyst.csv(&["--escape-formulas", sql]).success(),
        "'@name,n,text\n'=1+1,-1,a=b\n"
    );
}

#[test]
fn parameters_that_hold_quotes_or_sql_stay_values() {
    let analyst = Analyst::new();
    let find = |name: &str| {
        analyst.csv(&[
            "SELECT id FROM people WHERE name = $name",
            "--param",
            &format!("name={name}"),
        ])
    };
    assert_eq!(find("O'Brien").success(), "id\n2\n");
    for hostile in [
        "' OR '1'='1",
        "x'; SELECT 1; --",
        "name",
        "$name",
        "\\' OR true --",
        "",
    ] {
        assert_eq!(find(hostile).success(), "id\n", "{hostile}");
    }
    assert_eq!(
        analyst
            .csv(&["SELECT $1 AS v", "--param", "1=a=b'; --"])
            .success(),
        "v\na=b'; --\n"
    );

    let typed = "SELECT id FROM people WHERE hired > $day AND id < $id";
    assert_eq!(
        analyst
            .csv(&[typed, "--param", "day=2020-06-30", "--param", "id=3"])
            .success(),
        "id\n2\n"
    );
    analyst
        .csv(&[
            typed,
            "--param",
            "day=2020-06-30",
            "--param",
            "id=3 OR true",
        ])
        .failure(1, "3 OR true");
    analyst
        .csv(&[typed, "--param", "dya=2020-06-30", "--param", "id=3"])
        .failure(1, "$day");
    analyst
        .csv(&[typed, "--param", "id=1", "--param", "id=3"])
        .failure(2, "gives id twice");
}

#[test]
fn a_file_is_cut_at_the_semicolons_that_end_statements() {
    let analyst = Analyst::new();
    let script = "-- Zoë's report; monthly\nCREATE VIEW north AS\n  SELECT * FROM people WHERE region = 'north';;\n\n\
                  /* a; b */ SELECT 'é;' AS \"x;\"; SELECT $$;\n$$ AS y;\n-- columns\n\\d people\n\
                  SELECT count(*) AS n FROM north WHERE id > $id -- no semicolon; here\n";
    let expected = "x;\né;\ny\n\";\n\"\ncolumn,type,nullable\nid,Int64,false\nname,Utf8,false\nregion,Utf8,false\n\
                    salary,\"Decimal128(12, 2)\",true\nhired,Date32,false\nn\n1\n";
    for text in [
        script.to_owned(),
        script.replace('\n', "\r"),
        format!("\u{feff}{}", script.replace('\n', "\r\n")),
    ] {
        let file = analyst.folder.write("report.sql", text);
        assert_eq!(
            analyst
                .csv(&["-f", "report.sql", "--param", "id=1"])
                .success(),
            expected
        );
        let mut piped = analyst.folder.command([
            "sql",
            "--profile",
            "profile.toml",
            "--format=csv",
            "--param=id=1",
        ]);
        assert_eq!(
            Outcome::of(piped.stdin(File::open(file).unwrap())).success(),
            expected
        );
    }
    analyst
        .csv(&["/* nothing */ ;"])
        .failure(2, "has no statement");
}

#[test]
fn a_mistake_is_named_with_its_file_and_line() {
    let analyst = Analyst::new();
    for (mistake, named) in [
        ("SELECT * FROM peple;\nSELECT 2;", "peple"),
        ("SELECT nmae\nFROM people;\nSELECT 2;", "nmae"),
        ("SELECT 'open;\nSELECT 2;", "Unterminated"),
        ("\\d peple\nSELECT 2;", "peple"),
        ("\\x\nSELECT 2;", "no command \\x"),
    ] {
        analyst.folder.write(
            "report.sql",
            format!("SELECT 1 AS\nfirst; -- fine\n\n{mistake}"),
        );
        let outcome = analyst
            .csv(&["-f", "report.sql"])
            .failure(1, "report.sql, line 4: ")
            .failure(1, named);
        assert_eq!(outcome.stdout, "first\n1\n");
        analyst
            .sql(&["-f", "report.sql", "--output", "report.csv"])
            .failure(1, named);
        assert!(!analyst.folder.path("report.csv").exists());
    }
    analyst.csv(&["-f", "reprot.sql"]).failure(1, "reprot.sql");
    analyst
        .csv(&["-o", "nowhere/report.csv", "SELECT 1"])
        .failure(1, "nowhere/report.csv: its folder does not exist");
}

#[test]
fn output_follows_a_link_and_does_not_replace_a_pipe() {
    let analyst = Analyst::new();
    std::os::unix::fs::symlink(
        analyst.folder.write("real.csv", "old"),
        analyst.folder.path("link.csv"),
    )
    .unwrap();
    analyst.sql(&["-o", "link.csv", "SELECT 1 AS n"]).success();
    assert_eq!(analyst.folder.read("real.csv"), "n\n1\n");
    assert_eq!(
        analyst
            .csv(&["-o", "/dev/stdout", "SELECT 1 AS n"])
            .success(),
        "n\n1\n"
    );
}

#[test]
fn stats_go_to_stderr() {
    let outcome = Analyst::new().csv(&["--stats", "SELECT sum(id) AS n FROM people"]);
    let value = |name: &str| {
        let line = outcome
            .stderr
            .lines()
            .find_map(|line| line.strip_prefix(name));
        line.unwrap_or_else(|| panic!("{name} is not in: {}", outcome.stderr))
            .trim()
    };
    assert_eq!(
        [value("rows"), value("inputs")],
        ["1", "local.people version 1"]
    );
    for name in [
        "execute",
        "fetch",
        "verify",
        "bytes read",
        "bytes pruned",
        "peak memory",
        "exits",
    ] {
        assert!(
            value(name).starts_with(|first: char| first.is_ascii_digit()),
            "{name}"
        );
    }
    assert!(value("bytes read") != "0 B" && value("peak memory") != "0 B");
    assert_eq!(outcome.success(), "n\n10\n");
}

/// The children hold stderr open, so reading it to its end also shows that they have ended.
#[test]
fn a_closed_pipe_ends_quietly_and_no_child_outlives_the_command() {
    let folder = Folder::simulated();
    for killed in [false, true] {
        let mut command = folder.command(["sql", "--format", "csv", ENDLESS]);
        let mut process = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "value");
        if killed {
            process.kill().unwrap();
        }
        drop(lines);
        let mut stderr = String::new();
        process
            .stderr
            .take()
            .unwrap()
            .read_to_string(&mut stderr)
            .unwrap();
        assert_eq!(process.wait().unwrap().success(), !killed);
        assert!(
            stderr.lines().all(|line| line.contains("protects nothing")),
            "{stderr}"
        );
    }
}

#[test]
fn a_killed_command_leaves_no_file() {
    let folder = Folder::simulated();
    fs::create_dir(folder.path("out")).unwrap();
    let mut command = folder.command([
        "sql",
        "--stats",
        "-o",
        "out/all.csv",
        &format!("SELECT 1; {ENDLESS}"),
    ]);
    let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(process.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("exits")));
    process.kill().unwrap();
    process.wait().unwrap();
    assert_eq!(fs::read_dir(folder.path("out")).unwrap().count(), 0);
}

#[test]
fn the_shell_works_on_a_terminal() {
    let folder = people::folder();
    Outcome::of(
        folder
            .python("shell.py")
            .arg(enclave_query_tests::folder::program()),
    )
    .success();
}
