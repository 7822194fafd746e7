"""`legation schema`, judged by an independent validator."""

import json
import re
import subprocess
import tomllib

from jsonschema import Draft7Validator

from harness import SUITE, routes

ROOT = SUITE.parents[1]


def validator() -> Draft7Validator:
    schema = json.loads(subprocess.check_output([routes.binary(), "schema"]))
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def test_every_config_in_the_examples_and_the_manual_is_valid() -> None:
    texts = [path.read_text() for path in ROOT.glob("examples/*/legation.toml")]
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        texts += re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)
    assert len(texts) > 10
    schema = validator()
    for text in texts:
        config = tomllib.loads(text)
        # The manual shows parts of a source's table.
        for source in config.get("peers", {}).values():
            source.setdefault("base_url", "https://team.example.com")
        schema.validate(config)


def test_mistakes_are_invalid() -> None:
    schema = validator()
    for mistake in [
        "[sever]",
        "server.threads = 0",
        "agents.a.published = true",
        "log.format = 'xml'",
    ]:
        assert not schema.is_valid(tomllib.loads(mistake)), mistake
