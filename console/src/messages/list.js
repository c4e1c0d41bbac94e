// Messages, a page at a time. It is never refreshed unasked, so that nothing moves under the reader.

import { hrefWith } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h, nodesOf } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { button, linkButton, notice } from "../ui/parts.js";
import { act } from "../ui/toast.js";
import { failure, loading } from "../ui/view.js";
import { bytesOf } from "./body.js";
import { messageLine } from "./message.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Message } from "../lib/types.js" */

const PAGE_SIZE = 25;
const LOADED_BYTES = 64 * 1024;

/**
 * @typedef {object} Source
 * @property {string} vhost
 * @property {string[]} path
 * @property {import("../lib/address.js").Query} selection
 * @property {(message: Message) => Child} actions
 * @property {() => Child} empty
 */

/** @param {Source} source @param {Message} message */
async function download({ path, selection }, { id }) {
  const { items } = await get(path, { state: selection.state, id, encoding: "base64" });
  if (items.length === 0) throw new Error("The message is no longer there.");
  const address = URL.createObjectURL(new Blob([bytesOf(items[0])], { type: "application/octet-stream" }));
  h("a", { href: address, download: `message-${id}` }).click();
  URL.revokeObjectURL(address);
}

/** @param {{object: string, problem: string}[] | undefined} damaged */
export function damageNotice(damaged) {
  const causes = damaged?.map(({ object, problem }) => h("div", {}, `${object}: ${problem}`));
  return causes && notice("bad", ["A part of the archive cannot be read, so messages may be missing here.", causes]);
}

/** @param {AbortSignal} signal @param {Source} source */
export function messageList(signal, source) {
  const [lines, end] = [h("div"), h("div.listed")];
  /** @param {Message} message */
  const actions = (message) => [
    source.actions(message),
    button("Download the body", () => act(() => download(source, message), "Downloaded the body."), {
      icon: "download",
      kind: "small",
    }),
    linkButton("Link", hrefWith({ id: message.id }), { icon: "binding", kind: "small" }),
  ];

  /** @param {string | null} after */
  const load = async (after) => {
    end.replaceChildren(loading("Searching…"));
    try {
      /** @type {{items: Message[], next: string | null, damaged?: {object: string, problem: string}[]}} */
      const { items, next, damaged } = await get(
        source.path,
        { ...source.selection, after, limit: PAGE_SIZE, truncate: LOADED_BYTES },
        signal,
      );
      const added = items.map((message) => messageLine(source.vhost, message, actions));
      lines.append(...added);
      const shown = lines.childElementCount;
      const more =
        next && button(items.length < PAGE_SIZE ? "Search further" : "Show more", () => load(next), { kind: "small" });
      const footer = h("footer", {}, h("span", {}, plural(shown, "message"), next && " so far"), more);
      end.replaceChildren(...nodesOf([damageNotice(damaged), shown === 0 && !next ? source.empty() : footer]));
      if (after) (added[0]?.querySelector("summary") ?? (more || null))?.focus();
      if (source.selection.id && added.length === 1) added[0].open = true;
    } catch (error) {
      end.replaceChildren(failure(error, () => load(after)));
    }
  };
  void load(null);
  return h("div", {}, lines, end);
}
