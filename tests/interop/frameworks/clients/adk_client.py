"""Calls the agent `echo` with Google ADK. docs/how-to/frameworks.md shows the lines below."""

import asyncio
import os

import httpx
from a2a.client import ClientConfig, ClientFactory
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.runners import InMemoryRunner

url = f"{os.environ['LEGATION_URL']}/a2a/echo"
headers = {"Authorization": f"Bearer {os.environ['LEGATION_TOKEN']}"}
http = httpx.AsyncClient(headers=headers, timeout=300)
echo = RemoteA2aAgent(
    name="echo",
    agent_card=f"{url}/.well-known/agent-card.json",
    a2a_client_factory=ClientFactory(ClientConfig(httpx_client=http, streaming=False)),
)

[reply] = asyncio.run(InMemoryRunner(echo).run_debug("hello", quiet=True))
if reply.error_message:
    raise RuntimeError(reply.error_message)
print("".join(part.text for part in reply.content.parts))
