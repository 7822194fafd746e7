"""Calls the agent `echo` with Agno. docs/how-to/frameworks.md shows the lines below."""

import asyncio
import os

from agno.client.a2a import A2AClient

echo = A2AClient(f"{os.environ['LEGATION_URL']}/a2a/echo")
headers = {"Authorization": f"Bearer {os.environ['LEGATION_TOKEN']}"}


async def main() -> None:
    print((await echo.send_message("hello", headers=headers)).content)

    async for event in echo.stream_message("hello", headers=headers):
        if event.is_content:
            print(event.content, end="")


asyncio.run(main())
