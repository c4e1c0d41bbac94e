// Exporting definitions, and importing them after a look at what would change.

import { apiUrl, call } from "../lib/api.js";
import { h, nodesOf } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { user } from "../lib/session.js";
import { handleSubmit } from "../ui/dialog.js";
import { field, select } from "../ui/fields.js";
import { badge, card, emptyState, linkButton, muted, notice, pageHeader, row } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** @typedef {{changes: {action: string, kind: string, vhost?: string, name: string}[], notes: string[]}} Report */

const LISTED = 200;

/** @param {import("../lib/dom.js").Attributes} attributes @param {string} whole */
function scopeSelect(attributes, whole) {
  return select(attributes, [
    ["", whole],
    ...user.vhosts.map((name) => /** @type {[string, string]} */ ([name, `Virtual host ${name}`])),
  ]);
}

/** @param {string} vhost Empty for the whole broker. */
function pathOf(vhost) {
  return vhost ? ["definitions", vhost] : ["definitions"];
}

function exportCard() {
  const download = linkButton("Download", apiUrl(pathOf("")), { icon: "download", download: "definitions.json" });
  const scope = scopeSelect({ onchange: () => (download.href = apiUrl(pathOf(scope.value))) }, "The whole broker");
  const warning = "The file of the whole broker holds its users’ password hashes, so keep it private.";
  return card("Export", h("div.body", {}, field("What to export", scope, warning), row(download)));
}

/** @param {Report} report @param {() => Promise<void>} apply */
function preview({ changes, notes }, apply) {
  const remarks = notes.slice(0, LISTED).map((note) => notice("warn", note));
  if (changes.length === 0)
    return card("Preview", [
      remarks,
      emptyState("check", "Nothing would change", "The broker has all that this file can give it."),
    ]);
  const list = table(
    [
      { title: "Change", cell: ({ action }) => badge(action, action === "create" ? "good" : "warn") },
      { title: "Kind", cell: ({ kind }) => kind.replace("_", " ") },
      { title: "Name", kind: "name", cell: ({ name }) => name },
      { title: "Virtual host", cell: ({ vhost }) => muted(vhost) },
    ],
    // What replaces something deserves the closer look.
    changes.toSorted((a, b) => b.action.localeCompare(a.action)).slice(0, LISTED),
  );
  const updates = changes.filter(({ action }) => action === "update").length;
  const totals = `${count(changes.length - updates)} to create and ${count(updates)} to update. Nothing is deleted.`;
  const problem = h("div.problem", { role: "alert" });
  const form = h(
    "form",
    {},
    problem,
    h(
      "footer",
      {},
      h("span", {}, totals, changes.length > LISTED && ` The first ${LISTED} are listed.`),
      h("button.button.primary", {}, `Apply ${plural(changes.length, "change")}`),
    ),
  );
  handleSubmit(form, problem, apply);
  return card("Preview", [remarks, list, form]);
}

/** @param {HTMLElement} outcome */
function importCard(outcome) {
  const show = (/** @type {import("../lib/dom.js").Child} */ content) => outcome.replaceChildren(...nodesOf(content));
  const [file, problem] = [
    h("input", { type: "file", required: true, accept: ".json" }),
    h("div.problem", { role: "alert" }),
  ];
  const form = h(
    "form.body",
    { onchange: () => show(null) },
    h(
      "div.fields",
      {},
      field("File", file, "As Leveret or RabbitMQ exports it."),
      field("Into", scopeSelect({ name: "vhost" }, "Where the file says")),
    ),
    problem,
    row(h("button.button.primary", {}, "Preview")),
  );
  handleSubmit(form, problem, async ({ vhost }) => {
    show(null);
    // A copy, so that what is applied is what was previewed.
    const body = new Blob([await /** @type {FileList} */ (file.files)[0].arrayBuffer()]);
    /** @type {Report} */
    const report = await call("POST", pathOf(vhost), { body, query: { dry_run: true } });
    const apply = async () => {
      await call("POST", pathOf(vhost), { body });
      show(notice("good", `Imported the definitions, with ${plural(report.changes.length, "change")}.`));
    };
    show(preview(report, apply));
  });
  return card("Import", form);
}

export function definitionsPage() {
  const outcome = h("div.live", { "aria-live": "polite" });
  const about = "Queues, exchanges, bindings, policies and users as one file. It holds no messages.";
  return [pageHeader("Definitions", { about }), h("div.columns", {}, exportCard(), importCard(outcome)), outcome];
}
