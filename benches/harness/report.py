"""The results, and the conditions they were measured in, as Markdown."""

import os
import platform
import re
import subprocess
from pathlib import Path
from statistics import median

from harness import CONNECTIONS, LOAD_CORE, PROXY_CORE
from harness.measure import Sample
from harness.tools import Tools


def table(results: dict[str, list[Sample]]) -> str:
    baseline = next(iter(results))
    baseline_cpu = median(sample.cpu_us_per_call for sample in results[baseline])
    lines = [
        "| | CPU µs per call (range) | Calls per second | p99 ms | RSS MiB | CPU vs first row |",
        "|---|--:|--:|--:|--:|--:|",
    ]
    for label, samples in results.items():
        cpu = [sample.cpu_us_per_call for sample in samples]
        lines.append(
            f"| {label} "
            f"| {median(cpu):.1f} ({min(cpu):.1f}-{max(cpu):.1f}) "
            f"| {median(sample.calls_per_sec for sample in samples):,.0f} "
            f"| {median(sample.p99_ms for sample in samples):.2f} "
            f"| {median(sample.rss_mib for sample in samples):.0f} "
            f"| {median(cpu) / baseline_cpu:.2f} |"
        )
    return "\n".join(lines)


def conditions(tools: Tools, rounds: int, seconds: int) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = [
        f"legation {_version(tools.legation, '--version')}",
        f"nginx {_version(tools.nginx, '-v')}",
        f"HAProxy {_version(tools.haproxy, '-v')}",
        f"wrk {_version(tools.wrk, '-v')}",
    ]
    return (
        f"- Medians of {rounds} interleaved rounds of {seconds} s, {CONNECTIONS} connections. "
        f"Each proxy has one worker on core {PROXY_CORE}; "
        f"wrk and the upstream share core {LOAD_CORE}.\n"
        f"- Hardware: {model[1] if model else platform.machine()}, {os.cpu_count()} cores, "
        f"{memory_gib:.0f} GiB, Linux {platform.release()}.\n"
        f"- Versions: {', '.join(versions)}."
    )


def _version(*command: str) -> str:
    # nginx prints it on stderr, and wrk exits with status 1.
    run = subprocess.run(command, capture_output=True, text=True)
    version = re.search(r"\d+\.\d+\.\d+", run.stdout + run.stderr)
    return version[0] if version else "(version unknown)"
