//! What `legation check` says about mistakes.

use crate::harness::*;

const AGENT: &str = "[agents.a]\nbase_url = \"http://127.0.0.1:1\"\n";

#[test]
fn an_error_names_its_file_line_and_cause_and_no_secret() {
    let cases = [
        (
            "a.toml",
            format!("{AGENT}publshed = true"),
            "a.toml:3: unknown key `publshed`; the nearest valid key is `published`",
        ),
        ("a.yaml", "agents:\n  a:\n    base_url: http://a\n    tokn: s3cret".into(), "a.yaml:4: unknown key `tokn`"),
        ("a.toml", "[agents.a]\npublished = true".into(), "a.toml:1: agents.a: missing key `base_url`"),
        ("a.toml", format!("{AGENT}policy = \"gold\""), "a.toml:3: agents.a.policy: the policy `gold` is not defined"),
        (
            "a.yaml",
            "callers:\n  ci:\n    tokens: [s3cret]".into(),
            "a.yaml:2: callers.ci: missing key `agents`. Fix: add `agents: [",
        ),
        ("a.toml", "[callers.ci]\nagents = []\ntokens = \"s3cret\"".into(), "a.toml:3: invalid type: string, expected"),
        ("a.toml", "[callers.ci]\nagents = []\ntokens = [s3cret]".into(), "a.toml:3: "),
        (
            "a.toml",
            "[peers.a]\nbase_url = \"https://me:s3cret@a\"".into(),
            "a.toml:2: peers.a.base_url: a URL must not hold a user",
        ),
        ("a.toml", "[peers.a]\nbase_url = \"${UNSET}\"".into(), "a.toml:2: the environment variable UNSET is unset"),
        ("a.toml", "[peers.a]\nbase_url = \"unix:/a\"".into(), "a Unix socket is local"),
        ("a.toml", "[agents.Notes]\nbase_url = \"http://a\"".into(), "a.toml:1: agents.Notes: a name is"),
        ("a.toml", format!("{AGENT}headers = {{ Host = \"b\" }}"), "the proxy sets `host` itself"),
        (
            "a.toml",
            "[server]\nlisten = \"0.0.0.0:80\"".into(),
            "a.toml:2: server.listen: cards cannot send clients to a wildcard",
        ),
        ("a.toml", "[policies.p]\nrate = \"60/week\"".into(), "a.toml:2: a rate is a count"),
        ("a.toml", "[policies.p]\nmax_concurrent = 0".into(), "a.toml:2: invalid value"),
        ("a.toml", "include = [\"absent.toml\"]".into(), "a.toml:1: include: `absent.toml`: there is no such file"),
        ("a.toml", format!("include = [\"b.yaml\"]\n{AGENT}"), "b.yaml:2: peers.a: `a` is already defined at a.toml:2"),
        ("a.yaml", "policies:\n  p: {}\n  p: {}".into(), "`p` is defined twice"),
        ("a.toml", "# nothing\n".into(), "a.toml: the file is empty"),
        ("a.toml", "[log]\nformat =\u{a0}\"json\"".into(), "Fix: type a plain space or quote in place of U+00A0"),
        ("a.toml", "# old line ends\r[log]\r".into(), "carriage return"),
        ("a.yaml", "peers:\n  a: {base_url: http://a, token: x,s3cret}".into(), "a.yaml:2: unknown key;"),
        ("a.toml", source("peers.p", "http://a") + "agents.Shell.enabled = false", "an alias is in lower case"),
        ("a.json", "{}".into(), "must end in .toml, .yaml or .yml"),
    ];
    for (name, text, expected) in cases {
        for saved in [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            let files = Workspace::new();
            files.write(name, saved).write("b.yaml", "peers:\n  a:\n    base_url: https://a.example");
            let outcome = files.run(&["check", "-c", name]);
            assert!(
                outcome.code == 1 && outcome.stderr.contains(expected),
                "expected: {expected}\ngot: {}",
                outcome.stderr
            );
            assert!(!outcome.stderr.contains("s3cret"), "{}", outcome.stderr);
        }
    }
}

#[test]
fn a_warning_names_its_fix_and_fails_only_a_strict_check() {
    let published = source("agents.a", "http://127.0.0.1:1");
    let cases = [
        (source("peers.p", "http://10.0.0.5"), "Fix: add `allowed_private_hosts = [\"10.0.0.5\"]` to `egress`"),
        (source("agents.a", "http://169.254.169.254"), "cloud metadata address"),
        (format!("{AGENT}published = true"), "Fix: add `exposed_skills = [\"*\"]`"),
        (
            format!("{AGENT}published = true\nexposed_skills = [\"sun\"]\ncard.skills = [{{ id = \"sum\" }}]"),
            "Fix: choose from \"sum\"",
        ),
        (format!("{published}token = \"${{UNSET}}\""), "UNSET is unset or empty, so this source is disabled"),
        (format!("{published}token = \"Bearer a\""), "without `Bearer`"),
        (TESTER.replace(TOKEN, "$ci_token"), "a variable without braces"),
        ("[policies.defualt]".into(), "Fix: call it `default`"),
        (TESTER.replace('*', "absent"), "`absent` is not a published agent"),
        (TESTER.to_owned() + &TESTER.replace("tester", "twin"), "`tester` has the same token"),
        (
            published.clone() + &published.replace("s.a", "s.b") + "[catalog]\ndefault_agent = \"a\"",
            "they will call only `a`",
        ),
    ];
    for (text, expected) in cases {
        let files = Workspace::new();
        let outcome = files.write("legation.toml", text).run(&["check"]);
        assert!(
            outcome.code == 0 && outcome.stderr.contains(expected),
            "expected: {expected}\ngot: {}",
            outcome.stderr
        );
        assert!(outcome.stderr.starts_with("warning: legation.toml:") && outcome.stderr.contains("Fix: "));
        assert_eq!(files.run(&["check", "--strict"]).code, 1);
    }
}
