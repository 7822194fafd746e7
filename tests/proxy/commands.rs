//! The command line, and the files that the repository ships.

use std::path::Path;

use crate::harness::*;

#[tokio::test]
async fn a_new_token_is_admitted_by_its_line() {
    let files = Workspace::new();
    let printed = files.run(&["token"]).stdout;
    let (token, line) = printed.split_once('\n').unwrap();
    assert!(line.contains("sha256:") && !line.contains(token) && !files.run(&["token"]).stdout.contains(token));
    let proxy = files.start(&format!("[callers.ci]\nagents = [\"*\"]\n{line}")).await;
    assert_eq!(proxy.get_as(token, "/agents").await.status, 200);
}

#[test]
fn the_config_is_named_by_flag_variable_or_default() {
    let files = Workspace::new();
    let missing = files.run(&["check"]);
    assert!(missing.code == 1 && missing.stderr.contains("legation.toml: cannot read it"), "{}", missing.stderr);
    files.write("flag.yml", "log: {}").write("variable.toml", "[log]");
    let files = files.env("LEGATION_CONFIG", "variable.toml");
    assert!(files.run(&["check"]).stdout.starts_with("variable.toml is valid"));
    assert!(files.run(&["check", "-c", "flag.yml"]).stdout.starts_with("flag.yml is valid"));
}

#[test]
fn every_example_and_policy_file_loads_without_a_warning() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = Workspace::new()
        .env("CI_TOKEN", "a")
        .env("TEAM_A2A_TOKEN", "b")
        .env("VENDOR_API_KEY", "c")
        .env("AZURE_CLIENT_SECRET", "e")
        .env("LINK_TOKEN", "f")
        .env("APP_TOKEN", "d");
    files.write("policies.toml", format!("include = ['{}/policies/*']", root.display()));
    let examples = glob::glob(&format!("{}/examples/*/legation.*", root.display())).unwrap().map(Result::unwrap);
    let examples =
        examples.filter(|path| path.parent().is_some_and(|it| !it.ends_with("kubernetes") && !it.ends_with("systemd")));
    let configs: Vec<_> = examples.chain([files.path("policies.toml")]).collect();
    assert_eq!(configs.len(), 11);
    for config in configs {
        let outcome = files.run(&["check", "--strict", "-c", config.to_str().unwrap()]);
        assert_eq!(outcome.code, 0, "{}", outcome.stderr);
    }
}

#[test]
fn the_kubernetes_example_holds_a_valid_config() {
    let manifests = include_str!("../../examples/kubernetes/legation.yaml");
    let config_map: serde_json::Value = serde_yaml::from_str(manifests.split("\n---\n").next().unwrap()).unwrap();
    let config = config_map["data"]["legation.toml"].as_str().unwrap().replace("/run/legation/", "");
    let files = Workspace::new().env("REDIS_PASSWORD", "secret");
    let outcome = files.write("legation.toml", config).write("ci-tokens", TOKEN).run(&["check", "--strict"]);
    assert_eq!(outcome.code, 0, "{}", outcome.stderr);
}
