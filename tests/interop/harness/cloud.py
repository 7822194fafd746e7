"""Stands in on loopback for a cloud: its agent runtime, and the services that issue credentials."""

import datetime
import json
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: Message
    body: bytes


Reply = tuple[int, object]


@dataclass
class Server:
    url: str
    answer: Callable[[Request], Reply]
    seen: list[Request] = field(default_factory=list)


@contextmanager
def serving(
    answer: Callable[[Request], Reply], tls: ssl.SSLContext | None = None
) -> Iterator[Server]:
    """With `tls` it is also an outbound proxy, whose every tunnel ends at itself."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            server.seen.append(request := Request(self.command, self.path, self.headers, body))
            status, reply = server.answer(request)
            text = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        do_POST = do_GET

        def do_CONNECT(self) -> None:
            assert tls
            self.send_response(200)
            self.end_headers()
            self.request = tls.wrap_socket(self.request, server_side=True)
            self.setup()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        server = Server(f"http://127.0.0.1:{http.server_port}", answer)
        threading.Thread(target=http.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            http.shutdown()


def new_key() -> tuple[rsa.RSAPrivateKey, str]:
    """Also gives it in PEM."""
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key, key.private_bytes(serialization.Encoding.PEM, *form).decode()


def posing_as(host: str, folder: Path) -> ssl.SSLContext:
    """Writes the certificate to `trusted.pem`."""
    (key, pem), now = new_key(), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string(f"CN={host}"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    (folder / "trusted.pem").write_bytes(certificate)
    (folder / "server.key").write_text(pem)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "trusted.pem", folder / "server.key")
    return context
