// The tab that tells what failed, where and why.

import { href } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { count, duration, plural } from "../lib/format.js";
import { Live } from "../lib/live.js";
import { bar, button, code, linkButton, muted, queueLink, row } from "../ui/parts.js";
import { actionsColumn, table } from "../ui/table.js";
import { view } from "../ui/view.js";
import { bulkButtons, moveButtons } from "./actions.js";
import { noMessages, unreadable } from "./browser.js";
import { JOB_ENDED } from "./jobs.js";
import { reasonBadge } from "./message.js";
import { currentSelection, selectionBar, summarize } from "./selection.js";

/** @import { Holder, Selection, SummaryRow } from "./selection.js" */

/** @param {Holder} holder @param {Selection} selection @param {SummaryRow[]} rows */
function summaryTable(holder, selection, rows) {
  const total = rows.reduce((sum, it) => sum + it.count, 0);
  /** A row without a key stands for many, which no filter selects. @param {SummaryRow} it */
  const buttons = ({ origin, reason, routing_key }) => {
    if (routing_key === null) return null;
    const own = { ...selection, origin: origin ?? "", reason: reason ?? "", routing_key };
    return row(
      linkButton("Browse", href([...holder.path, "messages"], own), { kind: "small" }),
      moveButtons(holder, own, [reason, routing_key].filter(Boolean).join(" ")),
    );
  };
  return [
    table(
      [
        {
          title: "Failed in",
          kind: "name",
          cell: ({ origin }) => (origin ? queueLink(holder.vhost, origin) : muted("Did not fail")),
        },
        { title: "Reason", cell: ({ reason }) => reasonBadge(reason) },
        {
          title: "Routing key",
          cell: ({ routing_key }) => (routing_key === null ? muted("Other keys") : code(routing_key)),
        },
        { title: "Messages", kind: "number", cell: (it) => count(it.count) },
        { title: "Share", cell: (it) => bar(it.count / total) },
        { title: "Oldest", kind: "number", cell: ({ oldest_ms }) => oldest_ms !== null && duration(oldest_ms) },
        actionsColumn(buttons),
      ],
      rows,
      { key: (it) => [it.origin, it.reason, it.routing_key] },
    ),
    h("footer", {}, `${plural(total, "message")} in ${plural(rows.length, "group")}`),
  ];
}

/** @param {AbortSignal} signal @param {Holder} holder */
export function failureSummary(signal, holder) {
  if (!holder.rights.read) return unreadable();
  const selection = currentSelection(holder, holder.live.value.messages_parked > 0 ? "parked" : undefined);
  const summary = new Live(signal, (attempt) => summarize(holder, selection, attempt), { once: true });
  addEventListener(JOB_ENDED, () => summary.refresh(), { signal });
  const tools = row(
    button("Refresh", () => summary.refresh(), { icon: "loop", kind: "small" }),
    bulkButtons(holder, selection),
  );
  return h(
    "section.card",
    {},
    selectionBar(holder, selection),
    h("div.toolbar.second", {}, muted("What failed, where and why."), tools),
    view(summary, (rows) => (rows.length > 0 ? summaryTable(holder, selection, rows) : noMessages(selection)), {
      waiting: "Reading every message…",
    }),
  );
}
