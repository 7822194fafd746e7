//! `legation access`, `check --against`, expectations, and what `check` asks of an approval rule.

use serde_json::{Value, json};

use crate::harness::*;

const CONFIG: &str = r#"
[agents.notes]
base_url = "http://127.0.0.1:9"
published = true
exposed_skills = ["*"]

[peers.team]
base_url = "https://team.invalid"
published = ["deploy", "dev-*"]
exposed_skills = ["*"]

[issuers.corp]
issuer = "https://login.invalid"
audience = "legation"

[callers.ci]
tokens = ["ci-token"]
agents = ["notes"]
policy = "slow"

[callers.staff]
issuer = "corp"
subjects = ["ann", "bob"]
agents = ["team"]

[policies.slow]
rate = "2/min"

[approvals.production]
agents = ["team.deploy", "*-db"]
approvers = ["staff"]
"#;

fn run(config: &str, arguments: &[&str]) -> Outcome {
    let files = Workspace::new();
    files.write("legation.toml", config).write("old.toml", CONFIG).run(arguments)
}

#[test]
fn access_names_the_line_the_approval_and_what_depends_on_a_peer() {
    let all = run(CONFIG, &["access", "--json"]).json();
    let row = |it: &Value| {
        json!([it["caller"], it["agent"], it["limits"], it["approvals"], it["granted_by"], it["depends_on"]])
    };
    let (held, line) = (json!(["by staff (production)"]), "legation.toml:24");
    let wanted = [
        json!(["ci", "notes", ["rate 2/min"], [], "legation.toml:18", null]),
        json!(["staff", "team.deploy", [], held, line, null]),
        json!(["staff", "team.dev-*", [], [], line, "team"]),
        json!(["staff", "team.dev-*-db", [], held, line, "team"]),
    ];
    assert_eq!(Vec::from_iter(all["access"].as_array().unwrap().iter().map(row)), wanted);
    let one = run(CONFIG, &["access", "--agent", "team.dev-db"]).stdout;
    for text in
        ["team.dev-db (?)", "by staff", "a JWT of https://login.invalid", "ann or bob", "what the peer team publishes"]
    {
        assert!(one.contains(text) && !one.contains("ci"), "{one}");
    }
    assert!(!run(CONFIG, &["access"]).stdout.contains("ci-token"));
    assert!(run(CONFIG, &["access", "--caller", "cj"]).stderr.contains("no caller `cj`"));
}

#[test]
fn a_diff_shows_the_effect_of_an_edit_and_not_its_text() {
    let renamed = CONFIG.replace("[agents.notes]", "[agents.memo]\naliases = [\"notes\"]");
    let cases = [
        (CONFIG.replace("[\"notes\"]", "[\"n*\"]"), vec!["Access is unchanged."]),
        (renamed, vec!["Access is unchanged."]),
        (
            CONFIG.replace("[\"notes\"]", "[\"*.dev-a\"]"),
            vec![
                "- ci loses notes",
                // A peer's own peer has a dot in its agents' aliases.
                "+ ci gains team.dev-*.dev-a",
                "+ ci gains team.dev-a: read and act, rate 2/min, no approval (depends on what the peer team",
            ],
        ),
        (
            CONFIG.replace("\"team.deploy\", ", ""),
            vec!["~ staff at team.deploy: read and act, no approval, where it was read and act, approval by"],
        ),
        (
            CONFIG.replace("[\"ann\", \"bob\"]", "[\"*\"]"),
            vec!["~ staff is a JWT of https://login.invalid for legation, with the subject *"],
        ),
        (CONFIG.replace(", \"*-db\"", ""), vec!["~ staff at team.dev-*-db: read and act, no approval, where"]),
        (CONFIG.replace("\"legation\"", "\"legation\"\njwks_url = \"https://keys.invalid\""), vec!["~ staff is a JWT"]),
        (CONFIG.replace("published = true", "published = true\ntasks = \"shared\""), vec!["~ ci at notes: "]),
        (CONFIG.replace("ci-token", "new-token"), vec!["~ ci is the token "]),
        (CONFIG.replace("\"dev-*\"]", "\"dev-*\", \"shell\"]"), vec!["+ staff gains team.shell"]),
        (
            CONFIG.replace("[\"deploy\", \"dev-*\"]", "true"),
            vec!["+ staff gains team.*: ", "+ staff gains team.*-db: "],
        ),
    ];
    for (config, wanted) in cases {
        let outcome = run(&config, &["check", "--against", "old.toml"]);
        let lines = Vec::from_iter(outcome.stdout.lines().filter(|line| !line.contains("is valid")));
        let fits =
            lines.len() == wanted.len() && lines.iter().zip(&wanted).all(|(line, start)| line.starts_with(start));
        assert!(fits && outcome.code == 0, "{wanted:?}: {}{}", outcome.stdout, outcome.stderr);
    }
    let changes =
        run(&CONFIG.replace("[\"notes\"]", "[]"), &["check", "--against", "old.toml", "--json"]).json()["changes"]
            .take();
    assert_eq!(
        (&changes[0]["change"], &changes[0]["caller"], &changes[0]["agent"]),
        (&json!("loses"), &json!("ci"), &json!("notes"))
    );
}

#[test]
fn check_fails_on_a_broken_expectation_and_on_a_rule_that_cannot_work() {
    let expect = |caller: &str, line: &str| {
        format!("{CONFIG}[[expect]]\ncaller = \"ci\"\nmay = [\"notes\"]\n[[expect]]\ncaller = \"{caller}\"\n{line}\n")
    };
    let rule = |from, to| CONFIG.replace(from, to);
    let cases = [
        (expect("ci", "may_not = [\"team\", \"team.*\"]"), ""),
        (expect("staff", "may = [\"team.dev-x\", \"team\"]\nmay_not = [\"notes\"]"), ""),
        (expect("anonymous", "may_not = [\"*\"]"), ""),
        (expect("ci", "may = [\"team.deploy\"]"), "legation.toml:37: expect.2.may: `ci` may not send to `team.deploy`"),
        (expect("ci", "may = [\"note\"]"), "`note` is not a published agent"),
        (expect("ci", "may_not = [\"taem\"]"), "`taem` is not a published agent"),
        (expect("ci", "may_not = [\"team.shell\"]"), ""),
        (expect("cj", "may_not = [\"notes\"]"), "`cj` is not a caller"),
        (
            expect("staff", "may_not = [\"*-shell\"]"),
            "`staff` may call `team.dev-*-shell`, if the peer publishes such an agent",
        ),
        (expect("ci", "").replace("policy = \"slow\"", "scopes = [\"read\"]"), "`ci` may not send to `notes`"),
        (rule("[\"staff\"]", "[]"), "nobody could approve"),
        (rule("[\"staff\"]", "[\"staf\"]"), "`staf` cannot decide, since it is not a caller"),
        (rule("[\"ann\", \"bob\"]", "[\"ann\"]"), "nobody could approve"),
        (rule("\"team.deploy\"", "\"team.deplo\""), "`team.deplo` is not a published agent"),
        (rule("\"team.deploy\"", "\"Team.Deploy\""), "can match nothing"),
        (format!("{CONFIG}callers = [\"cj\"]\n"), "`cj` is not a caller"),
    ];
    for (config, error) in cases {
        let Outcome { code, stderr, .. } = run(&config, &["check"]);
        assert!((code == 0) == error.is_empty() && stderr.contains(error), "{error}: {stderr}");
    }
    let files = Workspace::new();
    files.write("legation.yaml", "callers:\n  ci:\n    agents: []\nexpect:\n  - caller: ci\n    may: [notes]\n");
    assert!(files.run(&["check", "-c", "legation.yaml"]).stderr.contains("legation.yaml:6: expect.1.may"));
}

#[tokio::test]
async fn a_reload_may_take_away_what_is_expected_but_not_give_what_is_forbidden() {
    let agent = Mock::agent().await;
    let agents = source("agents.notes", &agent.url) + &source("agents.shell", &agent.url);
    let config = |grant| {
        format!(
            "{agents}{}[[expect]]\ncaller = \"tester\"\nmay = [\"notes\"]\nmay_not = [\"shell\"]\n",
            TESTER.replace('*', grant)
        )
    };
    let proxy = Proxy::start(&config("notes")).await;
    proxy.change("rejected", |files| _ = files.write("legation.toml", files.config(&config("*")))).await;
    proxy.call("shell", &send("hi")).await.assert_refused(403, "NOT_GRANTED");
    assert_eq!(proxy.files.run(&["run"]).code, 1);
    proxy.rewrite(&config("nothing")).await;
    proxy.call("notes", &send("hi")).await.assert_refused(403, "NOT_GRANTED");
    proxy.log_line("`tester` may not send to `notes`").await;
}

#[test]
#[ignore = "needs git"]
fn the_example_workflow_writes_the_difference_and_fails_on_a_breach() {
    let (workflow, config) =
        (include_str!("../../examples/review/workflow.yaml"), include_str!("../../examples/review/legation.toml"));
    let files = Workspace::new();
    files.write("legation.toml", config);
    let commit = "git init -q; git add .; git -c user.name=t -c user.email=t@example.com commit -qm base";
    let edit = r#"sed -i 's/^agents = \["notes"\]/agents = ["*"]/' legation.toml"#;
    let script = format!("{commit}\n{edit}\n{}", workflow.rsplit_once("run: |").unwrap().1);
    let binaries = std::path::Path::new(env!("CARGO_BIN_EXE_legation")).parent().unwrap();
    // As GitHub runs a step with `shell: bash`.
    let status = std::process::Command::new("bash")
        .args(["-eo", "pipefail", "-c", &script])
        .current_dir(files.path(""))
        .env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()))
        .envs([("RUNNER_TEMP", files.path("temp")), ("GITHUB_STEP_SUMMARY", files.path("summary"))])
        .env("BASE", "HEAD")
        .output()
        .unwrap()
        .status;
    let summary = std::fs::read_to_string(files.path("summary")).unwrap();
    assert!(summary.starts_with("```diff\n+ intern gains deploy: read and act, approval by oncall"), "{summary}");
    assert!(summary.contains("`intern` may call `deploy`") && status.code() == Some(1), "{summary}");
}

#[test]
fn a_diff_shows_any_change_to_an_approvers_token() {
    let config = include_str!("../../examples/review/legation.toml");
    let files = Workspace::new();
    files.write("old.toml", config).write("legation.toml", config.replace("33\"]", "34\"]"));
    let outcome = files.run(&["check", "--against", "old.toml"]);
    assert!(outcome.stdout.starts_with("~ oncall is the token 33333333333"), "{}", outcome.stdout);
}
