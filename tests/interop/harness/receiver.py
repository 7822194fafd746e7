"""A webhook receiver."""

import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import PATIENCE_SECS
from harness.client import Webhook


@dataclass(frozen=True)
class Delivery:
    token: str | None
    body: str


@dataclass(frozen=True)
class Receiver:
    webhook: Webhook
    deliveries: queue.Queue[Delivery]

    def next_delivery(self) -> Delivery:
        return self.deliveries.get(timeout=PATIENCE_SECS)


@contextmanager
def receiving(host: str) -> Iterator[Receiver]:
    deliveries: queue.Queue[Delivery] = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            deliveries.put(Delivery(self.headers["X-A2A-Notification-Token"], body))
            self.send_response_only(204)
            self.end_headers()

    with ThreadingHTTPServer((host, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        url = f"http://{host}:{server.server_port}/hook"
        try:
            yield Receiver(Webhook("hook", url, "webhook-token"), deliveries)
        finally:
            server.shutdown()
