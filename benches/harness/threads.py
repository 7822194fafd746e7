"""One worker beside two."""

from dataclasses import replace
from functools import partial

from harness import load
from harness.rounds import Plan
from harness.rows import NGINX, PRIVATE, SHARED, Row
from harness.servers import legation, nginx

ROWS = [
    NGINX,
    Row("nginx, 2 workers", partial(nginx, workers=2)),
    SHARED,
    Row(f"{SHARED.label}, 2 workers", partial(legation, threads=2)),
    PRIVATE,
    Row(f"{PRIVATE.label}, 2 workers", partial(legation, tasks="private", threads=2)),
]


def table(plan: Plan) -> str:
    # A second worker needs the load's core. Every row may use it, so that only the workers differ.
    shared = replace(plan, tools=replace(plan.tools, shares_cores=True))
    return f"The proxy, the load and the upstream share both cores.\n\n{load.table(ROWS, shared)}"
