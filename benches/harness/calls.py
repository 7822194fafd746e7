"""The calls that the benchmark makes, and the replies that it expects."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

AGENT = "agent0"
PATH = f"/a2a/{AGENT}"
TOKEN = "token-for-the-benchmark-0"


# The upstream puts a new id in place of this one, and the load generator one of the seeded ones.
NEW_ID = "$request_id"
SEEDED_ID = "$seeded_id"


@dataclass(frozen=True)
class Call:
    # The `operation` label under which legation counts it.
    operation: str
    version: str
    # A GET if there is none.
    body: str | None
    is_reply: Callable[[str], bool]
    path: str = PATH
    upstream_requests: int = 1
    has_token: bool = True
    # If so, the upstream's ids are UUIDs, as those of the official SDKs are.
    gets_uuids: bool = False

    @property
    def headers(self) -> dict[str, str]:
        token = {"Authorization": f"Bearer {TOKEN}"} if self.has_token else {}
        return {"Content-Type": "application/json", "A2A-Version": self.version, **token}


def envelope(**fields: object) -> str:
    return json.dumps({"jsonrpc": "2.0", "id": 1, **fields}, separators=(",", ":"))


def same_as(expected: str) -> Callable[[str], bool]:
    def matches(reply: str) -> bool:
        reply = re.sub(r"\d{4}-[-\dT:.]+Z", TIMESTAMP, reply)
        return bool(json.loads(re.sub("[0-9a-f]{32}", NEW_ID, reply)) == json.loads(expected))

    return matches


QUESTION = "Summarise the open items in the quarterly report and say if any blocks the release."
ANSWER = "The quarterly report has three open items and none of them blocks the release."

TIMESTAMP = "$now"
ARTIFACT = {
    "artifactId": "9b2e4d6a-1c3f-4e5a-b7d8-0f1e2d3c4b33",
    "name": "answer",
    "parts": [{"text": ANSWER}],
}
TASK = {
    "id": NEW_ID,
    "contextId": f"ctx-{NEW_ID}",
    "status": {"state": "TASK_STATE_COMPLETED", "timestamp": TIMESTAMP},
    "artifacts": [ARTIFACT],
}
MESSAGE_ID = "0d9f6a52-3c1b-4e7f-a2d4-8b5c6e7f9a00"
UPSTREAM_REPLY = envelope(result={"task": TASK})
UUID_REPLY = envelope(result={"task": {**TASK, "id": "$task_uuid", "contextId": "$context_uuid"}})

SEND = Call(
    operation="SendMessage",
    version="1.0",
    body=envelope(
        method="SendMessage",
        params={
            "message": {
                "messageId": MESSAGE_ID,
                "role": "ROLE_USER",
                "parts": [{"text": QUESTION}],
            },
            "configuration": {"acceptedOutputModes": ["text/plain"]},
        },
    ),
    is_reply=same_as(UPSTREAM_REPLY),
)

UUID_SEND = replace(
    SEND,
    is_reply=lambda reply: bool(re.search(r'"id":"[-\w]{36}"', reply)) and ANSWER in reply,
    gets_uuids=True,
)

# The same send from a 0.3 caller to the same 1.0 agent, so that both directions are translated.
TRANSLATED_SEND = Call(
    operation="SendMessage",
    version="0.3",
    body=envelope(
        method="message/send",
        params={
            "message": {
                "kind": "message",
                "messageId": MESSAGE_ID,
                "role": "user",
                "parts": [{"kind": "text", "text": QUESTION}],
            },
            "configuration": {"acceptedOutputModes": ["text/plain"]},
        },
    ),
    is_reply=same_as(
        envelope(
            result={
                **TASK,
                "status": {"state": "completed", "timestamp": TIMESTAMP},
                "artifacts": [{**ARTIFACT, "parts": [{"text": ANSWER, "kind": "text"}]}],
                "kind": "task",
            }
        )
    ),
)

# Prose, with the line breaks, quotes and accents that a parser has to stop at.
LINE = json.dumps(f'{QUESTION} It is "due" at the café.\n', ensure_ascii=False)[1:-1]
# The upstream passes it to itself, which is how nginx is made to read a body before it answers.
LARGE_SEND = replace(
    SEND,
    body=(SEND.body or "").replace(QUESTION, LINE * (2**20 // len(LINE.encode()))),
    upstream_requests=2,
)

CARD = Call(
    "GetAgentCard",
    "1.0",
    None,
    lambda reply: json.loads(reply)["skills"][0]["id"] == "answer",
    f"{PATH}/.well-known/agent-card.json",
    upstream_requests=0,
    has_token=False,
)

CATALOG = Call(
    "GetCatalog",
    "1.0",
    None,
    lambda reply: len(json.loads(reply)["skills"]) == 1000,
    "/.well-known/agents-card.json",
    upstream_requests=0,
    has_token=False,
)

GET = Call(
    operation="GetTask",
    version="1.0",
    body=None,
    is_reply=lambda reply: ANSWER in reply,
    path=f"{PATH}/tasks/{SEEDED_ID}",
    upstream_requests=0,
)


def list_page(seeded: int) -> Call:
    def is_page(reply: str) -> bool:
        page = json.loads(reply)
        # The one more is the real task that the seeded ones were copied from.
        return bool(len(page["tasks"]) == 50 and page["totalSize"] == seeded + 1)

    return Call("ListTasks", "1.0", None, is_page, f"{PATH}/tasks", upstream_requests=0)
