// Edits arguments, headers or a policy's definition: names with typed values.

import { parseJson } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plain } from "../lib/format.js";
import { input, select } from "./fields.js";
import { button } from "./parts.js";

/** @typedef {"text" | "number" | "boolean" | "JSON"} Kind */
/** @typedef {{label: string, name: string, kind: Kind, example: string}} Preset */

/** @param {unknown} value @returns {Kind} */
function kindOf(value) {
  const type = typeof value;
  return type === "string" ? "text" : type === "number" || type === "boolean" ? type : "JSON";
}

/** @param {string} name @param {string} text @param {string} kind */
function parse(name, text, kind) {
  if (kind === "text") return text;
  const problem = new Error(`${name}: “${text}” is not ${kind === "JSON" ? "JSON" : `a ${kind}`}.`);
  let value;
  try {
    value = parseJson(text);
  } catch {
    throw problem;
  }
  if (kind !== "JSON" && kindOf(value) !== kind && !(kind === "number" && /^-?\d+$/.test(text))) throw problem;
  return value;
}

/**
 * @param {string} legend
 * @param {{initial?: import("../lib/types.js").Fields, presets?: Preset[]}} [options]
 */
export function pairsField(legend, { initial = {}, presets = [] } = {}) {
  const rows = h("div.pairs");
  /** @param {string} name @param {Kind} kind @param {{value?: string, placeholder?: string}} content */
  const add = (name, kind, content) => {
    const key = input("", { value: name, placeholder: "Name", "aria-label": "Name", required: true });
    const value = input("", { placeholder: "Value", ...content, "aria-label": "Value" });
    const remove = () => {
      line.remove();
      another.focus();
    };
    const line = h(
      "div.pair",
      {},
      key,
      value,
      select({ "aria-label": "Type of the value" }, ["text", "number", "boolean", "JSON"], kind),
      button("", remove, { icon: "close", kind: "quiet", name: "Remove" }),
    );
    rows.append(line);
    return name ? value : key;
  };
  for (const [name, value] of Object.entries(initial)) add(name, kindOf(value), { value: plain(value) });
  const another = button("Add", () => add("", "text", {}).focus(), {
    icon: "plus",
    kind: "chip",
    name: `Add to ${legend}`,
  });
  /** @param {Preset} preset */
  const chip = ({ label, name, kind, example }) =>
    button(label, () => add(name, kind, kind === "boolean" ? { value: example } : { placeholder: example }).focus(), {
      kind: "chip",
    });
  return {
    element: h("fieldset", {}, h("legend", {}, legend), rows, h("div.chips", {}, another, presets.map(chip))),
    /** Throws if a value is not of its type. */
    read() {
      const entries = [...rows.children].map((line) => {
        const [name, text, kind] = [...line.querySelectorAll("input, select")].map((it) => Reflect.get(it, "value"));
        return [name, parse(name, text, kind)];
      });
      return /** @type {import("../lib/types.js").Fields} */ (Object.fromEntries(entries));
    },
  };
}
