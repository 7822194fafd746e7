// The sends that wait for this caller's decision. The proxy gives each as plain text, with what is invisible named.

import { problemOf, read, request } from "./api.js";
import { button, byId, duration, element, listItem, pause } from "./dom.js";
import { session } from "./session.js";

const REFRESH_SECS = 2;
const TITLE = document.title;

/** An item is never redrawn or moved, so that a click cannot land on another send. @type {Map<string, PendingItem>} */
const pendingItems = new Map();
let watching = new AbortController();

class PendingItem {
  isOpen = true;
  timeLeft = element("span", "", "wait");
  outcome = element("p");

  /** @param {Pending} pending */
  constructor({ id, caller, agent, fields }) {
    this.id = id;
    const heading = element("p");
    heading.append(element("strong", caller), " to ", element("strong", agent), " · ", this.timeLeft);
    heading.append(element("span", ` · ${id.slice(0, 13)}`, "muted"));
    const parts = element("dl");
    // Left to right, so that the letters stand in the order in which the agent gets them.
    for (const { label, text } of fields) parts.append(element("dt", label), Object.assign(element("dd", text), { dir: "ltr" }));
    this.reason = Object.assign(document.createElement("input"), { placeholder: "Reason (optional)", ariaLabel: "Reason", maxLength: 250 });
    this.controls = element("div", "", "row");
    this.controls.append(this.reason, button("Deny", () => this.decide("deny")), button("Approve", () => this.decide("approve"), "primary"));
    Object.assign(this.outcome, { role: "status", tabIndex: -1 });
    this.node = Object.assign(listItem(heading, parts, this.controls, this.outcome), { dir: "ltr" });
    heading.dir = "ltr";
  }

  /** @param {"approve" | "deny"} decision */
  async decide(decision) {
    if (!this.isOpen) return;
    this.isOpen = false;
    try {
      const { state } = await (await request(`/approvals/${this.id}`, { body: { decision, reason: this.reason.value } })).json();
      const words = { approved: "Approved.", denied: "Denied." }[String(state)];
      this.close(words ?? "Approved. It still waits for the approver of another rule.", decision === "deny" ? "bad" : "good");
    } catch (error) {
      const { reason, message } = problemOf(error);
      if (["ALREADY_DECIDED", "NOT_FOUND"].includes(reason)) return this.close(message, "muted");
      Object.assign(this.outcome, { textContent: message, className: "bad" });
      this.isOpen = true;
    }
  }

  /** @param {string} text @param {string} className */
  close(text, className) {
    Object.assign(this.outcome, { textContent: text, className });
    // Not on the next send's button, where a second Enter would approve it unread.
    if (this.controls.contains(document.activeElement)) this.outcome.focus();
    this.isOpen = false;
    // It keeps its room, or the next send would slide under the pointer.
    this.controls.inert = true;
    this.timeLeft.textContent = "no longer waiting";
    this.node.classList.add("decided");
  }
}

export function closeInbox() {
  watching.abort();
  pendingItems.clear();
  byId("pending").replaceChildren();
  byId("inbox").hidden = !location.hash.startsWith("#/approvals");
  byId("inbox-state").textContent = "Enter the token of an approver to see what waits.";
  document.title = TITLE;
}

export async function watchInbox() {
  closeInbox();
  const { signal } = (watching = new AbortController());
  while (session.token && !session.isRefused && !signal.aborted) {
    try {
      /** @type {Inbox} */
      const inbox = await read("/approvals", signal);
      if (!inbox.is_approver) return void (byId("inbox-state").textContent = "No rule names this token's caller as an approver.");
      showInbox(inbox);
    } catch (error) {
      if (!signal.aborted) byId("inbox-state").textContent = problemOf(error).message;
    }
    await pause(REFRESH_SECS, signal).catch(() => {});
  }
}

/** @param {Inbox} inbox */
function showInbox({ approvals, more }) {
  for (const pending of approvals) {
    const item = pendingItems.get(pending.id) ?? new PendingItem(pending);
    if (!pendingItems.has(pending.id)) byId("pending").append(item.node);
    pendingItems.set(pending.id, item);
    if (item.isOpen) item.timeLeft.textContent = `${duration(pending.seconds_left)} left`;
  }
  for (const item of pendingItems.values()) {
    if (item.isOpen && !approvals.some(({ id }) => id === item.id)) item.close("Decided by another, withdrawn or timed out.", "muted");
  }
  const count = approvals.length + more;
  const summary = count ? `${count} ${count === 1 ? "send waits" : "sends wait"} for your decision.` : "No send waits for your decision.";
  if (byId("inbox-state").textContent !== summary) byId("inbox-state").textContent = summary;
  byId("inbox").hidden = false;
  byId("tidy").hidden = approvals.length === pendingItems.size;
  document.title = count ? `(${count}) ${TITLE}` : TITLE;
}

byId("tidy").onclick = () => {
  for (const { id, node } of [...pendingItems.values()].filter((item) => item.controls.inert)) {
    pendingItems.delete(id);
    node.remove();
  }
  byId("inbox-state").focus();
  byId("tidy").hidden = true;
};
