"""The rows of the table. The first is the one that the others are compared with."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from harness import servers
from harness.calls import SEND, TRANSLATED_SEND, Call
from harness.processes import Processes
from harness.servers import Server


@dataclass(frozen=True)
class Row:
    label: str
    # Starts the proxy, given the upstream's port and the call that it will get.
    start: Callable[[Processes, int, Call], Server]
    call: Call = SEND


ROWS = [
    Row("nginx", servers.nginx),
    Row("HAProxy", servers.haproxy),
    Row("legation", servers.legation),
    Row("legation, 0.3 translated to 1.0", servers.legation, TRANSLATED_SEND),
    Row("legation, access log on", partial(servers.legation, access_log=True)),
]
