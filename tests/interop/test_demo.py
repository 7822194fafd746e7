"""The demo's curl lines work as pasted."""

import os
import subprocess
from itertools import takewhile
from pathlib import Path

from harness import TARGET

EXPECTED = [
    '"team.shout/shout"',
    '/a2a/poet"',
    "HELLO WORLD",
    "TASK_STATE_COMPLETED",
    '"ROLE_AGENT","parts":[{"text":"dlrow olleh"}]',
    '{"text":"2 words","kind":"text"}',
    "dlrow olleh",
    '"totalSize":1',
    '"totalSize":0',
    '"artifactUpdate"',
    "TASK_STATE_WORKING",
    "version 2.1 to production",
    "Noted hello world.",
    "UNAUTHENTICATED",
    '"state": "up"',
]


def test_each_printed_command_shows_what_it_promises(tmp_path: Path) -> None:
    demo = subprocess.Popen(
        [TARGET / "debug/examples/demo"], stdout=subprocess.PIPE, text=True, cwd=tmp_path
    )
    try:
        assert demo.stdout is not None
        tour = takewhile(lambda line: not line.startswith("Ctrl-C"), demo.stdout)
        commands = [line.strip() for line in tour if line.startswith("curl ")]
        ready = commands[0].replace("/.well-known/agents-card.json", "/readyz")
        paste(f"{ready} --fail --retry 20 --retry-delay 1 --retry-all-errors")
        inbox = next(command for command in commands if "/approvals" in command)
        paste(f"until {inbox} | grep -q held-; do sleep 0.1; done")
        paste(f"until {commands[0]} | grep -q laptop.notes; do sleep 0.1; done")
        for command, expected in zip(commands, EXPECTED, strict=True):
            assert expected in paste(command), command
    finally:
        demo.terminate()
        assert demo.wait(timeout=20) == 0


def paste(command: str) -> str:
    environment = {"PATH": os.environ["PATH"]}
    return subprocess.check_output(["sh", "-c", command], text=True, env=environment, timeout=30)
