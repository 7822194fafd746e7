"""The echo agent on the official Python SDK 1.x. With --compat it also speaks protocol 0.3."""

import argparse

import httpx
from a2a.helpers.proto_helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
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
    SecurityRequirement,
    SecurityScheme,
    StringList,
)
from starlette.applications import Starlette

import agent_base


class Updates:
    def __init__(self, context: RequestContext, queue: EventQueue) -> None:
        self.task = TaskUpdater(queue, context.task_id, context.context_id)

    async def ask(self, text: str) -> None:
        await self.task.requires_input(self.task.new_agent_message([Part(text=text)]))

    async def working(self) -> None:
        await self.task.start_work()

    async def artifact(self, text: str, *, append: bool, last: bool) -> None:
        await self.task.add_artifact([Part(text=text)], "answer", append=append, last_chunk=last)

    async def complete(self) -> None:
        await self.task.complete()


class Echo(AgentExecutor):
    def __init__(self, name: str) -> None:
        self.name = name

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        if context.current_task is None:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updates = Updates(context, event_queue)
        await agent_base.perform(self.name, context.task_id, context.get_user_input(), updates)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def make_card(args: argparse.Namespace, skills: list[str]) -> AgentCard:
    base = f"http://127.0.0.1:{args.port}"
    bearer = SecurityScheme(http_auth_security_scheme=HTTPAuthSecurityScheme(scheme="bearer"))
    return AgentCard(
        name=args.name,
        description="Echo agent on the 1.x SDK",
        version="1.0.0",
        supported_interfaces=[
            AgentInterface(url=base + path, protocol_binding=binding, protocol_version=version)
            for version in (["1.0", "0.3"] if args.compat else ["1.0"])
            for binding, path in [("JSONRPC", "/rpc"), ("HTTP+JSON", "/rest")]
        ],
        capabilities=AgentCapabilities(
            streaming=True, push_notifications=True, extended_agent_card=True
        ),
        security_schemes={agent_base.SCHEME: bearer},
        security_requirements=[SecurityRequirement(schemes={agent_base.SCHEME: StringList()})],
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id=s, name=s, description=f"Does {s}", tags=[s]) for s in skills],
    )


async def may_deliver(url: str) -> bool:
    return agent_base.may_deliver(url)


def main() -> None:
    parser = agent_base.arguments()
    parser.add_argument("--compat", action="store_true")
    args = parser.parse_args()

    card = make_card(args, agent_base.PUBLIC_SKILLS)
    configs = InMemoryPushNotificationConfigStore()
    handler = DefaultRequestHandler(
        agent_executor=Echo(args.name),
        task_store=InMemoryTaskStore(),
        agent_card=card,
        extended_agent_card=make_card(args, agent_base.EXTENDED_SKILLS),
        push_config_store=configs,
        push_sender=BasePushNotificationSender(
            httpx.AsyncClient(trust_env=False), configs, push_url_validator=may_deliver
        ),
    )
    routes = [
        *create_agent_card_routes(card),
        *create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=args.compat),
        *create_rest_routes(handler, path_prefix="/rest", enable_v0_3_compat=args.compat),
    ]
    agent_base.serve(Starlette(routes=routes), args)


if __name__ == "__main__":
    main()
