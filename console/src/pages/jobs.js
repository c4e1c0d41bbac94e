// Redrives, deletes and replays, running and recent.

import { h } from "../lib/dom.js";
import { dateTime, duration } from "../lib/format.js";
import { cancelButton, jobProgress, jobStatus } from "../messages/jobs.js";
import { listing } from "../ui/listing.js";
import { emptyState, linkButton, pageHeader, strong } from "../ui/parts.js";
import { actionsColumn, vhostColumn } from "../ui/table.js";

/** @import { Job, Visit } from "../lib/types.js" */

/** @param {Visit} visit */
export function jobsPage({ signal }) {
  /** @type {import("../ui/table.js").Column<Job>[]} */
  const columns = [
    {
      title: "Job",
      kind: "name",
      sort: "queue",
      cell: (job) => [
        strong(job.kind),
        " ",
        job.queue ?? job.exchange,
        h("small", {}, job.description),
        job.error && h("small", {}, job.error),
      ],
    },
    vhostColumn(),
    { title: "State", sort: "state", cell: jobStatus },
    { title: "Progress", cell: jobProgress },
    { title: "By", sort: "user", cell: (job) => job.user },
    { title: "Started", sort: "started_at", cell: (job) => dateTime(job.started_at) },
    { title: "Took", kind: "number", cell: (job) => duration((job.ended_at ?? Date.now()) - job.started_at) },
    actionsColumn(cancelButton),
  ];
  const advice =
    "A redrive, a delete or a replay runs as a job. It goes on when you close this page, and after a restart.";
  return [
    pageHeader("Jobs"),
    listing(signal, {
      noun: "jobs",
      path: ["jobs"],
      columns,
      key: (job) => job.id,
      empty: () => emptyState("job", "No jobs", advice, linkButton("Go to the dead letters", "#/dead-letters")),
    }),
  ];
}
