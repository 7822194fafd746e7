// Shows a task's answer by the rules of a2a/model/answer.rs: its artifacts, then its last status message, each piece once.

import { element } from "./dom.js";

/** @param {Progress} [progress] */
export const stateOf = (progress) =>
  progress?.status?.state?.replace("TASK_STATE_", "").replace("_", " ").toLowerCase() ?? "";

/** @param {Part[]} [parts] */
export const textOf = (parts = []) => parts.map((part) => part.text ?? part.filename ?? "").join(" ");

/** White space does not count: agents add it when they join pieces. @param {Part[]} parts */
const essence = (parts) =>
  parts.map((part) => part.text ?? part.raw ?? part.url ?? JSON.stringify(part.data) ?? "").join("").replace(/\s/g, "");

export class Answer {
  /** @type {Map<string, { essence: string, cameInPieces: boolean, texts: string[], bubble?: HTMLElement }>} */
  artifacts = new Map();

  /** @param {() => HTMLElement} addBubble */
  constructor(addBubble) {
    this.addBubble = addBubble;
  }

  get isEmpty() {
    return ![...this.artifacts.values()].some((it) => it.bubble);
  }

  /** @param {Artifact} artifact */
  addArtifact({ artifactId, parts = [] }, appends = false) {
    const known = this.artifacts.get(artifactId) ?? { essence: "", cameInPieces: false, texts: [] };
    this.artifacts.set(artifactId, known);
    const added = essence(parts);
    // Some agents stream under one id, and send the whole under another.
    if (!appends && (known.bubble ? added === known.essence : this.hasShown(added, true))) return;
    known.bubble ??= this.addBubble();
    if (!appends) known.bubble.replaceChildren();
    known.bubble.append(...nodesOf(parts));
    known.cameInPieces ||= appends || (Boolean(known.essence) && added.startsWith(known.essence));
    known.essence = appends ? known.essence + added : added;
    known.texts = appends ? [] : parts.map((part) => essence([part]));
  }

  /** Returns its bubble, unless it has nothing new. @param {Message} [message] */
  addMessage(message) {
    const parts = message?.parts ?? [];
    if (this.hasShown(essence(parts), false)) return undefined;
    const bubble = this.addBubble();
    bubble.append(...nodesOf(parts));
    return bubble;
  }

  /** @param {string} text @param {boolean} onlyPieces */
  hasShown(text, onlyPieces) {
    const counted = [...this.artifacts.values()].filter((it) => it.cameInPieces || !onlyPieces);
    const wholes = counted.map((it) => it.essence);
    return ["", wholes.join(""), ...wholes, ...(onlyPieces ? [] : counted.flatMap((it) => it.texts))].includes(text);
  }
}

/** @param {Part[]} parts @returns {(Node | string)[]} */
export function nodesOf(parts) {
  // An agent may store a streamed text as a part for each piece, which shows at the seams.
  const seams = parts.slice(1).map((part, at) => (parts[at].text?.slice(-1) ?? "") + (part.text?.[0] ?? ""));
  const runsOn = seams.some((seam) => seam.length === 2 && (/\s/.test(seam) || /^(?:(?![\0-\u0e00])\p{L}){2}$/u.test(seam)));
  return parts.flatMap(/** @returns {(Node | string)[]} */ (part, at) => {
    if (part.text !== undefined) return at && !runsOn && parts[at - 1].text !== undefined ? ["\n", part.text] : [part.text];
    return "data" in part ? [element("code", JSON.stringify(part.data, null, 2), "part")] : fileNodes(part);
  });
}

/** A URL is only ever a link, so that nothing is fetched without a click. @param {Part} part @returns {Node[]} */
function fileNodes({ raw, url = "", filename, mediaType = "" }) {
  const inline = url.match(/^data:([^,;]*)[^,]*;base64,(.*)$/s);
  if (inline) return fileNodes({ raw: inline[2], filename, mediaType: inline[1] });
  if (raw === undefined) {
    const label = filename ? `${filename} (${url})` : url;
    if (!/^https?:\/\//i.test(url)) return [element("span", `File: ${label}`, "part")];
    return [Object.assign(element("a", label, "part"), { href: url, target: "_blank", rel: "noopener noreferrer" })];
  }
  const bytes = raw.replaceAll("-", "+").replaceAll("_", "/");
  // With this type, a browser saves it and never shows it.
  const href = `data:application/octet-stream;base64,${bytes}`;
  const download = Object.assign(element("a", `Download ${filename || "the file"}`, "part"), { href, download: filename ?? "" });
  if (!/^image\/(png|jpeg|gif|webp)$/i.test(mediaType)) return [download];
  const src = `data:${mediaType};base64,${bytes}`;
  return [Object.assign(element("img", "", "part"), { src, alt: filename || "A picture from the agent" }), download];
}
