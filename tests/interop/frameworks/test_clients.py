"""Each framework's own client calls each framework's agent through the proxy."""

from pathlib import Path

import pytest

from harness import SUITE, frameworks

ANSWER = "heard: hello (turn 1)"

# The lines printed where a client's own limit shows, by client and agent.
LIMITS = {
    # fasta2a's last chunk replaces the others, and these two do not say so.
    ("adk_stream", "fasta2a"): [ANSWER * 2],
    ("agno", "fasta2a"): [ANSWER, ANSWER * 2],
    # Agno reads a send's answer only from the history, and Mastra's is in an artifact.
    ("agno", "mastra"): [ANSWER],
}

each_client = pytest.mark.parametrize("caller", frameworks.CLIENTS, ids="from_{}".format)


@each_client
def test_answer(caller: str, framework: str, proxy: str, tmp_path: Path) -> None:
    done = frameworks.call(frameworks.program(caller, "client", tmp_path), proxy)
    assert done.returncode == 0, done.stderr
    # These two print the answer of a send, and then that of a stream.
    calls = 2 if caller in ("agno", "mastra") else 1
    expected = LIMITS.get((caller, framework), [ANSWER] * calls)
    assert list(filter(None, done.stdout.splitlines())) == expected


@each_client
@pytest.mark.only("strands")
def test_wrong_token(caller: str, proxy: str, tmp_path: Path) -> None:
    done = frameworks.call(frameworks.program(caller, "client", tmp_path), proxy, "wrong")
    assert done.returncode != 0
    assert "401" in done.stderr


@pytest.mark.parametrize("caller", ["adk", "agno", "mastra", "strands"])
def test_the_manual_shows_the_client(caller: str) -> None:
    [source] = (SUITE / "frameworks/clients").glob(f"{caller}_client.*")
    _heading, _, lines = source.read_text().partition("\n\n")
    assert lines in (SUITE.parents[1] / "docs/how-to/frameworks.md").read_text()
