"""`legation mcp`, driven by the official Python client."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from mcp import ClientSession, StdioServerParameters, stdio_client

from harness import PATIENCE_SECS, routes
from harness.routes import Route


@asynccontextmanager
async def connect(proxy: Route, *flags: str) -> AsyncIterator[ClientSession]:
    env = {"LEGATION_URL": proxy.urls["v1"].removesuffix("/a2a/v1"), "LEGATION_TOKEN": proxy.token}
    server = StdioServerParameters(command=routes.binary(), args=["mcp", *flags], env=env)
    async with (
        asyncio.timeout(PATIENCE_SECS),
        stdio_client(server) as streams,
        ClientSession(*streams) as session,
    ):
        await session.initialize()
        yield session


async def call(session: ClientSession, tool: str, **arguments: object) -> dict[str, Any]:
    result = await session.call_tool(tool, arguments)
    assert not result.is_error, result
    return result.structured_content


def test_tools_that_act_are_marked_and_left_out_when_read_only(proxied: Route) -> None:
    async def read_only_hints(*flags: str) -> dict[str, bool]:
        async with connect(proxied, *flags) as session:
            tools = (await session.list_tools()).tools
            return {tool.name: tool.annotations.read_only_hint for tool in tools}

    reading = {"a2a_discover": True, "a2a_get_task": True}
    assert asyncio.run(read_only_hints()) == {**reading, "a2a_send": False, "a2a_cancel": False}
    assert asyncio.run(read_only_hints("--read-only")) == reading


def test_an_agent_is_found_asked_answered_and_cancelled(proxied: Route) -> None:
    async def converse() -> None:
        async with connect(proxied) as session:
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
            assert "by its name" in refused.content[0].text

    asyncio.run(converse())
