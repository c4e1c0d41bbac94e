// The progress of a redrive, a delete or a replay.

import { call, get, messageOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { Live, refreshAll } from "../lib/live.js";
import { morph } from "../lib/morph.js";
import { bar, button, muted, status } from "../ui/parts.js";
import { act, toast, tray } from "../ui/toast.js";

/** @import { Job } from "../lib/types.js" */

/** Tells open views of messages that what they show has changed. */
export const JOB_ENDED = "job-ended";
const PROGRESS_MS = 400;

/** @type {Record<string, [string, string]>} */
const VERBS = { redrive: ["Redriving", "Redrove"], delete: ["Deleting", "Deleted"], replay: ["Replaying", "Replayed"] };
/** @type {Record<Job["state"], import("../ui/parts.js").Tone>} */
const TONES = { running: "info", done: "good", failed: "bad", cancelled: "warn" };

/** @param {Job} job */
export function jobStatus({ state }) {
  return status(state, TONES[state]);
}

/** @param {Job} job */
export function jobProgress({ state, done, skipped, total }) {
  const share = state === "done" ? 1 : (done + skipped) / total;
  return h(
    "div.progress",
    {},
    bar(share, TONES[state]),
    muted(`${count(done)} of ${count(total)}${skipped > 0 ? `, ${count(skipped)} skipped` : ""}`),
  );
}

/** @param {Job} job */
export function cancelButton({ id, state, description }) {
  const cancel = () => act(() => call("DELETE", ["jobs", id]), "Cancelled. What has been done stays done.");
  return state === "running" && button("Cancel", cancel, { kind: "small", name: `Cancel ${description}` });
}

/** @param {Job} job */
function announce({ kind, state, done, skipped, error }) {
  const news = `${VERBS[kind][1]} ${plural(done, "message")}`;
  if (state === "failed") toast(`${news}, and then failed: ${error}`, "bad");
  else if (state === "cancelled") toast(`${news} before it was cancelled.`, "warn");
  else if (skipped > 0) toast(`${news}. ${count(skipped)} stayed, for want of a queue that takes them.`, "warn");
  else toast(`${news}.`);
}

/** Shows it in a corner, on whichever page, until it ends. @param {{id: string}} job */
export function followJob({ id }) {
  const [following, panel] = [new AbortController(), h("div.job", { "aria-live": "off" })];
  /** @type {Live<Job>} */
  const live = new Live(following.signal, (signal) => get(["jobs", id], {}, signal), { everyMs: PROGRESS_MS });
  tray.append(panel);
  live.subscribe(() => {
    const { value: job, error } = live;
    if (!panel.isConnected) return following.abort();
    const hide = button("", () => panel.remove(), { icon: "close", kind: "quiet small", name: "Hide" });
    if (!job || job.state === "running") {
      const title = job ? `${VERBS[job.kind][0]} from ${job.queue ?? job.exchange}` : "Starting…";
      return morph(panel, [
        h("header", {}, h("strong", {}, title), job && cancelButton(job), hide),
        job && jobProgress(job),
        !!error && muted(messageOf(error)),
      ]);
    }
    following.abort();
    panel.remove();
    announce(job);
    refreshAll();
    dispatchEvent(new Event(JOB_ENDED));
  });
}
