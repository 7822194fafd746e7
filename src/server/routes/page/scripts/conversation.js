// The messages with one agent. A conversation goes on while another is shown.

import { Answer, nodesOf, stateOf, textOf } from "./answer.js";
import { Problem, problemOf, read, refusal, replies, request } from "./api.js";
import { duration, element, pause } from "./dom.js";

const UNDER_WAY = ["submitted", "working"];
const ASKING = ["input required", "auth required"];
/** A stream that ends for one of these leaves its task running. */
const CUTS = ["OFFLINE", "UPSTREAM_TIMEOUT", "UPSTREAM_INVALID", "SHUTTING_DOWN"];
const MAX_POLL_SECS = 30;
/** For a task that ends without a word. @type {Record<string, string>} */
const SILENT_ENDS = {
  completed: "The agent completed the task without an answer.",
  failed: "The task failed, and the agent gave no reason.",
  rejected: "The agent rejected the task, and gave no reason.",
  canceled: "The task was cancelled.",
};

export class Conversation {
  log = element("div", "", "bubbles");
  answer = new Answer(() => this.say(""));
  draft = "";
  taskId = "";
  contextId = "";
  state = "";
  /** What the agent says while it works, or why the page waits. */
  progress = "";
  /** Set while a reply is awaited. @type {AbortController | undefined} */
  call;
  /** A send that has had no reply. Its id is its key, so sending it again cannot run it twice. @type {Message | undefined} */
  unanswered;

  /** @param {Agent} agent @param {(conversation: Conversation, change?: () => void) => void} update Makes a change, and shows it. */
  constructor(agent, update) {
    this.agent = agent;
    this.update = update;
    this.path = `/a2a/${agent.name}`;
  }

  get asks() {
    return ASKING.includes(this.state);
  }

  get isOpen() {
    return this.asks || UNDER_WAY.includes(this.state);
  }

  get taskPath() {
    return `${this.path}/tasks/${encodeURIComponent(this.taskId)}`;
  }

  /** Returns whether it may have reached the agent. @param {string} text */
  send(text) {
    if (this.unanswered && textOf(this.unanswered.parts) === text) return this.deliver(this.unanswered);
    if (!this.asks) this.forgetTask();
    return this.deliver({
      messageId: crypto.getRandomValues(new Uint32Array(4)).join("-"),
      role: "ROLE_USER",
      parts: [{ text }],
      taskId: this.taskId || undefined,
      // An agent that only answers a send may refuse even the context that it gave.
      contextId: ((this.agent.streaming || this.taskId) && this.contextId) || undefined,
    });
  }

  /** @param {Message} message */
  async deliver(message) {
    this.unanswered = message;
    const [bubble, asked] = [this.say(textOf(message.parts), "own"), this.state];
    let isTaken = true;
    await this.attend(async (signal) => {
      this.state = "";
      // The proxy streams a send that it holds, whatever the agent can.
      const streams = this.agent.streaming || Boolean(this.agent.needs_approval);
      try {
        const options = { body: { message }, signal, key: message.messageId };
        const response = await request(`${this.path}/message:${streams ? "stream" : "send"}`, options);
        this.unanswered = undefined;
        await this.takeAll(response, streams && Boolean(asked));
      } catch (error) {
        const { reason, mayHaveRun } = problemOf(error);
        if (this.state && CUTS.includes(reason)) return;
        if (reason !== "OFFLINE" || signal.aborted) this.unanswered = undefined;
        isTaken = Boolean(this.state) || mayHaveRun || signal.aborted;
        if (!isTaken) this.state = asked;
        bubble.classList.toggle("unsent", !isTaken);
        throw error;
      }
    });
    return isTaken;
  }

  /** Takes up a task from before. @param {string} id */
  open(id) {
    return this.attend(async (signal) => {
      this.taskId = id;
      /** @type {Progress} */
      const task = await read(this.taskPath, signal);
      const history = task.history ?? [];
      history.forEach(({ role, parts = [] }, at) => {
        if (role === "ROLE_USER") this.say("", "own").append(...nodesOf(parts));
        // What the user answered was a question, and the rest only progress.
        else if (history[at + 1]?.role === "ROLE_USER") this.answer.addMessage({ parts });
      });
      this.take({ task });
    });
  }

  async cancel() {
    try {
      if (this.taskId) this.take({ task: await (await request(`${this.taskPath}:cancel`, { body: {} })).json() });
      else this.say("Stopped waiting. The agent may still do the work.", "muted");
      if (!UNDER_WAY.includes(this.state)) this.call?.abort();
    } catch (error) {
      this.explain(problemOf(error));
    }
  }

  /** Does `start`, and then follows the task until it ends or asks. @param {(signal: AbortSignal) => Promise<void>} start */
  async attend(start) {
    const call = (this.call = new AbortController());
    this.update(this);
    try {
      await start(call.signal);
      await this.follow(call.signal);
    } catch (error) {
      if (!call.signal.aborted) this.explain(problemOf(error));
    }
    call.abort();
    this.call = undefined;
    this.progress = "";
    this.update(this);
  }

  /** Every request spends the caller's rate, so it subscribes where it can, and polls ever more rarely. @param {AbortSignal} signal */
  async follow(signal) {
    let subscribes = this.agent.streaming;
    for (let wait = 0.5; this.taskId && (!this.state || UNDER_WAY.includes(this.state)); ) {
      await pause(wait, signal);
      wait = Math.min(wait * 2, MAX_POLL_SECS);
      try {
        if (subscribes) await this.takeAll(await request(`${this.taskPath}:subscribe`, { signal }), false);
        else this.take({ task: await read(this.taskPath, signal) });
        subscribes = !subscribes && this.agent.streaming;
      } catch (error) {
        const problem = problemOf(error);
        // A task that has ended takes no subscription.
        if (subscribes && problem.reason !== "RATE_LIMITED" && !signal.aborted) subscribes = false;
        else if (!problem.wait || signal.aborted) throw problem;
        else {
          wait = problem.reason === "RATE_LIMITED" ? problem.wait : Math.max(problem.wait, wait);
          const why = problem.reason === "OFFLINE" ? "The proxy cannot be reached" : "The proxy asks the page to wait";
          this.update(this, () => (this.progress = `${why}. It looks again in ${duration(wait)}.`));
        }
      }
    }
  }

  /** The stream of an answer may open with the task as it was: still asking. @param {Response} response @param {boolean} answers */
  async takeAll(response, answers) {
    for await (const reply of replies(response)) {
      const isStale = answers && ASKING.includes(stateOf(reply.task));
      this.take(isStale ? { task: { ...reply.task, status: { state: "TASK_STATE_WORKING" } } } : reply);
      answers = false;
      // Some agents keep the stream open while they wait.
      if (this.asks) return;
    }
  }

  /** @param {Reply} reply */
  take(reply) {
    if (reply.error) throw refusal(reply.error);
    this.update(this, () => {
      const progress = reply.task ?? reply.statusUpdate ?? reply.artifactUpdate ?? {};
      const [message, before] = [reply.message ?? progress.status?.message, this.state];
      this.taskId = progress.id ?? progress.taskId ?? this.taskId;
      this.contextId = progress.contextId ?? message?.contextId ?? this.contextId;
      this.state = stateOf(progress) || (reply.message ? "completed" : before || "working");
      for (const artifact of progress.artifacts ?? (progress.artifact ? [progress.artifact] : [])) {
        this.answer.addArtifact(artifact, progress.append);
      }
      if (UNDER_WAY.includes(this.state)) this.progress = message ? textOf(message.parts) : before === "submitted" ? "" : this.progress;
      else if (this.state !== before) this.showEnd(message);
    });
  }

  /** @param {Message} [message] */
  showEnd(message) {
    const hasFailed = ["failed", "rejected"].includes(this.state);
    const bubble = this.answer.addMessage(message);
    if (hasFailed) bubble?.classList.add("bad");
    if (bubble || (this.state === "completed" && !this.answer.isEmpty)) return;
    if (this.answer.isEmpty && this.progress) this.say(this.progress);
    if (this.state === "completed" && this.progress) return;
    this.say(SILENT_ENDS[this.state] ?? "The agent waits for your answer.", hasFailed ? "bad" : "muted");
  }

  /** @param {Problem} problem */
  explain({ reason, message }) {
    const isGone = ["TASK_NOT_FOUND", "CONTEXT_DENIED"].includes(reason);
    // The task has ended since it asked.
    const hasEnded = this.asks && ["UNSUPPORTED_OPERATION", "TASK_NOT_CANCELABLE", "INVALID_PARAMS"].includes(reason);
    if (isGone || hasEnded) this.forgetTask();
    if (isGone) this.contextId = "";
    if (isGone) this.call?.abort();
    const anew = isGone || hasEnded ? " Your next message starts a new one." : "";
    this.say((isGone ? "The agent no longer has this task." : message) + anew, "bad");
  }

  forgetTask() {
    this.taskId = this.state = "";
    this.answer = new Answer(() => this.say(""));
  }

  /** @param {string} text */
  say(text, className = "") {
    const bubble = element("p", text, className);
    this.update(this, () => this.log.append(bubble));
    return bubble;
  }
}
