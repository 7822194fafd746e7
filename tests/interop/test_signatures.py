"""The official SDKs verify the proxy's cards, and the proxy verifies theirs."""

import json
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from harness import SUITE, TARGET, routes

SDKS = {
    "py1": [TARGET / "venvs/sdk-v1/bin/python", SUITE / "sdk/signing.py"],
    "py03": [TARGET / "venvs/sdk-v03/bin/python", SUITE / "sdk/signing.py"],
    "js": ["node", TARGET / "sdk-js/signing.mjs"],
}
KEYS = {
    "ES256": partial(ec.generate_private_key, ec.SECP256R1()),
    "RS256": partial(rsa.generate_private_key, 65537, 2048),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}
# With what canonical forms disagree on: empty and default values, numbers, and text beyond ASCII.
CARD = {
    "name": "Notes",
    "description": "Résumés, 要約 and 🙂",
    "version": "1.0.0",
    "url": "http://localhost/rpc",
    "supportedInterfaces": [
        {"url": "http://localhost/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    ],
    "capabilities": {
        "streaming": False,
        "extensions": [{"uri": "urn:x", "required": False, "params": {"n": 3, "f": 0.5, "e": ""}}],
    },
    "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}},
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": [],
    "skills": [{"id": "echo", "name": "Echo", "description": "", "tags": []}],
}
SOURCE = """
[agents.{name}]
base_url = "{url}"
card_url = "/{name}.json"
published = true
exposed_skills = ["*"]
"""
SIGNING = """
[catalog]
signing_key = { file = "private.pem" }

[issuers.corp]
issuer = "http://127.0.0.1"
audience = "legation"
act_scope = "send"
"""

pytestmark = [pytest.mark.parametrize("tool", SDKS), pytest.mark.parametrize("algorithm", KEYS)]


@pytest.fixture
def folder(algorithm: str, tmp_path: Path) -> Path:
    key = KEYS[algorithm]()
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    public = key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    (tmp_path / "private.pem").write_bytes(private)
    (tmp_path / "public.pem").write_bytes(public)
    return tmp_path


@contextmanager
def serving(folder: Path, cards: dict[str, object], keys: str) -> Iterator[str]:
    """A proxy before one agent for each card, whose tables end with `keys`."""
    for name, card in cards.items():
        (folder / f"{name}.json").write_text(json.dumps(card))
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        url = f"http://127.0.0.1:{server.server_port}"
        sources = "".join(SOURCE.format(name=name, url=url) + keys for name in cards)
        try:
            with routes.legation(sources, "token", folder) as (base, _):
                yield base
        finally:
            server.shutdown()


def run(tool: str, *arguments: object, card: object) -> subprocess.CompletedProcess[str]:
    command = [str(word) for word in (*SDKS[tool], *arguments)]
    return subprocess.run(command, input=json.dumps(card), capture_output=True, text=True)


def test_they_verify_ours(tool: str, algorithm: str, folder: Path, http: httpx.Client) -> None:
    with serving(folder, {"notes": CARD}, SIGNING) as base:
        card = http.get(f"{base}/a2a/notes/.well-known/agent-card.json").json()
        (folder / "keys").write_text(http.get(f"{base}/.well-known/jwks.json").text)
    verified = run(tool, "verify", algorithm, folder / "keys", card=card)
    assert verified.returncode == 0, verified.stderr
    tampered = run(tool, "verify", algorithm, folder / "keys", card={**card, "name": "Other"})
    assert "No valid signature" in tampered.stderr


def test_we_verify_theirs(tool: str, algorithm: str, folder: Path, http: httpx.Client) -> None:
    signed = run(tool, "sign", algorithm, folder / "private.pem", card=CARD)
    assert signed.returncode == 0, signed.stderr
    card = json.loads(signed.stdout)
    cards = {"signed": card, "tampered": {**card, "description": "Other"}}
    with serving(folder, cards, 'verify_keys = ["public.pem"]') as base:
        agents = http.get(f"{base}/agents").json()["agents"]
    assert [(it["name"], it["description"]) for it in agents] == [("signed", CARD["description"])]
