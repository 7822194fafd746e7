// The chosen agent: its card, its conversation, and how to call it from elsewhere.

import { problemOf, read } from "./api.js";
import { Conversation } from "./conversation.js";
import { button, byId, element } from "./dom.js";
import { offerRecent } from "./recent.js";
import { recall, remember } from "./session.js";

/** @type {Map<string, Conversation>} */
const conversations = new Map();
/** What a reload takes up at each agent: a task, or a send that has had no reply. @type {Map<string, string | Message>} */
const lastTasks = new Map(JSON.parse(recall("tasks") || "[]"));
/** @type {Conversation | undefined} */
let shown;

export const shownAgent = () => shown?.agent;

/** They were another caller's, unless no token was in use. @param {boolean} keepsDraft */
export function dropConversations(keepsDraft) {
  conversations.forEach((conversation) => conversation.call?.abort());
  conversations.clear();
  lastTasks.clear();
  remember("tasks", "");
  byId("conversation").replaceChildren();
  byId("tasks").replaceChildren();
  if (!keepsDraft) byId("message").value = "";
  // Nothing is known of the new token yet, so it has no request to spare.
  if (shown) show({ ...shown.agent, burst: 0 }, byId("message").value);
}

/** @param {Agent} [agent] @param {string} [draft] */
export function show(agent, draft) {
  if (shown) shown.draft = byId("message").value;
  byId("agent").hidden = !agent;
  if (!agent) return void (shown = undefined);
  const known = conversations.get(agent.name);
  present(Object.assign(known ?? new Conversation(agent, update), { agent }, draft && { draft }));
  describe(agent);
  const lastTask = lastTasks.get(agent.name);
  if (!known && lastTask) typeof lastTask === "string" ? shown?.open(lastTask) : shown?.deliver(lastTask);
}

/** @param {Conversation} conversation */
function present(conversation) {
  conversations.set(conversation.agent.name, (shown = conversation));
  byId("message").value = conversation.draft;
  byId("conversation").replaceChildren(conversation.log);
  byId("conversation").scrollTop = byId("conversation").scrollHeight;
  update(conversation);
}

/** @param {string} [taskId] */
function startAnew(taskId) {
  if (!shown) return;
  shown.call?.abort();
  lastTasks.set(shown.agent.name, "");
  remember("tasks", JSON.stringify([...lastTasks]));
  present(Object.assign(new Conversation(shown.agent, update), { draft: byId("message").value }));
  if (taskId) shown.open(taskId);
  else offerRecent(shown.agent, startAnew);
  byId("message").focus();
}

/** @param {Conversation} conversation @param {() => void} [change] */
function update(conversation, change) {
  const { agent, log } = conversation;
  const box = byId("conversation");
  // A reader who has scrolled up stays there.
  const follows = box.scrollHeight - box.scrollTop - box.clientHeight < 24;
  change?.();
  if (conversations.get(agent.name) !== conversation) return;
  const { state, taskId, asks, call, progress } = conversation;
  const last = (call && conversation.unanswered) || taskId;
  if (log.firstChild && lastTasks.get(agent.name) !== last) remember("tasks", JSON.stringify([...lastTasks.set(agent.name, last)]));
  if (conversation !== shown) return;
  byId("state").textContent = state || (call ? "sending" : "");
  byId("state").className = asks ? "wait" : { completed: "good", failed: "bad", rejected: "bad" }[state] ?? "muted";
  byId("progress").textContent = progress.slice(-300);
  byId("send").textContent = asks ? "Answer" : "Send";
  // Not `disabled`, which would drop the focus.
  byId("send").ariaDisabled = String(Boolean(call));
  byId("cancel").hidden = !call && !conversation.isOpen;
  byId("message").placeholder = `${asks ? "Answer" : "Message"} ${agent.name}`;
  if (follows) box.scrollTop = box.scrollHeight;
}

/** @param {Agent} agent */
function describe(agent) {
  const publicUrl = byId("public-url").textContent;
  const url = `${publicUrl}/api/a2a/sessions/${agent.name}/tasks`.replaceAll("'", "%27");
  const streams = agent.streaming ? " \\\n  -H 'Accept: text/event-stream'" : "";
  byId("name").textContent = agent.name;
  byId("description").textContent = agent.description;
  byId("offline").hidden = !agent.offline;
  byId("gate").hidden = !agent.needs_approval;
  byId("skills").replaceChildren(...(agent.skills.length ? agent.skills.flatMap(skillNodes) : [element("dd", "None are listed.")]));
  byId("agent-url").textContent = `${publicUrl}/a2a/${agent.name}/`;
  byId("model").textContent = agent.name;
  byId("card").setAttribute("href", `${publicUrl}/a2a/${agent.name}/.well-known/agent-card.json`);
  byId("card-json").hidden = true;
  byId("curl").textContent =
    `curl -N '${url}' \\\n  -H "Authorization: Bearer $LEGATION_TOKEN"${streams} \\\n  -d '{"message": "Hello"}'`;
  byId("copy").textContent = "Copy";
  offerRecent(agent, startAnew);
}

/** @param {Skill} skill */
function skillNodes({ id, name, description, examples }) {
  const details = element("dd", description);
  const tryIt = (/** @type {string} */ text) => () => Object.assign(byId("message"), { value: text }).focus();
  details.append(...examples.slice(0, 5).map((text) => button(text, tryIt(text), "example")));
  return [element("dt", name || id), details];
}

/** @param {() => Promise<void>} settle Resolves once the list has caught up with what has been typed. */
export function watchPanel(settle) {
  byId("composer").onsubmit = async (event) => {
    event.preventDefault();
    const [conversation, box] = [shown, byId("message")];
    box.focus();
    await settle();
    const text = box.value;
    if (!conversation || conversation !== shown || conversation.call || !text.trim()) return;
    box.value = "";
    byId("conversation").scrollTop = byId("conversation").scrollHeight;
    history.replaceState(null, "", `#${conversation.agent.name}`);
    const isTaken = await conversation.send(text);
    if (isTaken && conversation === shown) offerRecent(conversation.agent, startAnew);
    if (isTaken) return;
    if (conversation === shown) box.value ||= text;
    else conversation.draft ||= text;
  };
  byId("message").onkeydown = (event) => {
    // Enter also confirms a word in an input method.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    byId("send").click();
  };
  byId("cancel").onclick = () => {
    byId("message").focus();
    shown?.cancel();
  };
  byId("anew").onclick = () => startAnew();
  // Following the link would leave the token behind.
  byId("card").onclick = async (event) => {
    event.preventDefault();
    const [conversation, card] = [shown, byId("card-json")];
    if (!card.hidden) return void (card.hidden = true);
    const json = read(`${conversation?.path}/.well-known/agent-card.json`);
    const text = await json.then((it) => JSON.stringify(it, null, 2), (error) => problemOf(error).message);
    if (conversation === shown) Object.assign(card, { textContent: text, hidden: false });
  };
  byId("copy").onclick = async () => {
    getSelection()?.selectAllChildren(byId("curl"));
    // The clipboard needs HTTPS or localhost. Elsewhere the line is left selected.
    await navigator.clipboard?.writeText(byId("curl").textContent ?? "");
    byId("copy").textContent = navigator.clipboard ? "Copied" : "Selected";
  };
}
