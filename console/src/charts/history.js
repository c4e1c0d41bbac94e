// The charts of rates and depth, over a range that the address holds.

import { here, hrefWith } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, rate } from "../lib/format.js";
import { Live } from "../lib/live.js";
import { card, switcher } from "../ui/parts.js";
import { chart } from "./chart.js";

const RANGES = { minutes: "10 minutes", hour: "Hour", day: "Day" };
const FEWEST_STEPS = 24;

/** So that the first minutes of a broker or a queue fill the chart. @param {Record<string, any>} past */
function withoutBlankStart({ start, step_ms, ...lines }) {
  const blank = lines.publish.slice(0, -FEWEST_STEPS).filter((/** @type {unknown} */ value) => value === null).length;
  const rest = Object.entries(lines).map(([name, values]) => [name, values.slice(blank)]);
  return { start: start + blank * step_ms, step_ms, ...Object.fromEntries(rest) };
}

/** @param {AbortSignal} signal @param {string[]} path */
export function historyCard(signal, path) {
  const range = Object.keys(RANGES).find((name) => name === here().query.range) ?? "minutes";
  const [rates, depths] = [chart("Messages a second", rate), chart("Messages held", count)];
  const history = new Live(signal, (attempt) => get(path, { range }, attempt));
  history.subscribe(() => {
    if (!history.value) return;
    const past = range === "minutes" ? withoutBlankStart(history.value) : history.value;
    const times = { start: past.start, stepMs: past.step_ms };
    rates.update({
      ...times,
      lines: [
        { label: "Published", color: "blue", values: past.publish, isFilled: true },
        { label: "Delivered", color: "teal", values: past.deliver_get },
        { label: "Acked", color: "violet", values: past.ack },
        { label: "Rejected", color: "red", values: past.reject },
      ],
    });
    depths.update({
      ...times,
      lines: [
        { label: "Ready", color: "amber", values: past.messages_ready, isFilled: true },
        { label: "Unacked", color: "blue", values: past.messages_unacknowledged },
        { label: "Delayed", color: "violet", values: past.messages_delayed },
      ],
    });
  });
  const choices = Object.entries(RANGES).map(([name, label]) => ({
    label,
    to: hrefWith({ range: name }),
    isCurrent: name === range,
  }));
  return card("History", h("div.charts", {}, rates.element, depths.element), switcher("segments", "Range", choices));
}
