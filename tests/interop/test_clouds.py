"""The examples for AWS, Google and Azure, with loopback servers in each cloud's place.

Credentials come from files or variables, and no metadata service is asked.
"""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qs

import httpx
import jwt
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

from harness import PATIENCE_SECS, SUITE, routes
from harness.cloud import Reply, Request, Server, new_key, posing_as, serving
from harness.servers import free_port, http_client

SESSION = "X-Amzn-Bedrock-AgentCore-Runtime-Session-Id"
KEYS = Credentials("AKIDTEST", "secret/of+the+test", "session-token-" + "x" * 40)
TASK = {"id": "t 1+é", "status": {"state": "TASK_STATE_COMPLETED"}}
SEND = {"message": {"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": "grüß dich"}]}}

Call = Callable[..., httpx.Response]


def agent(card_path: str, binding: str = "JSONRPC") -> Callable[[Request], Reply]:
    def answer(request: Request) -> Reply:
        if request.path.endswith(card_path):
            url = f"http://{request.headers['Host']}{request.path.removesuffix(card_path)}/"
            interface = {"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}
            return 200, {"name": "Notes", "supportedInterfaces": [interface], "skills": []}
        if request.method == "GET":
            return (200, TASK) if "/tasks/" in request.path else (404, "Not Found")
        body = json.loads(request.body)
        message = body.get("params", body).get("message")
        result = (
            {"task": {**TASK, "contextId": message.get("contextId", "c1")}} if message else TASK
        )
        return 200, {"jsonrpc": "2.0", "id": 1, "result": result} if "jsonrpc" in body else result

    return answer


def table(example: str, name: str, *origins: Server) -> str:
    """One source of an example, as `notes`. Its URLs are moved to `origins`, in their order."""
    text = (SUITE.parents[1] / "examples" / example / "legation.toml").read_text()
    [own] = [it for it in text.split("\n\n") if f"[peers.{name}]" in it]
    urls = iter(origins)
    own = re.sub(r'(?<=_url = ")https://[^/"]+', lambda _: next(urls).url, own)
    loopback = '\n[egress]\nallowed_private_hosts = ["127.0.0.1"]\n'
    return own.replace(f"[peers.{name}]", "[peers.notes]") + loopback


@contextmanager
def proxy(sources: str, folder: Path, **env: str) -> Iterator[Call]:
    # Whatever a vendor's crate would dial elsewhere goes to a port that this test holds.
    with serving(lambda _: (500, "")) as dead_end:
        elsewhere = {"HTTPS_PROXY": dead_end.url, "GCE_METADATA_HOST": dead_end.url[7:]}
        env = {"HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true", **elsewhere, **env}
        admin = f"127.0.0.1:{free_port()}"
        started = routes.legation(sources, "token", folder, f'admin_listen = "{admin}"', env)
        with started as (base, _), http_client() as http:

            def call(method: str = "SendMessage", params: object = SEND) -> httpx.Response:
                if method == "status":
                    return http.get(f"http://{admin}/status")
                body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
                headers = {"Authorization": "Bearer token"}
                return http.post(f"{base}/a2a/notes", json=body, headers=headers)

            yield call
        assert dead_end.seen == []


def succeeds(response: httpx.Response) -> None:
    assert "result" in response.json(), response.text


def eventually(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECS
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_signed(request: Request, keys: Credentials) -> bool:
    """Whether botocore, at that time and over those headers, makes the same signature."""
    scope, names, signature = re.findall(r"=([^,]+)", request.headers["Authorization"])
    headers = {name: request.headers[name] for name in names.split(";")}
    url = f"https://{request.headers['Host']}{request.path}"
    theirs = AWSRequest(request.method, url, headers, request.body)
    theirs.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(keys, "bedrock-agentcore", "eu-west-1")
    text = signer.string_to_sign(theirs, signer.canonical_request(theirs))
    return (scope, signature, headers.get("x-amz-security-token"), SESSION.lower() in headers) == (
        signer.scope(theirs),
        signer.signature(text, theirs),
        keys.token,
        True,
    )


def aws_variables(keys: Credentials) -> dict[str, str]:
    names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
    return dict(zip(names, keys.get_frozen_credentials(), strict=False))


def write_profile(folder: Path, name: str, keys: Credentials) -> None:
    (folder / ".aws").mkdir(exist_ok=True)
    lines = f"aws_access_key_id = {keys.access_key}\naws_secret_access_key = {keys.secret_key}\n"
    (folder / ".aws/credentials").write_text(f"[{name}]\n{lines}")


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
def test_agentcore_gets_the_signatures_that_botocore_makes(binding: str, tmp_path: Path) -> None:
    with serving(agent("/.well-known/agent-card.json", binding)) as runtime:
        sources = table("aws", "agentcore", runtime)
        path = re.findall(r"/runtimes/[^\"]+", sources)[0]
        more = f'endpoint = "{path}/?qualifier=DEFAULT"\nheaders.X-Amz-Note = "a  b"\n[egress]'
        with proxy(sources.replace("[egress]", more), tmp_path, **aws_variables(KEYS)) as call:
            succeeds(call())
            succeeds(call("GetTask", {"id": TASK["id"], "historyLength": 2}))
    sent, got = runtime.seen[-2:]
    assert "%3Aruntime%2F" in sent.path
    assert sent.headers[SESSION] == got.headers[SESSION]
    assert [it.path for it in runtime.seen if not is_signed(it, KEYS)] == []


def test_a_named_profile_wins_and_new_keys_follow_a_refusal(tmp_path: Path) -> None:
    old, new = Credentials("AKIDOLD", "old"), Credentials("AKIDNEW", "new")
    write_profile(tmp_path, "agents", old)
    with serving(answer := agent("/.well-known/agent-card.json")) as runtime:
        sources = table("aws", "agentcore", runtime).replace(
            "{ region", '{ profile = "agents", region'
        )
        with proxy(sources, tmp_path, **aws_variables(KEYS)) as call:
            succeeds(call())
            assert is_signed(runtime.seen[-1], old)
            write_profile(tmp_path, "agents", new)
            runtime.answer = lambda it: answer(it) if is_signed(it, new) else (403, {})
            eventually(lambda: call().status_code == 200)


def test_a_role_is_assumed_with_a_web_identity_token(tmp_path: Path) -> None:
    """As in EKS. A signature that is refused has AWS quote the session token."""
    keys = (
        f"<AccessKeyId>{KEYS.access_key}</AccessKeyId><SessionToken>{KEYS.token}</SessionToken>"
        f"<SecretAccessKey>{KEYS.secret_key}</SecretAccessKey>"
        "<Expiration>2999-01-01T00:00:00Z</Expiration>"
    )
    name = "AssumeRoleWithWebIdentity"
    issued = f"<{name}Result><Credentials>{keys}</Credentials></{name}Result>"
    issued = f"<{name}Response>{issued}</{name}Response>"
    (tmp_path / "identity").write_text("the-pods-token")
    tls = posing_as("sts.eu-west-1.amazonaws.com", tmp_path)
    with (
        serving(agent("/.well-known/agent-card.json")) as runtime,
        serving(lambda _: (200, issued), tls) as sts,
    ):
        env = {
            "AWS_ROLE_ARN": "arn:aws:iam::000000000000:role/legation",
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(tmp_path / "identity"),
            "HTTPS_PROXY": sts.url,
            "SSL_CERT_FILE": str(tmp_path / "trusted.pem"),
        }
        with proxy(table("aws", "agentcore", runtime), tmp_path, **env) as call:
            succeeds(call())
            assert is_signed(runtime.seen[-1], KEYS)
            assert [b"the-pods-token" in it.body for it in sts.seen] == [True]
            runtime.answer = lambda _: (403, {"message": f"not\nx-amz-security-token:{KEYS.token}"})
            told = call().text + call("status").text
            assert "[hidden]" in told
            assert KEYS.token not in told


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ("", "no credentials from AWS"),
        ("[default]\naws_secret_access_key SECRET\n", "could not parse"),
    ],
)
def test_without_keys_nothing_is_sent(profile: str, cause: str, tmp_path: Path) -> None:
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text(profile)
    with serving(agent("/card")) as runtime:
        sources = f'[agents.notes]\nbase_url = "{runtime.url}"\npublished = true\n'
        sources += 'aws.region = "eu-west-1"\ncard = { name = "Notes", url = "/" }\n'
        with proxy(sources, tmp_path) as call:
            assert "the call was not sent" in call().text
            status = call("status").text
    assert (cause in status, "SECRET" in status, runtime.seen) == (True, False, []), status


def service_account(folder: Path) -> RSAPublicKey:
    """Writes its key file, and returns its public key."""
    key, pem = new_key()
    account = {"type": "service_account", "client_email": "legation@example.com", "project_id": "p"}
    text = json.dumps({**account, "private_key_id": "k1", "private_key": pem})
    (folder / "google.json").write_text(text)
    return key.public_key()


@pytest.mark.parametrize("is_named", [True, False])
def test_agent_engine_gets_an_access_token(is_named: bool, tmp_path: Path) -> None:
    key, env = service_account(tmp_path), {}
    with serving(agent("/v1/card", "HTTP+JSON")) as engine:
        sources = table("google", "agent-engine", engine)
        if is_named:
            sources = sources.replace("google = {}", 'google.credentials.file = "google.json"')
        else:
            env = {"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "google.json")}
        with proxy(sources, tmp_path, **env) as call:
            succeeds(call())
    for request in engine.seen:
        claims = jwt.decode(
            request.headers["Authorization"].removeprefix("Bearer "), key, ["RS256"]
        )
        assert claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"


def test_cloud_run_gets_an_id_token_once_google_gives_one(tmp_path: Path) -> None:
    key, tls = service_account(tmp_path), posing_as("oauth2.googleapis.com", tmp_path)
    issued = jwt.encode({"exp": int(time.time()) + 3600}, "k" * 32)
    refusal = {"error": "invalid_grant", "error_description": "SECRET"}
    with (
        serving(agent("/.well-known/agent-card.json")) as run,
        serving(lambda _: (400, refusal), tls) as google,
    ):
        env = {
            "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "google.json"),
            "HTTPS_PROXY": google.url,
            "SSL_CERT_FILE": str(tmp_path / "trusted.pem"),
        }
        with proxy(table("google", "cloud-run", run), tmp_path, **env) as call:
            status = call("status").text
            assert ("invalid_grant" in status, "SECRET" in status, run.seen) == (True, False, [])
            google.answer = lambda _: (200, {"id_token": issued})
            eventually(lambda: call().status_code == 200)
    assert {it.headers["Authorization"] for it in run.seen} == {f"Bearer {issued}"}
    [assertion] = parse_qs(google.seen[-1].body.decode())["assertion"]
    claims = jwt.decode(assertion, key, ["RS256"], audience="https://oauth2.googleapis.com/token")
    assert claims["target_audience"] == "https://notes-000000000000.europe-west1.run.app"


@pytest.mark.parametrize("text", ["SECRET", '{"type": "SECRET"}', '{"type": "service_account"}'])
def test_a_bad_key_file_disables_its_source_alone(text: str, tmp_path: Path) -> None:
    (tmp_path / "google.json").write_text(text)
    with serving(agent("/.well-known/agent-card.json")) as other:
        sources = "".join(
            f'[agents.{name}]\nbase_url = "{other.url}"\npublished = true\n'
            for name in ["notes", "bad"]
        )
        with proxy(sources + 'google.credentials.file = "google.json"\n', tmp_path) as call:
            succeeds(call())
            bad = call("status").json()["sources"][0]
    assert bad["state"] == "disabled"
    assert "SECRET" not in bad["last_error"]
    assert re.search(r"legation.toml:\d+: agents.bad.google.credentials: .*Fix", bad["last_error"])


def test_foundry_gets_a_token_from_entra(tmp_path: Path) -> None:
    token = {"access_token": "from-entra", "token_type": "Bearer", "expires_in": 3599}
    with serving(agent("/agentCard/v1.0")) as foundry, serving(lambda _: (200, token)) as entra:
        sources = table("azure", "foundry", foundry, entra)
        with proxy(sources, tmp_path, AZURE_CLIENT_SECRET="secret") as call:
            succeeds(call())
    assert {it.headers["Authorization"] for it in foundry.seen} == {"Bearer from-entra"}
    form = parse_qs(entra.seen[0].body.decode())
    assert (form["scope"], form["client_secret"]) == (["https://ai.azure.com/.default"], ["secret"])
