"""HTTP by hand, for the measurements that wrk cannot make."""

import socket

from harness import BenchError
from harness.calls import Call


def connect(port: int) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port), timeout=15)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def request(call: Call) -> bytes:
    body = (call.body or "").encode()
    headers = {"Host": "bench", **call.headers, "Content-Length": str(len(body))}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST {call.path} HTTP/1.1\r\n{lines}\r\n".encode() + body


def read_through(connection: socket.socket, end: bytes) -> bytes:
    """Reads until `end` has come."""
    read = b""
    while end not in read:
        if not (more := connection.recv(1 << 17)):
            raise BenchError(f"the connection closed after {read[-500:]!r}")
        read += more
    return read
