// Redraws a part of the page in place, so that focus, selection and scrolling outlast a refresh.

import { nodesOf } from "./dom.js";

const HANDLERS = ["onclick", "onchange"];

/** An element is only ever reused for one with the same key. @param {Node} node */
function identity(node) {
  return node instanceof Element ? `${node.nodeName} ${node.getAttribute("data-key")}` : node.nodeName;
}

/** @param {Element} parent @param {import("./dom.js").Child} content */
export function morph(parent, content) {
  const reusable = Map.groupBy(parent.childNodes, identity);
  const wanted = nodesOf(content).map((node) => {
    const old = reusable.get(identity(node))?.shift();
    return old ? update(old, node) : node;
  });
  for (const unused of [...reusable.values()].flat()) unused.remove();
  // Moving an element takes the focus from it.
  const focused = document.activeElement;
  /** @type {Node | null} */
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/** @param {Node} old @param {Node} fresh */
function update(old, fresh) {
  if (old instanceof Element && fresh instanceof Element) {
    for (const name of old.getAttributeNames()) {
      if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    for (const name of HANDLERS) Reflect.set(old, name, Reflect.get(fresh, name));
    morph(old, [...fresh.childNodes]);
  } else if (old.nodeValue !== fresh.nodeValue) {
    old.nodeValue = fresh.nodeValue;
  }
  return old;
}
