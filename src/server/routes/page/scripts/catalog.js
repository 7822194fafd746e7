// The list of agents, its search, and which one is chosen. The URL's fragment names that one.

import { problemOf, read } from "./api.js";
import { button, byId, element, listItem, redraw } from "./dom.js";
import { closeInbox, watchInbox } from "./inbox.js";
import { dropConversations, show, shownAgent, watchPanel } from "./panel.js";
import { sayOfToken, session, watchToken } from "./session.js";

/** @type {Agent[]} */
let listed = [];
let searching = new AbortController();
let searched = Promise.resolve();
let typingPause = 0;

const wantedName = () => (location.hash.startsWith("#/") ? "" : location.hash.slice(1));
const choices = () => [...byId("agents").querySelectorAll("button")];

/** @param {string} query @param {AbortSignal} signal @returns {Promise<{ agents: Agent[], total: number }>} */
const find = (query, signal) => read(`/agents?limit=1000&q=${encodeURIComponent(query)}`, signal);

/** @param {Agent} [agent] */
function choose(agent, isForced = false) {
  if (isForced || agent?.name !== shownAgent()?.name) show(agent);
  // The list is one stop for Tab, and the arrows move within it.
  const all = choices();
  const chosen = all.find((it) => it.value === agent?.name);
  for (const it of all) Object.assign(it, { ariaCurrent: String(it === chosen), tabIndex: it === (chosen ?? all[0]) ? 0 : -1 });
}

/** @param {Agent} agent */
function pick(agent) {
  if (location.hash !== `#${agent.name}`) history.pushState(null, "", `#${agent.name}`);
  choose(agent);
  byId("message").focus();
}

/** @param {Agent} agent */
function agentItem(agent) {
  const choice = Object.assign(button("", () => pick(agent)), { value: agent.name, dir: "ltr" });
  const tags = agent.tags.slice(0, 6).map((tag) => element("span", tag, "tag"));
  const offline = agent.offline ? [element("span", " offline", "bad")] : [];
  choice.append(element("strong", agent.name), ...offline, element("p", agent.description, "muted clipped"), ...tags);
  return listItem(choice);
}

/** @param {boolean} isNewToken */
async function search(isNewToken) {
  const { signal } = (searching = new AbortController());
  const [query, wanted] = [byId("search").value.trim(), wantedName()];
  try {
    const { agents, total } = await find(query, signal);
    const isWanted = (/** @type {Agent} */ agent) => agent.name === wanted;
    const isCutShort = wanted && !query && agents.length < total;
    const named = agents.find(isWanted) ?? (isCutShort ? (await find(wanted, signal)).agents.find(isWanted) : undefined);
    const count = `${agents.length < total ? `${agents.length} of ` : ""}${total} agent${total === 1 ? "" : "s"}`;
    const lacking = total ? (wanted && !query && !named ? `${count}, but not ${wanted}.` : "") : `No agent ${query ? "matches" : "is listed"}.`;
    const hint = session.token ? "" : " A token may show more.";
    Object.assign(byId("count"), { textContent: lacking ? lacking + hint : count, className: "muted" });
    if (session.token && byId("token").value.trim() === session.token) sayOfToken("The token is accepted.", "good");
    redraw(byId("agents"), (listed = agents).map(agentItem));
    // A message only ever goes to an agent that is listed.
    const stays = agents.find((agent) => !wanted && agent.name === shownAgent()?.name);
    choose(named ?? stays ?? ((query ? total === 1 : !wanted) ? agents[0] : undefined), isNewToken);
    if (query && total === 1) history.replaceState(null, "", `#${agents[0].name}`);
  } catch (error) {
    if (signal.aborted) return;
    const { message, reason, wait } = problemOf(error);
    Object.assign(byId("count"), { textContent: reason === "UNAUTHENTICATED" ? "" : message, className: "bad" });
    if (isNewToken && session.token) sayOfToken(message);
    if (query) choose(undefined);
    if (wait) setTimeout(() => signal.aborted || searchNow(isNewToken), Math.max(wait, 5) * 1000);
  }
}

function searchNow(isNewToken = false) {
  clearTimeout(typingPause);
  typingPause = 0;
  searching.abort();
  return (searched = search(isNewToken));
}

const settle = () => (typingPause ? searchNow() : searched);

byId("search").oninput = () => {
  clearTimeout(typingPause);
  typingPause = setTimeout(searchNow, 250);
};
byId("search").onkeydown = async (event) => {
  if (event.isComposing || !["Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  await settle();
  choices()[0]?.[event.key === "Enter" ? "click" : "focus"]();
};
byId("agents").onkeydown = (event) => {
  const all = choices();
  const at = all.findIndex((it) => it === event.target);
  const next = { ArrowDown: all[at + 1], ArrowUp: all[at - 1] ?? byId("search"), Home: all[0], End: all.at(-1) }[event.key];
  if (next) event.preventDefault();
  next?.focus();
};
addEventListener("popstate", () => {
  const agent = listed.find((it) => `#${it.name}` === location.hash);
  if (agent) return choose(agent);
  byId("search").value = "";
  choose(undefined);
  searchNow();
});
watchPanel(settle);
watchToken(async (hadNone) => {
  dropConversations(hadNone);
  closeInbox();
  await searchNow(true);
  watchInbox();
});
searchNow().then(() => {
  // On a phone, the agent that a link names is below the list.
  if (wantedName()) byId("agent").scrollIntoView({ block: "nearest" });
  watchInbox();
});
