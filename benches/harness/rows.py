"""The tables and their rows. The first row of each is the one that the others are compared with."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from harness import servers
from harness.calls import GET, SEND, TRANSLATED_SEND, Call, list_page
from harness.processes import Processes
from harness.servers import Server


@dataclass(frozen=True)
class Row:
    label: str
    # Starts the proxy, given the upstream's port and the call that it will get.
    start: Callable[[Processes, int, Call], Server]
    call: Call = SEND


def _with_records(what: str, call: Callable[[int], Call]) -> list[Row]:
    return [
        Row(
            f"{what}, {count:,} records",
            partial(servers.legation, tasks="private", records=count),
            call(count),
        )
        for count in (10_000, 1_000_000)
    ]


TABLES = {
    "send": [
        Row("nginx", servers.nginx),
        Row("HAProxy", servers.haproxy),
        Row("legation", servers.legation),
        Row("legation, 0.3 translated to 1.0", servers.legation, TRANSLATED_SEND),
        Row("legation, access log on", partial(servers.legation, access_log=True)),
        Row("legation, private tasks", partial(servers.legation, tasks="private")),
    ],
    "get": _with_records("a random task", lambda _: GET),
    "list": _with_records("a page of 50", list_page),
}
