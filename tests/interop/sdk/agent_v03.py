"""The echo agent on the official Python SDK 0.3."""

import argparse
import asyncio

import httpx
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentInterface,
    AgentSkill,
    HTTPAuthSecurityScheme,
    Part,
    SecurityScheme,
    TextPart,
)
from a2a.utils import new_task

import agent_base


class Updates:
    def __init__(self, context: RequestContext, queue: EventQueue) -> None:
        self.task = TaskUpdater(queue, context.task_id, context.context_id)

    async def ask(self, text: str) -> None:
        await self.task.requires_input(self.task.new_agent_message(parts(text)), final=True)

    async def working(self) -> None:
        await self.task.start_work()

    async def artifact(self, text: str, *, append: bool, last: bool) -> None:
        await self.task.add_artifact(parts(text), "answer", append=append, last_chunk=last)

    async def complete(self) -> None:
        await self.task.complete()


class Echo(AgentExecutor):
    def __init__(self, name: str) -> None:
        self.name = name

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        if context.current_task is None:
            await event_queue.enqueue_event(new_task(context.message))
        updates = Updates(context, event_queue)
        await agent_base.perform(self.name, context.task_id, context.get_user_input(), updates)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def parts(text: str) -> list[Part]:
    return [Part(root=TextPart(text=text))]


def make_card(args: argparse.Namespace, skills: list[str]) -> AgentCard:
    base = f"http://127.0.0.1:{args.port}"
    bearer = SecurityScheme(root=HTTPAuthSecurityScheme(scheme="bearer"))
    return AgentCard(
        name=args.name,
        description="Echo agent on the 0.3 SDK",
        version="1.0.0",
        url=f"{base}/rpc",
        preferred_transport="JSONRPC",
        additional_interfaces=[
            AgentInterface(url=f"{base}/rpc", transport="JSONRPC"),
            AgentInterface(url=f"{base}/rest", transport="HTTP+JSON"),
        ],
        capabilities=AgentCapabilities(streaming=True, push_notifications=True),
        supports_authenticated_extended_card=True,
        security_schemes={agent_base.SCHEME: bearer},
        security=[{agent_base.SCHEME: []}],
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id=s, name=s, description=f"Does {s}", tags=[s]) for s in skills],
    )


async def vet_webhook(request: httpx.Request) -> None:
    if not agent_base.may_deliver(str(request.url)):
        raise ValueError(f"this agent does not deliver to {request.url}")


def main() -> None:
    args = agent_base.arguments().parse_args()

    card = make_card(args, agent_base.PUBLIC_SKILLS)
    extended = make_card(args, agent_base.EXTENDED_SKILLS)
    configs = InMemoryPushNotificationConfigStore()
    webhooks = httpx.AsyncClient(trust_env=False, event_hooks={"request": [vet_webhook]})
    handler = DefaultRequestHandler(
        agent_executor=Echo(args.name),
        task_store=InMemoryTaskStore(),
        push_config_store=configs,
        push_sender=BasePushNotificationSender(webhooks, configs),
    )
    app = A2AStarletteApplication(card, handler, extended_agent_card=extended).build(rpc_url="/rpc")
    rest = A2ARESTFastAPIApplication(card, handler, extended_agent_card=extended).build()
    app.mount("/rest", rest)
    asyncio.run(agent_base.serve(app, args))


if __name__ == "__main__":
    main()
