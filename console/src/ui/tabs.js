// The tabs of a detail page. Each has an address of its own.

import { href } from "../lib/address.js";
import { switcher } from "./parts.js";
import { notFound, view } from "./view.js";

/** @import { Child } from "../lib/dom.js" */

/**
 * @template T
 * @typedef {object} Tab
 * @property {string} name The last part of its address. The first tab has none.
 * @property {string} label
 * @property {() => Child | Promise<Child>} content
 * @property {(subject: T) => string | false} [figure]
 * @property {boolean} [hidden]
 */

/**
 * @template T
 * @param {import("../lib/live.js").Live<T>} subject
 * @param {string[]} path
 * @param {string} current
 * @param {Tab<T>[]} tabs
 */
export async function tabbed(subject, path, current, tabs) {
  const shown = tabs.filter((tab) => !tab.hidden);
  /** @param {T} value */
  const links = (value) =>
    switcher(
      "tabs",
      "Tabs",
      shown.map(({ name, label, figure }) => ({
        label,
        to: href(name ? [...path, name] : path),
        isCurrent: name === current,
        figure: figure?.(value),
      })),
    );
  const { content } = shown.find(({ name }) => name === current) ?? { content: notFound };
  return [view(subject, links, { quiet: true }), await content()];
}
