// Keeps the status page current. Only what has changed is replaced, and nothing that is selected or has the focus.

const REFRESH_SECS = 10;

/** @param {Node} node */
const isInUse = (node) =>
  (getSelection()?.isCollapsed === false && Boolean(getSelection()?.containsNode(node, true))) ||
  node.contains(document.activeElement);

/** @param {ChildNode} old @param {ChildNode} next */
function merge(old, next) {
  if (old.isEqualNode(next)) return;
  if (!(old instanceof Element) || !old.cloneNode().isEqualNode(next.cloneNode())) {
    if (!isInUse(old)) old.replaceWith(next);
    return;
  }
  const [before, after] = [[...old.childNodes], [...next.childNodes]];
  before.forEach((child, at) => (after[at] ? merge(child, after[at]) : isInUse(child) || child.remove()));
  old.append(...after.slice(before.length));
}

function refresh() {
  // Unlike `fetch`, this parses a document without a way for text to become one.
  const request = Object.assign(new XMLHttpRequest(), { responseType: "document", timeout: REFRESH_SECS * 1000 });
  request.onloadend = () => {
    const [old, next] = [document, request.responseXML].map((page) => page?.getElementById("status"));
    if (old && next) merge(old, next);
    document.getElementById("stale")?.toggleAttribute("hidden", Boolean(next));
    setTimeout(refresh, REFRESH_SECS * 1000);
  };
  request.open("GET", location.pathname);
  request.send();
}

setTimeout(refresh, REFRESH_SECS * 1000);
