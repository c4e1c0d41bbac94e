// A message's body: as indented JSON, as text, or as a dump of its bytes.

import { h } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { muted } from "../ui/parts.js";
import { isJson, prettyJson } from "./json.js";

/** @import { Message } from "../lib/types.js" */

const DUMP_WIDTH = 16;
const DUMPED_BYTES = 4096;

/** As much as was loaded. @param {Message} message */
export function bytesOf({ payload = "", payload_encoding }) {
  if (payload_encoding !== "base64") return new TextEncoder().encode(payload);
  return Uint8Array.from(atob(payload), (character) => character.charCodeAt(0));
}

/** Nothing for what is not text. A body that was cut short may end within a character. @param {Message} message */
function textOf(message) {
  if (message.payload_encoding !== "base64") return message.payload ?? "";
  const loaded = bytesOf(message);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(loaded, { stream: loaded.length < message.payload_bytes });
  } catch {
    return null;
  }
}

/** @param {Uint8Array} data */
function dump(data) {
  const lines = [];
  for (let offset = 0; offset < data.length; offset += DUMP_WIDTH) {
    const line = [...data.subarray(offset, offset + DUMP_WIDTH)];
    const hex = line.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const text = line.map((byte) => (byte >= 0x20 && byte < 0x7f ? String.fromCharCode(byte) : "·")).join("");
    lines.push(`${offset.toString(16).padStart(4, "0")}  ${hex.padEnd(DUMP_WIDTH * 3)} ${text}`);
  }
  return lines.join("\n");
}

/** @param {Message} message */
export function bodyPreview(message) {
  if (message.payload_bytes === 0) return muted("(empty)");
  return textOf(message)?.slice(0, 200).replace(/\s+/g, " ") ?? muted("(binary)");
}

/** @param {Message} message */
export function bodyView(message) {
  const [text, loaded] = [textOf(message), bytesOf(message)];
  const shown = text === null ? loaded.subarray(0, DUMPED_BYTES) : loaded;
  const content = text === null ? dump(shown) : isJson(text) ? prettyJson(text) : text || muted("(empty)");
  return [
    h("pre", { tabindex: 0, role: "group", "aria-label": "Body", class: text === null ? "dump" : null }, content),
    shown.length < message.payload_bytes &&
      muted(
        `These are the first ${bytes(shown.length)} of ${bytes(message.payload_bytes)}. Download the body for all of it.`,
      ),
  ];
}
