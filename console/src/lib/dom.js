// Builds elements. Text only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | readonly (Leaf | readonly (Leaf | readonly Leaf[])[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */
/**
 * @template {string} S
 * @typedef {S extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[S] : HTMLElement} OfTag
 */
/**
 * @template {string} S
 * @typedef {S extends `${infer Tag}.${string}` ? OfTag<Tag> : OfTag<S>} OfSelector
 */

/** Control characters but for tab and line feed, and those that reorder text or take no room. */
const UNSEEN = /(?![\t\n]|\r\n)[\p{Cc}\p{Bidi_Control}\u200b\u2060\ufeff]/gu;
const CONTROL_PICTURES = 0x2400;

/** Spells out the characters that would hide, or disguise their neighbours. @param {string} text */
export function visible(text) {
  return text.replace(UNSEEN, (character) => {
    const code = character.charCodeAt(0);
    return code < 0x20 ? String.fromCharCode(CONTROL_PICTURES + code) : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

/** @param {Child} child @returns {Node[]} */
export function nodesOf(child) {
  if (child instanceof Node) return [child];
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (child === false || child === null || child === undefined || child === "") return [];
  return [document.createTextNode(visible(String(child)))];
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {string[]} classes
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, classes, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (typeof value === "boolean" && !name.startsWith("aria-")) element.toggleAttribute(name, value);
    else if (value !== null && value !== undefined) element.setAttribute(name, String(value));
  }
  if (classes.length > 0) element.classList.add(...classes);
  for (const node of children.flatMap(nodesOf)) element.append(node);
  return element;
}

/**
 * @template {string} S
 * @param {S} selector A tag, and its classes after dots.
 * @param {Attributes} [attributes]
 * @param {Child[]} children
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return /** @type {OfSelector<S>} */ (fill(document.createElement(tag), classes, attributes, children));
}

/** As `h`, for a picture. @param {string} selector @param {Attributes} [attributes] @param {Child[]} children */
export function svg(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, attributes, children);
}

let lastId = 0;

export function newId() {
  return `id-${++lastId}`;
}
