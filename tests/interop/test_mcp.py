"""The MCP tools, on standard input and over HTTP, driven by the official Python client."""

import asyncio
import base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
import pytest
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from harness import PATIENCE_SECS, routes
from harness.desk import Desk
from harness.routes import Route

# Over HTTP, a client opens with a handshake or, since protocol 2026-07-28, without one.
WAYS = ["stdio", "legacy", "auto"]


@asynccontextmanager
async def connect(base: str, token: str, way: str, *flags: str) -> AsyncIterator[Client]:
    env = {"LEGATION_URL": base, "LEGATION_TOKEN": token}
    server = StdioServerParameters(command=routes.binary(), args=["mcp", *flags], env=env)
    headers = {"Authorization": f"Bearer {token}"}
    async with (
        asyncio.timeout(PATIENCE_SECS),
        httpx2.AsyncClient(headers=headers, trust_env=False) as http,
    ):
        if way == "stdio":
            client = Client(stdio_client(server), mode="legacy")
        else:
            client = Client(streamable_http_client(f"{base}/mcp", http_client=http), mode=way)
        async with client:
            yield client


def base_of(proxy: Route) -> str:
    return proxy.urls["v1"].removesuffix("/a2a/v1")


async def call(session: Client, tool: str, **arguments: object) -> dict[str, Any]:
    result = await session.call_tool(tool, arguments)
    assert not result.is_error, result
    return result.structured_content


def test_tools_that_act_are_marked_and_left_out_when_read_only(proxied: Route) -> None:
    async def read_only_hints(way: str, *flags: str) -> dict[str, bool]:
        async with connect(base_of(proxied), proxied.token, way, *flags) as session:
            tools = (await session.list_tools()).tools
            return {tool.name: tool.annotations.read_only_hint for tool in tools}

    reading = {"a2a_discover": True, "a2a_get_task": True}
    for way in WAYS:
        hints = asyncio.run(read_only_hints(way))
        assert hints == {**reading, "a2a_send": False, "a2a_cancel": False}
    assert asyncio.run(read_only_hints("stdio", "--read-only")) == reading


@pytest.mark.parametrize("way", WAYS)
def test_an_agent_is_found_asked_answered_and_cancelled(proxied: Route, way: str) -> None:
    async def converse() -> None:
        async with connect(base_of(proxied), proxied.token, way) as session:
            [found] = (await call(session, "a2a_discover", query="v03"))["agents"]
            agent = found["name"]
            asked = await call(session, "a2a_send", agent=agent, message="ask")
            assert (asked["state"], asked["text"]) == ("input-required", "say more")
            done = await call(
                session, "a2a_send", agent=agent, message="more", task_id=asked["task_id"]
            )
            assert (done["state"], done["text"]) == ("completed", "v03: more")

            held = await call(session, "a2a_send", agent=agent, message="hold", wait_secs=1)
            which = {"agent": agent, "task_id": held["task_id"]}
            assert (await call(session, "a2a_get_task", **which))["state"] == "working"
            assert (await call(session, "a2a_cancel", **which))["state"] == "canceled"

            refused = await session.call_tool(
                "a2a_send", {"agent": proxied.urls[agent], "message": "hi"}
            )
            assert refused.is_error
            assert ("by its name" if way == "stdio" else "no such agent") in refused.content[0].text

    asyncio.run(converse())


@pytest.mark.parametrize("way", WAYS)
def test_three_turns_share_a_context_and_files_arrive(desk: Desk, tmp_path: Path, way: str) -> None:
    async def converse(base: str) -> None:
        async with connect(base, "token", way) as session:
            first = await call(session, "a2a_send", agent="desk", message="twice")
            assert first["text"] == "turn 1: twice"
            where = {"agent": "desk", "context_id": first["context_id"]}
            asked = await call(session, "a2a_send", message="ask", **where)
            assert asked["text"] == "a draft\nWhich one?"
            done = await call(session, "a2a_send", message="red", task_id=asked["task_id"], **where)
            assert (done["state"], done["text"]) == ("completed", "turn 3: red")

            files = await session.call_tool("a2a_send", {"agent": "desk", "message": "files"})
            _, document, picture = files.content
            assert base64.b64decode(document.resource.blob) == b"%PDF"
            assert picture.mime_type == "image/gif"
            assert (
                await session.call_tool("a2a_send", {"agent": "desk", "message": "fail"})
            ).is_error

    with routes.legation(desk.table(), "token", tmp_path) as (base, _):
        asyncio.run(converse(base))
