// The token, and what else outlasts a reload. Both end with the tab.

import { byId } from "./dom.js";

/** @param {string} key */
export function recall(key) {
  try {
    return sessionStorage.getItem(location.pathname + key) ?? "";
  } catch {
    // The browser's settings forbid storage.
    return "";
  }
}

/** @param {string} key @param {string} value */
export function remember(key, value) {
  try {
    sessionStorage.setItem(location.pathname + key, value);
  } catch {
    // Then a reload forgets it.
  }
}

export const session = { token: recall("token"), isRefused: false };

/** @param {string} text */
export function sayOfToken(text, className = "bad") {
  Object.assign(byId("token-state"), { textContent: text, className });
  byId("token").ariaInvalid = String(Boolean(text) && className === "bad");
}

/** Calls `onchange` once a token is whole: each one that is tried counts against the address. @param {(hadNone: boolean) => void} onchange */
export function watchToken(onchange) {
  const field = byId("token");
  let typed = (field.value = session.token);
  const commit = (isAsked = false) => {
    if (field.value.trim() === session.token && !(isAsked && session.isRefused)) return;
    const hadNone = !session.token || session.isRefused;
    Object.assign(session, { token: field.value.trim(), isRefused: false });
    remember("token", session.token);
    sayOfToken("");
    onchange(hadNone);
  };
  field.addEventListener("input", (/** @type {Event & Partial<InputEvent>} */ event) => {
    const wasPasted = event.inputType === "insertFromPaste" || (event.data ?? field.value.slice(typed.length)).length > 1;
    typed = field.value;
    if (wasPasted || !typed) commit();
    else sayOfToken("Press Enter to use it.", "muted");
  });
  field.onchange = () => commit();
  byId("token-form").onsubmit = (event) => {
    event.preventDefault();
    commit(true);
  };
}
