"""Runs each test once for every route, client and agent that it applies to."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import httpx
import pytest

from harness import PATIENCE_SECS, matrix, routes
from harness.client import Client
from harness.matrix import AgentSpec, ClientSpec
from harness.routes import Route
from harness.servers import free_port, running


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "route" not in metafunc.fixturenames:
        return
    marks = {mark.name: mark.args for mark in metafunc.definition.iter_markers()}
    cases = matrix.combinations(
        marks.get("routes", matrix.ROUTES), marks.get("needs", ()), every_pair="every_pair" in marks
    )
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
def drivers() -> Iterator[dict[ClientSpec, httpx.Client]]:
    with ExitStack() as stack:
        started = {}
        for sdk in matrix.CLIENTS:
            port = free_port()
            url = f"http://127.0.0.1:{port}"
            stack.enter_context(running([*sdk.driver, "--port", str(port)], f"{url}/ready"))
            started[sdk] = stack.enter_context(
                # No keep-alive: a driver may close an idle connection just as it is reused.
                httpx.Client(
                    base_url=url,
                    headers={"Connection": "close"},
                    timeout=PATIENCE_SECS,
                    trust_env=False,
                )
            )
        yield started


@pytest.fixture
def route(request: pytest.FixtureRequest) -> Route:
    return request.getfixturevalue(request.param)


@pytest.fixture
def client(
    drivers: dict[ClientSpec, httpx.Client], route: Route, sdk: ClientSpec, agent: AgentSpec
) -> Client:
    return Client(drivers[sdk], route.urls[agent.name], sdk.binding, route.token)


@pytest.fixture
def release(direct: Route, agent: AgentSpec) -> Callable[[str], None]:
    """Lets a `hold` or `tick` task finish."""

    def post(task_id: str) -> None:
        url = f"{direct.urls[agent.name]}/release/{task_id}"
        httpx.post(url, timeout=PATIENCE_SECS, trust_env=False).raise_for_status()

    return post
