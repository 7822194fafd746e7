"""An agent on the official Python SDK 1.x that is slow, asks, fails and returns files.

The last line of a message's text chooses what it does:

    slow     streams twelve lines, and one more once released
    ask      leaves a draft and needs input; the next message completes it
    files    returns a link, a document, a picture and data
    twice    gives its text as an artifact and in its last status
    fail     fails without a word
    other    completes with "turn N: TEXT", where N counts the messages in its context

`POST /release` lets the slow tasks end, `POST /forget` drops every task,
and `GET /messages` lists what it got.
"""

import asyncio
import base64
from collections import Counter

from a2a.helpers.proto_helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

import agent_base

PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


class Desk(AgentExecutor):
    def __init__(self, link: str) -> None:
        self.link = link
        self.messages: list[dict[str, object]] = []
        self.turns: Counter[str] = Counter()
        self.released = asyncio.Event()

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        self.messages.append(MessageToDict(context.message))
        self.turns[context.context_id] += 1
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        text = context.get_user_input().splitlines()[-1]
        await task.start_work()
        if text == "ask":
            await task.add_artifact([Part(text="a draft")], "draft")
            return await task.requires_input(task.new_agent_message([Part(text="Which one?")]))
        if text == "fail":
            return await task.failed()
        if text == "slow":
            released = self.released
            for number in range(12):
                await task.add_artifact([Part(text=f"line {number}\n\n")], "a", append=number > 0)
            await released.wait()
            await task.add_artifact([Part(text="the end")], "a", append=True, last_chunk=True)
        elif text == "files":
            await task.add_artifact(self.files(), "a")
        else:
            await task.add_artifact([Part(text=f"turn {self.turns[context.context_id]}: {text}")])
        echo = task.new_agent_message([Part(text="turn 1: twice")]) if text == "twice" else None
        return await task.complete(echo)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    def files(self) -> list[Part]:
        return [
            Part(text="Here you are."),
            Part(url=self.link, filename="chart.png", media_type="image/png"),
            Part(raw=b"%PDF", filename="report.pdf", media_type="application/pdf"),
            Part(raw=PIXEL, media_type="image/gif"),
            ParseDict({"data": {"total": "42"}}, Part()),
        ]


async def main() -> None:
    args = agent_base.arguments().parse_args()
    base = f"http://127.0.0.1:{args.port}"
    skill = AgentSkill(id="echo", name="Errands", description="Recites", examples=["Say hello"])
    card = AgentCard(
        name=args.name,
        description="Runs errands",
        version="1.0.0",
        supported_interfaces=[
            AgentInterface(url=f"{base}/rpc", protocol_binding="JSONRPC", protocol_version="1.0")
        ],
        capabilities=AgentCapabilities(streaming=True),
        skills=[skill],
    )
    desk = Desk(f"{base}/chart.png")

    def without_tasks() -> Starlette:
        handler = DefaultRequestHandler(desk, InMemoryTaskStore(), card)
        handlers = (release, forget, messages)
        controls = [Route(f"/{it.__name__}", it, methods=["GET", "POST"]) for it in handlers]
        return Starlette(
            routes=create_agent_card_routes(card)
            + create_jsonrpc_routes(handler, "/rpc")
            + controls
        )

    async def release(_: Request) -> Response:
        desk.released.set()
        desk.released = asyncio.Event()
        return Response()

    async def forget(_: Request) -> Response:
        apps.append(without_tasks())
        return Response()

    async def messages(_: Request) -> Response:
        return JSONResponse(desk.messages)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        await apps[-1](scope, receive, send)

    apps = [without_tasks()]
    await agent_base.serve(app, args)


if __name__ == "__main__":
    asyncio.run(main())
