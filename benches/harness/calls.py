"""The calls that the benchmark makes, and the replies that it expects."""

import json
from dataclasses import dataclass

AGENT = "fixed"
PATH = f"/a2a/{AGENT}"
TOKEN = "token-for-the-benchmark"


@dataclass(frozen=True)
class Call:
    # The `operation` label under which legation counts it.
    operation: str
    version: str
    body: str
    reply: str

    @property
    def headers(self) -> dict[str, str]:
        return {
            "Content-Type": "application/json",
            "Authorization": f"Bearer {TOKEN}",
            "A2A-Version": self.version,
        }


def envelope(**fields: object) -> str:
    return json.dumps({"jsonrpc": "2.0", "id": 1, **fields}, separators=(",", ":"))


QUESTION = "Summarise the open items in the quarterly report and say if any blocks the release."
ANSWER = "The quarterly report has three open items and none of them blocks the release."

TIMESTAMP = "2026-01-01T00:00:00Z"
ARTIFACT = {
    "artifactId": "9b2e4d6a-1c3f-4e5a-b7d8-0f1e2d3c4b33",
    "name": "answer",
    "parts": [{"text": ANSWER}],
}
TASK = {
    "id": "5f0c1c1e-7d0a-4c55-9d55-0a6f4f3b9a11",
    "contextId": "c3a1f6de-2b7e-4f0b-8a43-6f2d9e1b7c22",
    "status": {"state": "TASK_STATE_COMPLETED", "timestamp": TIMESTAMP},
    "artifacts": [ARTIFACT],
}
UPSTREAM_REPLY = envelope(result={"task": TASK})

SEND = Call(
    operation="SendMessage",
    version="1.0",
    body=envelope(
        method="SendMessage",
        params={
            "message": {
                "messageId": "0d9f6a52-3c1b-4e7f-a2d4-8b5c6e7f9a00",
                "role": "ROLE_USER",
                "parts": [{"text": QUESTION}],
            },
            "configuration": {"acceptedOutputModes": ["text/plain"]},
        },
    ),
    reply=UPSTREAM_REPLY,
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
                "messageId": "0d9f6a52-3c1b-4e7f-a2d4-8b5c6e7f9a00",
                "role": "user",
                "parts": [{"kind": "text", "text": QUESTION}],
            },
            "configuration": {"acceptedOutputModes": ["text/plain"]},
        },
    ),
    reply=envelope(
        result={
            **TASK,
            "status": {"state": "completed", "timestamp": TIMESTAMP},
            "artifacts": [{**ARTIFACT, "parts": [{"text": ANSWER, "kind": "text"}]}],
            "kind": "task",
        }
    ),
)
