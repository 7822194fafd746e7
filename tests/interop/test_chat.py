"""The chat front, driven by the official OpenAI client."""

import json
import threading
from collections.abc import Iterator

import openai
import pytest
from openai.types.chat import ChatCompletionMessageParam

from harness import PATIENCE_SECS, routes
from harness.desk import Desk
from harness.routes import Route

TOKEN = "token-for-the-chat"


@pytest.fixture(scope="module")
def chat(
    direct: Route, desk: Desk, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[openai.OpenAI]:
    sources = routes.agent_tables(direct) + desk.table()
    with routes.legation(sources, TOKEN, tmp_path_factory.mktemp("chat")) as (base, _):
        http = openai.DefaultHttpxClient(trust_env=False)
        yield openai.OpenAI(
            base_url=f"{base}/v1", api_key=TOKEN, timeout=PATIENCE_SECS, http_client=http
        )


def say(
    chat: openai.OpenAI,
    history: list[ChatCompletionMessageParam],
    text: str,
    streams: bool,
    model: str = "desk",
) -> str:
    history.append({"role": "user", "content": text})
    if streams:
        with chat.chat.completions.stream(model=model, messages=history) as stream:
            [choice] = stream.get_final_completion().choices
    else:
        [choice] = chat.chat.completions.create(model=model, messages=history).choices
    assert (choice.message.role, choice.finish_reason) == ("assistant", "stop")
    history.append({"role": "assistant", "content": choice.message.content})
    return choice.message.content or ""


def test_each_agent_is_a_model(chat: openai.OpenAI, direct: Route) -> None:
    assert {model.id for model in chat.models.list()} == {"desk", *direct.urls}
    assert chat.models.retrieve("desk").id == "desk"
    with pytest.raises(openai.NotFoundError):
        say(chat, [], "hi", streams=False, model="gpt-4o")
    with pytest.raises(openai.AuthenticationError):
        chat.with_options(api_key="wrong").models.list()


@pytest.mark.parametrize("streams", [False, True])
def test_an_agent_of_each_dialect_asks_and_is_answered(
    chat: openai.OpenAI, direct: Route, streams: bool
) -> None:
    for name in direct.urls:
        history: list[ChatCompletionMessageParam] = []
        assert say(chat, history, "ask", streams, name) == "say more"
        assert say(chat, history, "more", streams, name) == f"{name}: more"


@pytest.mark.parametrize("streams", [False, True])
def test_three_turns_with_a_question_share_one_context(
    chat: openai.OpenAI, desk: Desk, streams: bool
) -> None:
    history: list[ChatCompletionMessageParam] = []
    answers = [say(chat, history, text, streams) for text in ("hello", "ask", "the red one")]
    assert answers == ["turn 1: hello", "a draft\nWhich one?", "turn 3: the red one"]
    first, asking, answering = desk.messages()[-3:]
    assert answering["parts"] == [{"text": "the red one"}]
    assert first["taskId"] != asking["taskId"] == answering["taskId"]


@pytest.mark.parametrize("streams", [False, True])
def test_text_files_and_data_arrive_once(chat: openai.OpenAI, desk: Desk, streams: bool) -> None:
    assert say(chat, [], "twice", streams) == "turn 1: twice"
    text, link, document, picture, data = say(chat, [], "files", streams).splitlines()
    assert (text, link) == ("Here you are.", f"[chart.png]({desk.url}/chart.png)")
    assert document == "[report.pdf](data:application/pdf;base64,JVBERg==)"
    assert picture.startswith("![file](data:image/gif;base64,R0lGOD")
    assert json.loads(data) == {"total": "42"}


def test_the_users_files_reach_the_agent(chat: openai.OpenAI, desk: Desk) -> None:
    document = {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERg=="}
    content = [
        {"type": "text", "text": "look"},
        {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
        {"type": "file", "file": document},
    ]
    chat.chat.completions.create(model="desk", messages=[{"role": "user", "content": content}])
    assert desk.messages()[-1]["parts"] == [
        {"text": "look"},
        {"url": "https://example.com/a.png"},
        {"raw": "JVBERg==", "mediaType": "application/pdf", "filename": "a.pdf"},
    ]


@pytest.mark.parametrize("streams", [False, True])
def test_a_failed_task_is_an_error_that_is_not_retried(
    chat: openai.OpenAI, desk: Desk, streams: bool
) -> None:
    before = len(desk.messages())
    with pytest.raises(openai.InternalServerError, match="the task ended as failed") as raised:
        say(chat, [], "fail", streams)
    assert raised.value.response.headers["x-should-retry"] == "false"
    assert len(desk.messages()) == before + 1


def test_the_clients_own_retries_collect_the_first_outcome(chat: openai.OpenAI, desk: Desk) -> None:
    before, tries = len(desk.messages()), []

    def note(request: object) -> None:
        tries.append(request)
        if len(tries) == 3:
            threading.Timer(0.2, desk.release).start()

    http = openai.DefaultHttpxClient(trust_env=False, event_hooks={"request": [note]})
    impatient = chat.with_options(timeout=0.7, max_retries=8, http_client=http)
    assert say(impatient, [], "slow", streams=False).endswith("the end")
    assert (len(tries) >= 3, len(desk.messages())) == (True, before + 1)
