// The tab that lists messages.

import { h } from "../lib/dom.js";
import { button, emptyState, muted, row } from "../ui/parts.js";
import { bulkButtons, importButton, moveButtons } from "./actions.js";
import { JOB_ENDED } from "./jobs.js";
import { messageList } from "./list.js";
import { STATES, currentSelection, filtersOf, selectionBar } from "./selection.js";

/** @import { Holder, Selection } from "./selection.js" */

/** @type {Record<string, string>} */
const WHEN_EMPTY = {
  ready: "Messages appear here while they wait for a consumer. Publish one to try it.",
  unacked: "Messages appear here while a consumer works on them.",
  delayed: "Messages appear here while they wait for their time, such as that of a retry.",
  parked: "A message that can go nowhere else is parked here instead of being dropped.",
};

/** @param {Selection} selection */
export function noMessages(selection) {
  if (filtersOf(selection).length > 0)
    return emptyState("search", "No message matches", "Remove a filter, or look in another state.");
  return emptyState("queue", `No ${STATES[selection.state].label.toLowerCase()} messages`, WHEN_EMPTY[selection.state]);
}

export function unreadable() {
  const advice = "An administrator can give you the read permission for this name.";
  return h("section.card", {}, emptyState("lock", "You may not read these messages", advice));
}

/** @param {AbortSignal} signal @param {Holder} holder */
export function messageBrowser(signal, holder) {
  if (!holder.rights.read) return unreadable();
  const [selection, list] = [currentSelection(holder), h("div")];
  const load = () =>
    list.replaceChildren(
      messageList(signal, {
        vhost: holder.vhost,
        path: [...holder.path, "messages"],
        selection,
        actions: ({ id }) => moveButtons(holder, { state: selection.state, id }, "this message"),
        empty: () => noMessages(selection),
      }),
    );
  load();
  addEventListener(JOB_ENDED, load, { signal });
  const tools = row(
    button("Refresh", load, { icon: "loop", kind: "small" }),
    bulkButtons(holder, selection),
    importButton(holder),
  );
  return h(
    "section.card",
    {},
    selectionBar(holder, selection),
    h("div.toolbar.second", {}, muted("Looking changes nothing."), tools),
    list,
  );
}
