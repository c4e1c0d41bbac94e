// Streams, their consumer groups, and how far behind those are.

import { createQueue } from "../forms/queue.js";
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, plural } from "../lib/format.js";
import { inChosenVhost } from "../lib/session.js";
import { confirmLoss, openForm } from "../ui/dialog.js";
import { textField } from "../ui/fields.js";
import { listing, vhostPicker } from "../ui/listing.js";
import {
  badge,
  bar,
  button,
  code,
  emptyState,
  link,
  muted,
  pageHeader,
  queueLink,
  row,
  status,
  strong,
} from "../ui/parts.js";
import { actionsColumn, numberColumn, rateColumn, table, vhostColumn } from "../ui/table.js";

/** @import { Group, Queue, Visit } from "../lib/types.js" */

const NAMED_GROUPS = 5;

/** The share of what the stream holds that the group has not read. @param {Queue} stream @param {Group} group */
function lagBar({ messages }, { lag, consumers }) {
  return bar(lag / messages, consumers > 0 ? "info" : "warn");
}

/** @param {Queue} stream @param {Group} group */
function moveGroup({ vhost, name, first_offset = 0, next_offset = 0 }, group) {
  const hint = `An offset from ${count(first_offset)} to ${count(next_offset)}, first, next, an age such as 2h, or a time in RFC 3339.`;
  openForm({
    title: `Move the group ${group.name}`,
    fields: [
      h(
        "p",
        {},
        "Moving it to the end skips ",
        strong(plural(group.lag, "message")),
        ". Moving it to the start delivers ",
        strong(plural(Math.max(0, group.offset - first_offset), "message")),
        " again.",
      ),
      textField("To", "offset", { required: true }, hint),
    ],
    submit: "Move",
    async action(body) {
      await call("PUT", ["queues", vhost, name, "groups", group.name], { body });
      return `Moved the group ${group.name}.`;
    },
  });
}

/** @param {Queue} stream @param {Group} group */
function removeGroup({ vhost, name }, group) {
  confirmLoss(
    `Remove the group ${group.name}?`,
    "Remove",
    () => [
      "This forgets its place, with ",
      strong(plural(group.lag, "message")),
      " unread. The messages stay in the stream.",
    ],
    async () => {
      await call("DELETE", ["queues", vhost, name, "groups", group.name]);
      return `Removed the group ${group.name}.`;
    },
  );
}

/** @param {Queue} stream @param {string | false} forbidden */
export function groupTable(stream, forbidden) {
  if (!stream.groups?.length) {
    return emptyState("stream", "No consumer groups", [
      "Consume with the argument ",
      code("x-stream-group"),
      ", and the broker keeps that group’s place.",
    ]);
  }
  /** @param {Group} group */
  const buttons = (group) => {
    const refusal = forbidden || (group.consumers > 0 && "Stop its consumers first");
    return row(
      button("Move", () => moveGroup(stream, group), { kind: "small", refusal, name: `Move ${group.name}` }),
      button("Remove", () => removeGroup(stream, group), {
        kind: "small danger",
        refusal,
        name: `Remove ${group.name}`,
      }),
    );
  };
  /** @type {import("../ui/table.js").Column<Group>[]} */
  const columns = [
    {
      title: "Group",
      kind: "name",
      cell: ({ name, missed }) => [strong(name), missed > 0 && badge(`${count(missed)} lost to retention`, "bad")],
    },
    {
      title: "Consumers",
      cell: ({ consumers }) => (consumers > 0 ? status(count(consumers), "good") : status("none", "warn")),
    },
    numberColumn("Offset", "offset"),
    numberColumn("Lag", "lag"),
    { title: "Share unread", cell: (group) => lagBar(stream, group) },
    actionsColumn(buttons),
  ];
  return table(columns, stream.groups, { key: (group) => group.name });
}

/** The furthest behind first. @param {Queue} stream */
function groupSummary(stream) {
  const { vhost, name, groups = [] } = stream;
  if (groups.length === 0) return muted("None");
  const open = (/** @type {string} */ text) => link(text, ["queues", vhost, name, "groups"]);
  const named = groups.toSorted((a, b) => b.lag - a.lag).slice(0, NAMED_GROUPS);
  return h(
    "div.lags",
    {},
    named.map((group) => [open(group.name), lagBar(stream, group), h("span", {}, count(group.lag))]),
    groups.length > NAMED_GROUPS && open(`${count(groups.length - NAMED_GROUPS)} more`),
  );
}

/** @param {Visit} visit */
export function streamsPage({ signal }) {
  /** @type {import("../ui/table.js").Column<Queue>[]} */
  const columns = [
    { title: "Name", kind: "name", sort: "name", cell: ({ vhost, name }) => queueLink(vhost, name) },
    vhostColumn(),
    { title: "Groups and their lag", cell: groupSummary },
    numberColumn("Messages", "messages"),
    numberColumn("Size", "retained_bytes", bytes),
    rateColumn("In", "publish"),
    rateColumn("Out", "deliver_get"),
  ];
  return [
    pageHeader("Streams", {
      actions: button("Create a stream", () => createQueue("stream"), { icon: "plus", kind: "primary" }),
    }),
    listing(signal, {
      noun: "streams",
      path: inChosenVhost("queues"),
      query: { type: "stream" },
      byName: true,
      columns,
      key: ({ vhost, name }) => [vhost, name],
      empty: () =>
        emptyState(
          "stream",
          "No streams yet",
          "A stream keeps its messages after they are read, so that each group of consumers can read all of them.",
        ),
      tools: vhostPicker(),
    }),
  ];
}
