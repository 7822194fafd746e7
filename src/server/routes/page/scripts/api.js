// Requests to the proxy, and its refusals in words that say what to do.

import { duration } from "./dom.js";
import { sayOfToken, session } from "./session.js";

// Not the public URL: the page may have been reached by another name.
const base = location.origin + location.pathname.replace(/\/$/, "");

export class Problem extends Error {
  /** @param {string} message @param {string} reason @param {number} [wait] Seconds until it may pass. */
  constructor(message, reason, wait = 0) {
    super(message);
    this.reason = reason;
    this.wait = wait;
    this.mayHaveRun = message.includes("may have run") || message.includes("has run");
  }
}

/** Whatever else is thrown is a connection that broke. @param {unknown} error */
export function problemOf(error) {
  if (error instanceof Problem) return error;
  return new Problem("The proxy cannot be reached. Check your connection, and try again.", "OFFLINE", 2);
}

/** @param {ApiError} error @param {number} [wait] */
export function refusal({ code, message = `The proxy answered ${code}`, details }, wait = 0) {
  const reason = details?.[0]?.reason ?? "";
  const later = wait ? ` Try again in ${duration(wait)}.` : "";
  if (code === 401) return tokenProblem();
  if (reason === "RATE_LIMITED") return new Problem(`There have been too many requests.${later}`, reason, wait);
  if (reason === "NOT_GRANTED" || reason === "SCOPE_MISSING") {
    return new Problem("Your token does not allow this. Ask the operator of this proxy for access.", reason);
  }
  return new Problem(`${message.charAt(0).toUpperCase()}${message.slice(1).replace(/\.$/, "")}.${later}`, reason, wait);
}

function tokenProblem() {
  session.isRefused = Boolean(session.token);
  const message = session.token
    ? "This token is wrong or has expired. Check it, or ask the operator of this proxy for a new one."
    : "Enter a token at the top of the page first.";
  sayOfToken(message);
  return new Problem(message, "UNAUTHENTICATED");
}

/** @param {string} path @param {{ body?: object, signal?: AbortSignal, key?: string }} [options] */
export async function request(path, { body, signal, key } = {}) {
  const { token } = session;
  if (session.isRefused || /[^\x21-\x7e]/.test(token)) throw tokenProblem();
  const headers = {
    "Content-Type": "application/json",
    ...(token && { Authorization: `Bearer ${token}` }),
    ...(key && { "Idempotency-Key": key }),
  };
  const method = body ? "POST" : "GET";
  const response = await fetch(base + path, { method, headers, body: JSON.stringify(body), signal, cache: "no-cache" });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  // The answer is about a token that is no longer in use.
  if (token !== session.token) throw new Problem("The token has changed.", "");
  throw refusal({ ...error, code: response.status }, Number(response.headers.get("Retry-After")) || 0);
}

/** @param {string} path @param {AbortSignal} [signal] */
export const read = async (path, signal) => (await request(path, { signal })).json();

/** @param {Response} response @returns {AsyncGenerator<Reply>} */
export async function* replies(response) {
  if (!response.body || !response.headers.get("Content-Type")?.includes("event-stream")) {
    return yield await response.json();
  }
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = "", chunk; !(chunk = await reader.read()).done; ) {
    const events = (unread + chunk.value).replaceAll("\r\n", "\n").split("\n\n");
    unread = events.pop() ?? "";
    for (const event of events) {
      const data = event.split("\n").filter((line) => line.startsWith("data:"));
      if (data.length) yield JSON.parse(data.map((line) => line.slice(5)).join("\n"));
    }
  }
}
