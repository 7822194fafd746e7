"""Measures legation beside nginx and HAProxy."""

from pathlib import Path

BENCHES = Path(__file__).resolve().parents[1]
PROXY_CORE = 0
LOAD_CORE = 1
CONNECTIONS = 64


class BenchError(Exception):
    """The run cannot give figures that can be trusted."""
