"""The walkthrough's commands work as pasted, and print what the page shows."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from harness import TARGET
from harness.routes import binary
from harness.servers import free_port


def test_each_step_prints_what_the_page_shows(tmp_path: Path) -> None:
    page = (TARGET.parent / "docs/walkthrough.md").read_text()
    ports = {usual: free_port() for usual in (8420, 8421, 9001, 9002, 9003)}
    for usual, port in ports.items():
        page = page.replace(str(usual), str(port))
    # `init` writes the usual ports, which something else may have.
    move = f"sed -i 's/:8420/:{ports[8420]}/; s/:8421/:{ports[8421]}/' legation.toml\n"
    page = page.replace("legation run ", f"{move}legation run ")
    (tmp_path / "legation").symlink_to(binary())
    environment = {
        "HOME": str(tmp_path),
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "LEGATION_URL": f"http://127.0.0.1:{ports[8420]}",
    }
    with subprocess.Popen(
        ["bash", "-c", "".join(blocks(page, "sh"))],
        cwd=TARGET.parent,
        env=environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as shell:
        try:
            output = shell.communicate(timeout=120)[0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    shown = "".join(blocks(page, "text")).splitlines()
    assert re.search(".*".join(map(re.escape, shown)), output, re.S), output
    assert output.count("error") == "".join(shown).count("error"), output
    assert re.search(r"\bpair +acme .*\bsend +acme ", output, re.S), output


def blocks(page: str, language: str) -> list[str]:
    return re.findall(f"```{language}\n(.*?)```", page, re.S)
