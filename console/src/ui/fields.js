// The fields of forms. A form reads them by name.

import { get } from "../lib/api.js";
import { h, newId } from "../lib/dom.js";
import { preferredVhost, user } from "../lib/session.js";
import { TYPING_PAUSE_MS } from "./listing.js";

/** @import { Attributes, Child } from "../lib/dom.js" */
/** @typedef {Record<string, string>} Values */

const SUGGESTIONS = 20;

/** @param {HTMLFormElement} form */
export function valuesOf(form) {
  return /** @type {Values} */ (Object.fromEntries(new FormData(form)));
}

/** @param {string} label @param {HTMLElement} control @param {Child} [hint] */
export function field(label, control, hint) {
  control.id = newId();
  const described = hint ? h("small", { id: newId() }, hint) : null;
  if (described) control.setAttribute("aria-describedby", described.id);
  return h("div.field", {}, h("label", { for: control.id }, label), control, described);
}

/** @param {string} name @param {Attributes} [attributes] */
export function input(name, attributes) {
  return h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
}

/** @param {string} label @param {string} name @param {Attributes} [attributes] @param {Child} [hint] */
export function textField(label, name, attributes, hint) {
  return field(label, input(name, attributes), hint);
}

/** @param {Attributes} attributes @param {(string | [string, string])[]} choices Values, each perhaps with a label. @param {string} [chosen] */
export function select(attributes, choices, chosen) {
  const pairs = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  return h(
    "select",
    attributes,
    pairs.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

/** @param {string} label @param {string} name @param {(string | [string, string])[]} choices @param {string} [chosen] @param {Child} [hint] */
export function selectField(label, name, choices, chosen, hint) {
  return field(label, select({ name }, choices, chosen), hint);
}

/** @param {string} label @param {string} name @param {boolean} checked @param {string} [hint] */
export function checkField(label, name, checked, hint) {
  return h(
    "label.check",
    {},
    h("input", { type: "checkbox", name, checked }),
    h("span", {}, label, hint && h("small", {}, hint)),
  );
}

/** Unseen where there is no choice. */
export function vhostField() {
  if (user.vhosts.length < 2) return input("vhost", { type: "hidden", value: preferredVhost() });
  return selectField("Virtual host", "vhost", user.vhosts, preferredVhost());
}

/** @param {Child[]} fields */
export function sideBySide(...fields) {
  return h("div.fields", {}, ...fields);
}

/**
 * A name, with suggestions from a listing as it is typed.
 * @param {string} label @param {string} name
 * @param {(values: Values) => string[]} source The listing's path, given the form's other values.
 * @param {Attributes} [attributes] @param {Child} [hint]
 */
export function nameField(label, name, source, attributes, hint) {
  const list = h("datalist", { id: newId() });
  let timer = 0;
  const suggest = async () => {
    if (!control.isConnected || !control.form) return;
    const query = { page: 1, page_size: SUGGESTIONS, name: control.value, columns: "name" };
    // The name can still be typed in full, and submitting the form reports what is wrong.
    const found = await get(source(valuesOf(control.form)), query).catch(() => ({ items: [] }));
    /** @type {{name: string}[]} */
    const items = found.items;
    list.replaceChildren(...items.filter((item) => item.name).map((item) => h("option", { value: item.name })));
  };
  const soon = () => {
    clearTimeout(timer);
    timer = setTimeout(suggest, TYPING_PAUSE_MS);
  };
  const control = input(name, { list: list.id, oninput: soon, onfocus: soon, ...attributes });
  const element = field(label, control, hint);
  element.append(list);
  return element;
}
