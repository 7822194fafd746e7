"""A certificate and a JWT, made with the openssl command."""

import base64
import json
import subprocess
import time
from pathlib import Path

from harness.processes import Processes


def certificate(processes: Processes) -> Path:
    """For 127.0.0.1, with its key in the same file."""
    path = processes.folder() / "tls.pem"
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -keyout - -out -"
    )
    names = "-subj /CN=bench -addext subjectAltName=IP:127.0.0.1"
    path.write_bytes(_openssl(processes, f"{request} {names}".split()))
    return path


def jwt(processes: Processes) -> tuple[str, str]:
    """An RS256 token, and the key set that verifies it."""
    key = str(processes.folder() / "key.pem")
    _openssl(processes, ["genrsa", "-out", key, "2048"])
    modulus = _openssl(processes, ["rsa", "-in", key, "-noout", "-modulus"]).decode().split("=")[1]
    claims = {"iss": "bench", "aud": "legation", "sub": "someone", "exp": int(time.time()) + 86_400}
    text = ".".join(_base64(json.dumps(part).encode()) for part in [{"alg": "RS256"}, claims])
    signature = _openssl(processes, ["dgst", "-sha256", "-sign", key], text.encode())
    keys = {"keys": [{"kty": "RSA", "e": "AQAB", "n": _base64(bytes.fromhex(modulus))}]}
    return f"{text}.{_base64(signature)}", json.dumps(keys)


def _openssl(processes: Processes, arguments: list[str], given: bytes = b"") -> bytes:
    command = [processes.tools.openssl, *arguments]
    return subprocess.run(command, input=given, capture_output=True, check=True).stdout


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
