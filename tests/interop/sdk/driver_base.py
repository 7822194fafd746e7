"""Serves an SDK client's operations to the tests, in the driver protocol of ../README.md."""

import argparse
import asyncio
import inspect
import json
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

Json = dict[str, Any]


@dataclass(frozen=True)
class Target:
    url: str
    binding: str
    token: str | None


def http_status(error: Exception) -> int | None:
    cause = error.__cause__
    return cause.response.status_code if isinstance(cause, httpx.HTTPStatusError) else None


def serve(
    connect: Callable[[httpx.AsyncClient, Target], AbstractAsyncContextManager[object]],
    error_code: Callable[[Exception], int | None],
    error_status: Callable[[Exception], int | None] = http_status,
) -> None:
    """`connect` gives an object with one method per operation; a stream is an async generator."""
    # Shared, because loading the root certificates takes longer than most calls.
    tls = httpx.create_ssl_context(trust_env=False)

    async def lines(operation: str, target: Target, arguments: Json) -> AsyncIterator[Json]:
        try:
            # The deadline covers the whole call, since heartbeats would defeat a read timeout.
            async with (
                asyncio.timeout(20),
                httpx.AsyncClient(timeout=None, trust_env=False, verify=tls) as http,
                connect(http, target) as driver,
            ):
                outcome = getattr(driver, operation)(**arguments)
                if inspect.isasyncgen(outcome):
                    async for value in outcome:
                        yield {"value": value}
                else:
                    yield {"value": await outcome}
        except Exception as error:
            yield {
                "error": {
                    "code": error_code(error),
                    "status": error_status(error),
                    "detail": traceback.format_exc(),
                }
            }

    async def call(request: Request) -> StreamingResponse:
        body = await request.json()
        reply = lines(request.path_params["operation"], Target(**body["target"]), body["arguments"])
        return StreamingResponse(json.dumps(line) + "\n" async for line in reply)

    routes = [Route("/ready", Response()), Route("/{operation}", call, methods=["POST"])]
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    uvicorn.run(
        Starlette(routes=routes),
        host="127.0.0.1",
        port=parser.parse_args().port,
        log_level="warning",
        timeout_graceful_shutdown=1,
    )
