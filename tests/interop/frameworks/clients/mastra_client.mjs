// Calls the agent `echo` with Mastra. docs/how-to/frameworks.md shows the lines below.

import { A2AAgent } from "@mastra/core/a2a";

const echo = new A2AAgent({
  url: `${process.env.LEGATION_URL}/a2a/echo`,
  headers: { Authorization: `Bearer ${process.env.LEGATION_TOKEN}` },
});

console.log((await echo.generate("hello")).text);
console.log(await (await echo.stream("hello")).text);
