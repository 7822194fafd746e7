// Cards and replies come from strangers, so they reach the page only through textContent.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @param {string} tag @param {string} [text] @param {string} [className] */
export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className, dir: "auto" });
}

/** @param {string} text @param {() => void} onclick @param {string} [className] */
export function button(text, onclick, className = "") {
  return Object.assign(element("button", text, className), { type: "button", onclick });
}

/** @param {Node[]} children */
export function listItem(...children) {
  const item = document.createElement("li");
  item.append(...children);
  return item;
}

/** Gives the focus to the button with the same value, if one had it. @param {HTMLElement} list @param {Node[]} items */
export function redraw(list, items) {
  const focused = list.querySelector("button:focus")?.getAttribute("value");
  list.replaceChildren(...items);
  [...list.querySelectorAll("button")].find((it) => it.value === focused)?.focus();
}

/** @param {number} seconds @param {AbortSignal} signal @returns {Promise<void>} */
export function pause(seconds, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    setTimeout(resolve, seconds * 1000);
    signal.addEventListener("abort", () => reject(signal.reason), { once: true });
  });
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 120) return `${Math.ceil(seconds)} s`;
  return seconds < 7200 ? `${Math.ceil(seconds / 60)} min` : `${Math.ceil(seconds / 3600)} h`;
}
