"""legation beside the A2A gateways that install from PyPI."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median

from harness import BENCHES, PROXY_CORE, BenchError, chart, load, wire
from harness.calls import AGENT, PATH, SEND, TOKEN, Call
from harness.processes import Process, Processes
from harness.rounds import Plan
from harness.rows import HAPROXY, NGINX, PRIVATE, SHARED, Row
from harness.servers import Server

# With more, a round could end before most calls had, or had even been accepted.
CONNECTIONS = 16
# LiteLLM wants this prefix.
KEY = f"sk-{TOKEN}"
# What LiteLLM would download otherwise.
BUNDLED = [
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "MODEL_COST_MAP",
    "POLICY_TEMPLATES",
]
LITELLM_ENVIRONMENT = [
    "LITELLM_MODE=PRODUCTION",
    "LITELLM_LOG=ERROR",
    f"LITELLM_DISABLE_ACCESS_LOG_PATHS={PATH}",
    "LITELLM_TELEMETRY_DISABLED=True",
    *(f"LITELLM_LOCAL_{it}=True" for it in BUNDLED),
]


def table(plan: Plan, chart_path: Path | None) -> str:
    rows = [
        NGINX,
        HAPROXY,
        SHARED,
        replace(PRIVATE, label=f"{PRIVATE.label} (default)"),
        Row(
            f"bastionmesh {_version('bastionmesh')}",
            _bastionmesh,
            replace(SEND, path=f"/peers/{AGENT}/"),
        ),
        # It fetches the agent's card for every send.
        Row(f"LiteLLM {_version('litellm')}", _litellm, replace(SEND, upstream_requests=2)),
    ]
    with Processes(plan.tools) as processes:
        results = plan.interleave(load.start(rows, plan, processes))
    if chart_path:
        ratios = {label: median(it) for label, it in load.cpu_ratios(results).items()}
        chart_path.write_text(chart.svg(ratios))
    return f"bastionmesh and LiteLLM get {CONNECTIONS} connections.\n\n{load.markdown(results)}"


def _litellm(processes: Processes, upstream_port: int, _call: Call) -> Server:
    port = processes.free_port()
    config = processes.configure("litellm.yaml", agent=AGENT, upstream_port=upstream_port)
    options = ["--host", "127.0.0.1", "--port", str(port), "--num_workers", "1", "--config"]
    command = [*LITELLM_ENVIRONMENT, _install("litellm"), *options]
    process = _start(processes, command, config, port)
    return Server(
        process, port, connections=CONNECTIONS, headers={"Authorization": f"Bearer {KEY}"}
    )


def _bastionmesh(processes: Processes, upstream_port: int, _call: Call) -> Server:
    port = processes.free_port()
    config = processes.configure(
        "bastionmesh.yaml", agent=AGENT, port=port, upstream_port=upstream_port
    )
    process = _start(processes, [_install("bastionmesh"), "run", "--policy"], config, port)
    return Server(process, port, connections=CONNECTIONS, headers={"X-Bastionmesh-Key": KEY})


def _start(processes: Processes, command: list[str], config: Path, port: int) -> Process:
    # The user's own environment may name a database, a proxy or a service to report to.
    isolated = ["env", "-i", f"HOME={config.parent}", f"KEY={KEY}", *command]
    return processes.start(isolated, config, PROXY_CORE, port, lambda it: wire.connect(it).close())


def _install(name: str) -> str:
    root = BENCHES.parent
    venv = root / "target" / "venvs" / name
    command = [root / "tests" / "interop" / "make-venv", venv, _requirements(name)]
    if subprocess.run(command, stdout=sys.stderr).returncode != 0:
        raise BenchError(f"cannot install {name}")
    return str(venv / "bin" / name)


def _version(name: str) -> str:
    [version] = re.findall(rf"^{name}==(.*)", _requirements(name).read_text(), re.M)
    return str(version)


def _requirements(name: str) -> Path:
    return BENCHES / "requirements" / f"{name}.txt"
