// The caller's own recent tasks at the chosen agent.

import { stateOf, textOf } from "./answer.js";
import { problemOf, read } from "./api.js";
import { button, byId, element, listItem, redraw } from "./dom.js";
import { session } from "./session.js";

/** A list spends the rate, also at the agent. With less than this to spare, it waits for a click. */
const MIN_BURST = 30;

let listing = new AbortController();

/** @param {Agent} agent @param {(id: string) => void} open */
export function offerRecent(agent, open) {
  listing.abort();
  byId("recent").hidden = !session.token;
  byId("recent-state").textContent = "";
  byId("tasks").replaceChildren();
  byId("list-tasks").textContent = "Show";
  byId("list-tasks").onclick = () => listRecent(agent, open);
  if (session.token && (agent.burst ?? Infinity) >= MIN_BURST) listRecent(agent, open);
}

/** @param {Agent} agent @param {(id: string) => void} open */
async function listRecent(agent, open) {
  listing.abort();
  const { signal } = (listing = new AbortController());
  byId("list-tasks").textContent = "Refresh";
  try {
    /** @type {{ tasks: Progress[] }} */
    const { tasks } = await read(`/a2a/${agent.name}/tasks?pageSize=10&includeArtifacts=true`, signal);
    byId("recent-state").textContent = tasks.length ? "" : "You have none at this agent.";
    redraw(byId("tasks"), tasks.map((task) => taskItem(task, open)));
  } catch (error) {
    if (!signal.aborted) byId("recent-state").textContent = problemOf(error).message;
  }
}

/** @param {Progress} task @param {(id: string) => void} open */
function taskItem(task, open) {
  const { id = "", history, artifacts, status } = task;
  const words = [history?.[0], artifacts?.[0], status?.message].map((it) => textOf(it?.parts).trim()).find(Boolean);
  const time = status?.timestamp ? ` · ${new Date(status.timestamp).toLocaleString()}` : "";
  const opener = Object.assign(button("", () => open(id)), { value: id });
  opener.append(element("span", (words ?? id).slice(0, 200), "clipped"), element("small", stateOf(task) + time, "muted"));
  return listItem(opener);
}
