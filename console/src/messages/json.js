// Indents and colours JSON as it was written, so that no number is rounded and no key is lost.

import { h } from "../lib/dom.js";

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;
const DEEPEST_INDENT = 32;

/** @param {string} text */
export function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

/** @param {string} text Valid JSON. */
export function prettyJson(text) {
  const tokens = text.match(TOKEN) ?? [];
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  return tokens.map((token, index) => {
    if (token === "{" || token === "[") {
      depth++;
      return token + newLine();
    }
    if (token === "}" || token === "]") {
      depth--;
      return newLine() + token;
    }
    if (token === ",") return token + newLine();
    if (token === ":") return ": ";
    if (/^[{[]/.test(token)) return token.replace(/\s/g, "");
    const role = tokens[index + 1] === ":" ? "key" : token.startsWith('"') ? "string" : "literal";
    return h(`span.json-${role}`, {}, token);
  });
}
