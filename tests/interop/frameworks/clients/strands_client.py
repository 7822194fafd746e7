"""Calls the agent `echo` with Strands. docs/how-to/frameworks.md shows the lines below."""

import os

import httpx
from a2a.client import ClientConfig
from strands.agent.a2a_agent import A2AAgent

url = f"{os.environ['LEGATION_URL']}/a2a/echo"
headers = {"Authorization": f"Bearer {os.environ['LEGATION_TOKEN']}"}
http = httpx.AsyncClient(headers=headers, timeout=300)
echo = A2AAgent(url, client_config=ClientConfig(httpx_client=http))

result = echo("hello")
print("".join(block["text"] for block in result.message["content"]))
