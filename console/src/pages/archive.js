// The archive: which queues have a history, and searching and replaying one.

import { go, here, href } from "../lib/address.js";
import { call, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, dateTime, plural } from "../lib/format.js";
import { Live } from "../lib/live.js";
import { targetFields, targetOf } from "../messages/actions.js";
import { unreadable } from "../messages/browser.js";
import { followJob } from "../messages/jobs.js";
import { damageNotice, messageList } from "../messages/list.js";
import { openForm } from "../ui/dialog.js";
import { sideBySide, textField, valuesOf } from "../ui/fields.js";
import {
  badge,
  button,
  card,
  code,
  emptyState,
  inVhost,
  link,
  linkButton,
  muted,
  notice,
  pageHeader,
  strong,
  tiles,
} from "../ui/parts.js";
import { actionsColumn, numberColumn, table, vhostColumn } from "../ui/table.js";
import { view } from "../ui/view.js";

/** @import { Named, Visit } from "../lib/types.js" */
/** @typedef {{configured: boolean, url: string | null, error: string | null, queues: (Named & {exists: boolean, pending_messages: number})[]}} Archive */
/** @typedef {{messages: number, stored_bytes: number, raw_bytes: number, pending_messages: number, oldest: number | null, newest: number | null}} Extent */
/** @typedef {Record<string, string | undefined>} Filters */

const LISTED = 500;

function notConfigured() {
  const advice = [
    "Set ",
    code("archive.url"),
    " in the configuration to a directory or an S3 bucket. Queues with ",
    code("x-archive"),
    " then keep their messages there after they are consumed.",
  ];
  return card(null, emptyState("archive", "No archive is configured", advice));
}

/** @param {Archive} archive */
function archivedQueues({ configured, error, queues }) {
  if (!configured) return notConfigured();
  const advice = [
    "Give a queue the argument ",
    code("x-archive"),
    ", or match it with a policy that has ",
    code("archive"),
    ".",
  ];
  const list = table(
    [
      {
        title: "Queue",
        kind: "name",
        cell: ({ vhost, name, exists }) => [link(name, ["archive", vhost, name]), !exists && badge("no longer exists")],
      },
      vhostColumn(),
      numberColumn("Not uploaded yet", "pending_messages"),
      actionsColumn(({ vhost, name }) =>
        linkButton("Search", href(["archive", vhost, name]), { icon: "search", kind: "small" }),
      ),
    ],
    queues.slice(0, LISTED),
    { key: ({ vhost, name }) => [vhost, name] },
  );
  const rest =
    queues.length > LISTED &&
    h("footer", {}, `These are the first ${LISTED} of ${count(queues.length)}. Each queue also has a tab Archive.`);
  return [
    error &&
      notice("bad", `The archive cannot be reached, so history is kept on the broker’s disk meanwhile: ${error}`),
    card(
      null,
      queues.length > 0
        ? [list, rest]
        : emptyState("archive", "Nothing is archived yet", advice, linkButton("Go to the policies", "#/policies")),
    ),
  ];
}

/** @param {Visit} visit */
export async function archivesPage({ signal }) {
  /** @type {Live<Archive>} */
  const archive = new Live(signal, (attempt) => get(["archive"], {}, attempt), { everyMs: 15_000 });
  const { url } = await archive.first();
  return [
    pageHeader("Archive", { about: ["Messages that are kept after they were consumed.", url && code(url)] }),
    view(archive, archivedQueues),
  ];
}

/** @param {Visit} visit */
export async function archivePage({ params: { vhost, name }, signal }) {
  const header = pageHeader(name, {
    parent: ["Archive", ["archive"]],
    about: inVhost(vhost),
  });
  return [header, await archiveSearch(signal, vhost, name)];
}

/** @param {Named} queue @param {Filters} filters */
function replay({ vhost, name }, filters) {
  const path = ["archive", vhost, name];
  openForm({
    title: `Replay from the history of ${name}`,
    async effect(signal) {
      const { count: matches, damaged } = await get([...path, "count"], filters, signal);
      return [
        h(
          "p",
          {},
          "This delivers ",
          strong(plural(matches, "archived message")),
          " again. They also stay in the archive.",
        ),
        damageNotice(damaged),
      ];
    },
    fields: targetFields(vhost, name),
    submit: "Replay",
    action: async (values) =>
      followJob(await call("POST", [...path, "replay"], { body: { ...filters, ...targetOf(values) } })),
  });
}

/** The address holds times in UTC, so that it means the same to whoever is sent it. @param {Filters} filters */
function searchForm(filters) {
  /** @param {string} label @param {string} name */
  const timeField = (label, name) => {
    const time = filters[name];
    return textField(label, name, {
      type: "datetime-local",
      step: 1,
      value: time && dateTime(time).replace(" ", "T"),
      "data-focus": name,
    });
  };
  const form = h(
    "form.body.probe",
    {},
    sideBySide(
      textField("Key", "key", {
        type: "search",
        value: filters.key,
        placeholder: "Such as an order number",
        "data-focus": "key",
      }),
      textField("Message id", "message_id", { value: filters.message_id, "data-focus": "message_id" }),
      timeField("From", "from"),
      timeField("Before", "to"),
      h("button.button.primary", { "data-focus": "search" }, "Search"),
    ),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const { key, message_id, from, to } = valuesOf(form);
    const utc = (/** @type {string} */ local) => (local ? new Date(local).toISOString() : null);
    go(href(here().path, { key: key || null, message_id: message_id || null, from: utc(from), to: utc(to) }));
  });
  return form;
}

/** @param {Extent} extent */
function figures({ messages, stored_bytes, raw_bytes, pending_messages, oldest, newest }) {
  /** @param {string} label @param {number | null} time */
  const moment = (label, time) => {
    const [day, clock] = time === null ? ["–"] : dateTime(time).split(" ");
    return { label, value: day, note: clock };
  };
  return tiles([
    { label: "Archived", value: count(messages), note: `${count(pending_messages)} not uploaded yet` },
    { label: "Stored", value: bytes(stored_bytes), note: `${bytes(raw_bytes)} before compression` },
    moment("Oldest", oldest),
    moment("Newest", newest),
  ]);
}

/** @param {AbortSignal} signal @param {string} vhost @param {string} name */
export async function archiveSearch(signal, vhost, name) {
  const [{ configured }, { read }] = await Promise.all([
    get(["archive"], {}, signal),
    get(["queues", vhost, name, "rights"], {}, signal),
  ]);
  if (!configured) return notConfigured();
  if (!read) return unreadable();
  const { from, to, key, message_id, id } = here().query;
  const [path, filters] = [["archive", vhost, name], { from, to, key, message_id, id }];
  const isFiltered = Object.values(filters).some(Boolean);
  /** @type {Live<Extent>} */
  const extent = new Live(signal, (attempt) => get(path, {}, attempt), { once: true });
  /** @param {string} label @param {Filters} own */
  const replayButton = (label, own) =>
    button(label, () => replay({ vhost, name }, own), { icon: "redrive", kind: "small" });
  const list = messageList(signal, {
    vhost,
    path: [...path, "messages"],
    selection: filters,
    actions: (message) => replayButton("Replay", { id: message.id }),
    empty: () =>
      isFiltered
        ? emptyState(
            "search",
            "No archived message matches",
            "A key or an id must match in full. Try a longer time, or fewer fields.",
          )
        : emptyState(
            "archive",
            "Nothing is archived yet",
            "Each message that enters the queue can be found here at once.",
          ),
  });
  const tools = h(
    "div.toolbar.second",
    {},
    muted("In the order in which they entered the queue."),
    replayButton(isFiltered ? "Replay all matches" : "Replay all", filters),
  );
  return [view(extent, figures, { quiet: true }), card(null, [searchForm(filters), tools, list])];
}
