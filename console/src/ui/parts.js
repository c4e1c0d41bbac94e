// The small pieces that pages are made of.

import { exchangeName, href } from "../lib/address.js";
import { h, svg, visible } from "../lib/dom.js";
import { plain } from "../lib/format.js";
import { icon } from "./icons.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Icon } from "./icons.js" */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/**
 * @param {string} label
 * @param {(event: Event) => unknown} action
 * @param {{icon?: Icon, kind?: string, refusal?: string | false, name?: string}} [options]
 *   With a `refusal` it does nothing, but stays within the keyboard's reach to say why.
 *   `name` tells a screen reader which of many like buttons this is.
 */
export function button(label, action, { icon: picture, kind, refusal, name } = {}) {
  return h(
    "button.button",
    {
      type: "button",
      class: kind,
      "aria-label": name,
      "aria-disabled": refusal ? true : null,
      title: refusal || (label ? null : name),
      onclick: (event) => refusal || action(event),
    },
    picture && icon(picture),
    label,
  );
}

/** @param {string} label @param {string} address @param {{icon?: Icon, kind?: string, download?: string}} [options] */
export function linkButton(label, address, { icon: picture, kind, download } = {}) {
  return h("a.button", { href: address, class: kind, download }, picture && icon(picture), label);
}

/** @param {Child} text @param {string[]} path @param {import("../lib/address.js").Query} [query] */
export function link(text, path, query) {
  return h("a", { href: href(path, query) }, text);
}

/** @param {string} vhost @param {string} name */
export function queueLink(vhost, name) {
  return link(name, ["queues", vhost, name]);
}

/** @param {string} vhost @param {string} name */
export function exchangeLink(vhost, name) {
  return link(name || "(default)", ["exchanges", vhost, exchangeName(name)]);
}

/** @param {Child} text @param {Tone} [tone] @param {string} [title] */
export function badge(text, tone = "plain", title) {
  return h("span.badge", { class: tone, title }, text);
}

/** A state, with a coloured dot. @param {string} text @param {Tone} tone */
export function status(text, tone) {
  return h("span.status", { class: tone }, text);
}

/** @param {Child} text */
export function muted(text) {
  return h("span.muted", {}, text);
}

/** @param {string} text */
export function code(text) {
  return text === "" ? muted("(empty)") : h("code", {}, text);
}

/** @param {Child[]} children */
export function row(...children) {
  return h("div.row", {}, ...children);
}

/**
 * @param {string} title
 * @param {{parent?: [string, string[]], about?: Child, actions?: Child}} [options]
 */
export function pageHeader(title, { parent, about, actions } = {}) {
  document.title = `${visible(title)} · Leveret`;
  return h(
    "header.page-header",
    {},
    h(
      "div.page-title",
      {},
      parent && h("div.crumb", {}, link(...parent), icon("chevron")),
      h("h1", {}, title),
      about && h("div.about", {}, about),
    ),
    actions && row(actions),
  );
}

/** @param {string | null} title @param {Child} content @param {Child} [actions] */
export function card(title, content, actions) {
  return h("section.card", {}, title && h("header", {}, h("h2", {}, title), actions && row(actions)), content);
}

/** Figures side by side. @param {{label: string, value: string, note?: Child, tone?: Tone | false, to?: string}[]} figures */
export function tiles(figures) {
  return h(
    "div.tiles",
    {},
    figures.map(({ label, value, note, tone, to }) =>
      h(
        to ? "a.tile" : "div.tile",
        { href: to, class: tone || null },
        h("span.label", {}, label),
        h("span.value", {}, value),
        h("span.note", {}, note),
      ),
    ),
  );
}

/** Leaves out the facts without a value. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    {},
    known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** Arguments or headers, on one line. @param {import("../lib/types.js").Fields} table */
export function fieldList(table) {
  const entries = Object.entries(table).map(([name, value]) => h("code", {}, muted(`${name}: `), plain(value)));
  return entries.length > 0 && h("span.field-list", {}, entries);
}

/** @param {Tone} tone @param {Child} content @param {Child} [action] */
export function notice(tone, content, action) {
  const picture = tone === "good" ? "check" : tone === "info" ? "info" : "warning";
  return h("div.notice", { class: tone }, icon(picture), h("div", {}, content), action);
}

/** What to show in place of nothing. @param {Icon} picture @param {string} title @param {Child} advice @param {Child} [action] */
export function emptyState(picture, title, advice, action) {
  return h("div.empty", {}, icon(picture), h("strong", {}, title), h("p", {}, advice), action && row(action));
}

/** @param {number} share From 0 to 1. @param {Tone} [tone] */
export function bar(share, tone = "info") {
  const width = `${Math.min(1, Math.max(0, share || 0)) * 100}%`;
  return svg("svg.bar", { class: tone, "aria-hidden": true }, svg("rect", { width, height: "100%" }));
}

/**
 * Links, one of which is the present view.
 * @param {"tabs" | "segments"} look
 * @param {string} name
 * @param {{label: string, to: string, isCurrent: boolean, figure?: string | false}[]} choices
 */
export function switcher(look, name, choices) {
  return h(
    `nav.${look}`,
    { "aria-label": name },
    choices.map(({ label, to, isCurrent, figure }) =>
      h(
        "a",
        { href: to, "aria-current": isCurrent ? "page" : null, "data-focus": `${name} ${label}` },
        label,
        figure && [" ", h("span.figure", {}, figure)],
      ),
    ),
  );
}

/** @param {Child} text */
export function strong(text) {
  return h("strong", {}, text);
}

/** @param {string} vhost */
export function inVhost(vhost) {
  return link(`Virtual host ${vhost}`, ["vhosts", vhost]);
}
