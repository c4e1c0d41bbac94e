// Redriving, deleting, exporting and importing messages.

import { go } from "../lib/address.js";
import { apiUrl, call, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { without } from "../lib/session.js";
import { openForm } from "../ui/dialog.js";
import { field, nameField, textField } from "../ui/fields.js";
import { button, linkButton, row, strong } from "../ui/parts.js";
import { followJob } from "./jobs.js";
import { STATES, describeFilters, filtersOf, summarize } from "./selection.js";

/** @import { Holder, Selection } from "./selection.js" */

/** Without filters the queue knows, and otherwise the matches have to be read. @param {Holder} holder @param {Selection} selection @param {AbortSignal} signal */
async function countSelected(holder, selection, signal) {
  if (filtersOf(selection).length === 0) return (await get(holder.path, {}, signal))[STATES[selection.state].field];
  return (await summarize(holder, selection, signal)).reduce((sum, { count }) => sum + count, 0);
}

/** @param {Holder} holder @param {Selection} selection @param {(amount: Node) => import("../lib/dom.js").Child} sentence */
function effectOn(holder, selection, sentence) {
  return async (/** @type {AbortSignal} */ signal) => {
    const amount = plural(
      await countSelected(holder, selection, signal),
      `${STATES[selection.state].label.toLowerCase()} message`,
    );
    return [h("p", {}, sentence(strong(amount))), row(describeFilters(selection))];
  };
}

/** @param {string} vhost @param {string} usual Where they go unless a queue is named. @param {string} [hint] @param {boolean} [isRequired] */
export function targetFields(vhost, usual, hint, isRequired = false) {
  return [
    nameField("To queue", "to_queue", () => ["queues", vhost], { placeholder: usual, required: isRequired }, hint),
    textField(
      "Messages a second",
      "rate",
      { type: "number", min: 1, placeholder: "As fast as possible" },
      "A limit spares the consumers and what lies behind them.",
    ),
  ];
}

/** @param {import("../ui/fields.js").Values} values */
export function targetOf({ to_queue, rate }) {
  return { to_queue: to_queue || undefined, rate: Number(rate) || undefined };
}

/** @param {Holder} holder @param {Selection} selection */
function redrive(holder, selection) {
  const { origin } = selection;
  const hint = origin === undefined ? "Without one, a message that has no such queue stays here." : undefined;
  openForm({
    title: `Redrive from ${holder.name}`,
    effect: effectOn(holder, selection, (amount) => [
      "This moves ",
      amount,
      ", without their death headers and delivery counts.",
    ]),
    fields: targetFields(holder.vhost, origin ?? "The queue in which each one failed", hint, origin === ""),
    submit: "Redrive",
    action: async (values) =>
      followJob(await call("POST", [...holder.path, "redrive"], { body: { ...selection, ...targetOf(values) } })),
  });
}

/** @param {Holder} holder @param {Selection} selection */
function remove(holder, selection) {
  openForm({
    title: `Delete from ${holder.name}?`,
    effect: effectOn(holder, selection, (amount) => [
      "This removes ",
      amount,
      " for good. To keep a copy, export them first.",
    ]),
    submit: "Delete",
    isDestructive: true,
    action: async () => followJob(await call("DELETE", [...holder.path, "messages"], { query: selection })),
  });
}

/** @param {Holder} holder */
export function importButton({ path, name, rights }) {
  const open = () => {
    const file = h("input", { type: "file", required: true });
    openForm({
      title: `Import into ${name}`,
      fields: field("File", file, "JSON Lines, as an export gives them. If any line is bad, nothing is imported."),
      submit: "Import",
      async action() {
        const { count } = await call("POST", [...path, "import"], { body: file.files?.[0] });
        go(location.hash);
        return `Imported ${plural(count, "message")}.`;
      },
    });
  };
  return button("Import", open, { icon: "upload", kind: "small", refusal: without(rights, "write") });
}

/** The browser saves it as it streams. @param {Holder} holder @param {Selection} selection */
export function exportButton({ path, name }, selection) {
  return linkButton("Export", apiUrl([...path, "export"], selection), {
    icon: "download",
    kind: "small",
    download: `${name}.jsonl`,
  });
}

/** @param {Holder} holder @param {Selection} selection @param {string} what Completes the buttons' names. @param {string} [shown] Completes their labels. */
export function moveButtons(holder, selection, what, shown = "") {
  if (holder.isStream) return null;
  const refusal = selection.state === "unacked" && "Consumers hold these messages";
  return [
    button(`Redrive${shown}`, () => redrive(holder, selection), {
      icon: "redrive",
      kind: "small",
      name: `Redrive ${what}`,
      refusal,
    }),
    button(`Delete${shown}`, () => remove(holder, selection), {
      icon: "trash",
      kind: "small danger",
      name: `Delete ${what}`,
      refusal,
    }),
  ];
}

/** @param {Holder} holder @param {Selection} selection */
export function bulkButtons(holder, selection) {
  const what = filtersOf(selection).length > 0 ? "all matches" : "all";
  return [moveButtons(holder, selection, what, ` ${what}`), exportButton(holder, selection)];
}
