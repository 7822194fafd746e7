"""The echo agent on the official Python SDK 1.x. It serves only the bindings that it is given."""

import argparse
import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NoReturn

import grpc
import httpx
from a2a.helpers.proto_helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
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
    a2a_pb2_grpc,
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


class RequireToken(grpc.aio.ServerInterceptor):
    def __init__(self, token: str) -> None:
        self.token = token

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[grpc.RpcMethodHandler]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> grpc.RpcMethodHandler:
        sent = [v for k, v in handler_call_details.invocation_metadata if k == "authorization"]
        if sent == [f"Bearer {self.token}"]:
            return await continuation(handler_call_details)
        # A reply with no message looks the same on the wire for unary and streaming methods.
        return grpc.unary_unary_rpc_method_handler(self.refuse)

    async def refuse(self, request: bytes, context: grpc.aio.ServicerContext) -> NoReturn:
        await context.abort(grpc.StatusCode.UNAUTHENTICATED, "missing or wrong token")


def make_card(args: argparse.Namespace, skills: list[str]) -> AgentCard:
    base = f"http://127.0.0.1:{args.port}"
    urls = {"JSONRPC": f"{base}/rpc", "HTTP+JSON": f"{base}/rest", "GRPC": args.grpc_address}
    bearer = SecurityScheme(http_auth_security_scheme=HTTPAuthSecurityScheme(scheme="bearer"))
    return AgentCard(
        name=args.name,
        description="Echo agent on the 1.x SDK",
        version="1.0.0",
        supported_interfaces=[
            AgentInterface(url=urls[binding], protocol_binding=binding, protocol_version=version)
            for version in (["1.0", "0.3"] if args.compat else ["1.0"])
            for binding in args.bindings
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


@asynccontextmanager
async def serving_grpc(
    handler: DefaultRequestHandler, args: argparse.Namespace
) -> AsyncIterator[None]:
    server = grpc.aio.server(interceptors=[RequireToken(args.token)])
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
    server.add_insecure_port(args.grpc_address)
    await server.start()
    try:
        yield
    finally:
        await server.stop(grace=None)


async def main() -> None:
    parser = agent_base.arguments()
    parser.add_argument("bindings", nargs="+", choices=["JSONRPC", "HTTP+JSON", "GRPC"])
    parser.add_argument("--compat", action="store_true", help="also speak protocol 0.3")
    parser.add_argument("--grpc-address", metavar="HOST:PORT")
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
    routes = create_agent_card_routes(card)
    if "JSONRPC" in args.bindings:
        routes += create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=args.compat)
    if "HTTP+JSON" in args.bindings:
        routes += create_rest_routes(handler, path_prefix="/rest", enable_v0_3_compat=args.compat)
    async with AsyncExitStack() as stack:
        # gRPC starts first, because the harness takes a served card to mean ready.
        if "GRPC" in args.bindings:
            await stack.enter_async_context(serving_grpc(handler, args))
        await agent_base.serve(Starlette(routes=routes), args)


if __name__ == "__main__":
    asyncio.run(main())
