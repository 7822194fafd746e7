"""A stand-in for a real A2A agent: `agent.py NAME PORT`. It needs only Python."""

import json
import sys
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME, PORT = sys.argv[1], int(sys.argv[2])
CARD = {
    "name": NAME,
    "description": f"The {NAME} deployment's agent, which repeats what it hears",
    "version": "1.0.0",
    "supportedInterfaces": [{"url": "/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
    "capabilities": {},
    "skills": [{"id": "echo", "name": "Echo", "description": "Repeats a message", "tags": []}],
}


class Agent(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/.well-known/agent-card.json":
            self.answer(CARD)
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        envelope = {"jsonrpc": "2.0", "id": call["id"]}
        if call["method"] != "SendMessage":
            self.answer({**envelope, "error": {"code": -32001, "message": "Task not found"}})
            return
        heard = " ".join(part.get("text", "") for part in call["params"]["message"]["parts"])
        parts = [{"text": f"{NAME} heard: {heard}"}]
        message = {"messageId": str(uuid.uuid4()), "role": "ROLE_AGENT", "parts": parts}
        self.answer({**envelope, "result": {"message": message}})

    def answer(self, document: object) -> None:
        body = json.dumps(document).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """It shares its terminal with the walkthrough."""


ThreadingHTTPServer(("127.0.0.1", PORT), Agent).serve_forever()
