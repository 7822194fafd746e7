"""The tables that wrk measures. Each row is compared with the first."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from harness.calls import CARD, CATALOG, GET, LARGE_SEND, SEND, TRANSLATED_SEND, Call, list_page
from harness.servers import Start, haproxy, legation, nginx, nginx_with_file

# Otherwise nginx writes a large body to a file.
UNBUFFERED = "client_max_body_size 0; client_body_buffer_size 256k; proxy_request_buffering off;"
FROM_CACHE = "sendfile on; tcp_nopush on; open_file_cache max=10;"


@dataclass(frozen=True)
class Row:
    label: str
    start: Start
    call: Call = SEND
    # Of load before each round, for a row whose many connections expire while it waits its turn.
    refill_secs: int = 0


NGINX = Row("nginx", nginx)
HAPROXY = Row("HAProxy", haproxy)
SHARED = Row("legation, shared tasks", legation)
PRIVATE = Row("legation, private tasks", partial(legation, tasks="private"))
CROWDED = Row(
    "legation, private tasks, a million records",
    partial(legation, tasks="private", records=1_000_000),
)


def _with_records(what: str, call: Callable[[int], Call]) -> list[Row]:
    return [
        Row(
            f"{what}, {count:,} records",
            partial(legation, tasks="private", hosts=True, records=count),
            call(count),
        )
        for count in (10_000, 1_000_000)
    ]


def _document(call: Call, agents: int) -> list[Row]:
    return [
        Row("nginx", partial(nginx_with_file, agents=agents), call),
        Row(
            "nginx, sendfile and file cache",
            partial(nginx_with_file, agents=agents, directives=FROM_CACHE),
            call,
        ),
        Row("legation", partial(legation, agents=agents), call),
    ]


TABLES = {
    "send": [
        NGINX,
        HAPROXY,
        SHARED,
        Row("legation, 0.3 translated to 1.0", legation, TRANSLATED_SEND),
        PRIVATE,
        CROWDED,
    ],
    "options": [
        SHARED,
        Row("access log", partial(legation, access_log=True)),
        Row("JWT", partial(legation, jwt=True)),
        Row("TLS", partial(legation, tls=True)),
        Row("nginx with TLS", partial(nginx, tls=True)),
    ],
    "redis": [
        SHARED,
        Row("Redis, shared tasks", partial(legation, redis=True)),
        Row("Redis, private tasks", partial(legation, redis=True, tasks="private")),
    ],
    "large": [
        Row("nginx", partial(nginx, directives=UNBUFFERED), LARGE_SEND),
        Row("HAProxy", haproxy, LARGE_SEND),
        Row("legation", legation, LARGE_SEND),
    ],
    "card": _document(CARD, agents=1),
    "catalog": _document(CATALOG, agents=1000),
    "scale": [
        Row("10 agents and tokens", partial(legation, agents=10, called=10)),
        Row("10,000, of which 10 are used", partial(legation, agents=10_000, called=10)),
        Row(
            "10,000, all used at random",
            partial(legation, agents=10_000, called=10_000),
            refill_secs=3,
        ),
    ],
    "get": _with_records("a random task", lambda _: GET),
    "list": _with_records("a page of 50", list_page),
}
