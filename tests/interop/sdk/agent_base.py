"""What the echo agents share, whichever SDK they run on: their behaviour, token and server.

A message's text chooses what the agent does:

    ask    needs input; the next message completes it
    hold   sends one chunk, then the other two once released
    tick   repeats its working status until released, then sends three chunks
    other  completes with the artifact "NAME: TEXT"

`POST /release/TASK_ID` releases a task, so that no test races a timer.
"""

import argparse
import asyncio
from collections import defaultdict
from typing import Protocol
from urllib.parse import urlsplit

import uvicorn
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

SCHEME = "agent-token"
PUBLIC_SKILLS = ["echo", "hidden"]
EXTENDED_SKILLS = [*PUBLIC_SKILLS, "extra", "hidden-extra"]

_released: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)


class Updates(Protocol):
    """Publishes one task's progress through an SDK."""

    async def ask(self, text: str) -> None: ...
    async def working(self) -> None: ...
    async def artifact(self, text: str, *, append: bool, last: bool) -> None: ...
    async def complete(self) -> None: ...


def arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--name", required=True)
    parser.add_argument("--token", required=True)
    return parser


async def perform(name: str, task_id: str, text: str, updates: Updates) -> None:
    if text == "ask":
        await updates.ask("say more")
        return
    await updates.working()
    if text in ("hold", "tick"):
        released = _released[task_id]
        while text == "tick" and not released.is_set():
            await asyncio.sleep(0.05)
            await updates.working()
        await updates.artifact("chunk 0", append=False, last=False)
        await released.wait()
        await updates.artifact("chunk 1", append=True, last=False)
        await updates.artifact("chunk 2", append=True, last=True)
    else:
        await updates.artifact(f"{name}: {text}", append=False, last=True)
    await updates.complete()


def may_deliver(webhook_url: str) -> bool:
    """Keeps deliveries on this host even if the proxy's guard is broken."""
    return urlsplit(webhook_url).hostname == "127.0.0.1"


async def serve(sdk_app: ASGIApp, args: argparse.Namespace) -> None:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        authorized = Request(scope).headers.get("authorization") == f"Bearer {args.token}"
        handler = sdk_app
        if path.startswith("/release/"):
            _released[path.removeprefix("/release/")].set()
            handler = Response(status_code=204)
        elif not authorized and not path.startswith("/.well-known/"):
            handler = Response(status_code=401, headers={"WWW-Authenticate": "Bearer"})
        await handler(scope, receive, send)

    config = uvicorn.Config(
        app,
        host="127.0.0.1",
        port=args.port,
        lifespan="off",
        log_level="warning",
        timeout_graceful_shutdown=1,
    )
    await uvicorn.Server(config).serve()
