"""Runs each test once for every route, client and agent that it applies to."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import httpx
import pytest
from playwright.sync_api import Browser

from harness import matrix, routes
from harness.browser import chromium
from harness.client import Client
from harness.desk import Desk
from harness.desk import desk as running_desk
from harness.matrix import AgentSpec, ClientSpec, Command
from harness.routes import Route
from harness.servers import driver, http_client


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "route" not in metafunc.fixturenames:
        return
    marks = {mark.name: mark.args for mark in metafunc.definition.iter_markers()}
    cases = matrix.combinations(marks.get("routes", matrix.ROUTES), marks.get("needs", ()))
    metafunc.parametrize(
        ("route", "sdk", "agent"),
        [pytest.param(r, sdk, agent, id=f"{r}-{sdk.name}-{agent.name}") for r, sdk, agent in cases],
        indirect=["route"],
    )


@pytest.fixture(scope="session")
def direct() -> Iterator[Route]:
    with routes.direct() as route:
        yield route


@pytest.fixture(scope="session")
def proxied(direct: Route, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Route]:
    with routes.proxied(direct, tmp_path_factory.mktemp("proxied")) as route:
        yield route


@pytest.fixture(scope="session")
def chained(proxied: Route, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Route]:
    with routes.chained(proxied, tmp_path_factory.mktemp("chained")) as route:
        yield route


@pytest.fixture(scope="session")
def fleet(direct: Route, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Route]:
    with routes.fleet(direct, tmp_path_factory.mktemp("fleet")) as route:
        yield route


@pytest.fixture(scope="session")
def linked(direct: Route, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Route]:
    with routes.linked(direct, tmp_path_factory.mktemp("linked")) as route:
        yield route


@pytest.fixture(scope="session")
def linked_nginx(direct: Route, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Route]:
    with routes.linked_nginx(direct, tmp_path_factory.mktemp("linked_nginx")) as route:
        yield route


@pytest.fixture(scope="session")
def linked_fleet(direct: Route, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Route]:
    with routes.linked_fleet(direct, tmp_path_factory.mktemp("linked_fleet")) as route:
        yield route


@pytest.fixture(scope="session")
def drivers() -> Iterator[dict[Command, httpx.Client]]:
    with ExitStack() as stack:
        commands = {sdk.driver for sdk in matrix.CLIENTS}
        yield {command: stack.enter_context(driver(command)) for command in commands}


@pytest.fixture(scope="session")
def http() -> Iterator[httpx.Client]:
    with http_client() as client:
        yield client


@pytest.fixture(scope="session")
def desk() -> Iterator[Desk]:
    with running_desk() as agent:
        yield agent


# Not for the session: Playwright runs an event loop, beside which `asyncio.run` fails.
@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with chromium() as running:
        yield running


@pytest.fixture
def route(request: pytest.FixtureRequest) -> Route:
    return request.getfixturevalue(request.param)


@pytest.fixture
def client(
    drivers: dict[Command, httpx.Client], route: Route, sdk: ClientSpec, agent: AgentSpec
) -> Client:
    return Client(drivers[sdk.driver], route.urls[agent.name], sdk.binding, route.token)


@pytest.fixture
def release(http: httpx.Client, direct: Route, agent: AgentSpec) -> Callable[[str], None]:
    """Lets a `hold` or `tick` task finish."""

    def post(task_id: str) -> None:
        http.post(f"{direct.urls[agent.name]}/release/{task_id}").raise_for_status()

    return post
