"""The results, and the conditions they were measured in, as Markdown."""

import os
import platform
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from statistics import median

from harness import CONNECTIONS, LOAD_CORE, PROXY_CORE
from harness.rounds import Plan


def markdown(heads: list[str], rows: Mapping[str, list[str]]) -> str:
    lines = [
        ["", *heads],
        ["---", *["--:"] * len(heads)],
        *([label, *cells] for label, cells in rows.items()),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def spread(values: list[float], digits: int = 1) -> str:
    return f"{median(values):,.{digits}f} ({min(values):,.{digits}f}-{max(values):,.{digits}f})"


def ratios(values: list[float], others: list[float]) -> list[float]:
    """Round by round, since the machine's speed drifts less within a round than between two."""
    return [value / other for value, other in zip(values, others, strict=True)]


def conditions(plan: Plan) -> str:
    tools = plan.tools
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = [
        f"legation {_version(tools.legation, '--version')}",
        f"nginx {_version(tools.nginx, '-v')}",
        f"HAProxy {_version(tools.haproxy, '-v')}",
        f"wrk {_version(tools.wrk, '-v')}",
        f"Redis {_version(tools.redis, '--version')}",
    ]
    return (
        f"- Medians of {plan.rounds} rounds of {plan.seconds} s, "
        f"{CONNECTIONS} connections. "
        f"Unless a table says otherwise, its rows take turns, and each proxy has "
        f"one worker on core {PROXY_CORE}; "
        f"the load, the upstream and Redis share core {LOAD_CORE}.\n"
        f"- Hardware: {model[1] if model else platform.machine()}, {os.cpu_count()} cores, "
        f"{memory_gib:.0f} GiB, Linux {platform.release()}.\n"
        f"- Versions: {', '.join(versions)}."
    )


def _version(*command: str) -> str:
    # nginx prints it on stderr, and wrk exits with status 1.
    run = subprocess.run(command, capture_output=True, text=True)
    version = re.search(r"\d+\.\d+\.\d+", run.stdout + run.stderr)
    return version[0] if version else "(version unknown)"
