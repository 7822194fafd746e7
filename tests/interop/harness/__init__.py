"""Starts the agents, clients and proxies that the tests combine."""

from pathlib import Path

SUITE = Path(__file__).resolve().parents[1]
TARGET = SUITE.parents[1] / "target"
# Only a failing test waits this long.
PATIENCE_SECS = 30
