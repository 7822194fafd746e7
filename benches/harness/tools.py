"""Finds or builds the programs that the benchmark runs."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness import BENCHES, LOAD_CORE, PROXY_CORE, BenchError

APT_PACKAGES = {
    "nginx": "nginx",
    "haproxy": "haproxy",
    "wrk": "wrk",
    "taskset": "util-linux",
    "openssl": "openssl",
    "redis-server": "redis-server",
}


@dataclass(frozen=True)
class Tools:
    nginx: str
    haproxy: str
    wrk: str
    taskset: str
    openssl: str
    redis: str
    legation: str
    # If so, every process may run on either core.
    shares_cores: bool

    def pinned(self, core: int, command: list[str]) -> list[str]:
        cores = f"{PROXY_CORE},{LOAD_CORE}" if self.shares_cores else str(core)
        return [self.taskset, "--cpu-list", cores, *command]


def find(binary: Path | None) -> Tools:
    """Builds legation for release unless `binary` names one."""
    # Debian keeps the servers in /usr/sbin, which only root has on PATH.
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    found = {name: where for name in APT_PACKAGES if (where := shutil.which(name, path=path))}
    if missing := [name for name in APT_PACKAGES if name not in found]:
        packages = " ".join(APT_PACKAGES[name] for name in missing)
        raise BenchError(f"missing {', '.join(missing)}: run `apt-get install {packages}`")
    if binary and not (binary.is_file() and os.access(binary, os.X_OK)):
        raise BenchError(f"{binary} is not an executable file")
    return Tools(
        redis=found.pop("redis-server"),
        **found,
        shares_cores=False,
        legation=str(binary.resolve()) if binary else _build(),
    )


def _build() -> str:
    if not shutil.which("cargo"):
        raise BenchError("missing cargo: install Rust, or name a built legation with --binary")
    command = ["cargo", "build", "--release", "--bin", "legation"]
    # Cargo names the binary itself, since its target directory can be configured.
    build = subprocess.run(
        [*command, "--message-format=json-render-diagnostics"],
        cwd=BENCHES.parent,
        stdout=subprocess.PIPE,
        text=True,
    )
    if build.returncode != 0:
        raise BenchError(f"`{' '.join(command)}` failed")
    messages = map(json.loads, build.stdout.splitlines())
    [executable] = [message["executable"] for message in messages if message.get("executable")]
    return str(executable)
