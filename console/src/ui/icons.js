// Line icons on a grid of 20.

import { svg } from "../lib/dom.js";

const CIRCLE = "M10 2.5a7.5 7.5 0 1 0 0 15 7.5 7.5 0 0 0 0-15z";

export const PATHS = {
  overview: "M2.5 10.5h3.2l2.1-6 4 11 2.2-5h3.5",
  queue: "M3.5 5h13a1 1 0 0 1 1 1v8a1 1 0 0 1-1 1h-13a1 1 0 0 1-1-1V6a1 1 0 0 1 1-1zM14 8v4M11 8v4M8 8v4",
  exchange: "M2.5 10h5l4.5-5.5h5.5M7.5 10l4.5 5.5h5.5M15.5 2.5l2 2-2 2M15.5 13.5l2 2-2 2",
  binding:
    "M8.5 11.5a3.2 3.2 0 0 0 4.6 0l3-3a3.2 3.2 0 0 0-4.6-4.6l-.8.8M11.5 8.5a3.2 3.2 0 0 0-4.6 0l-3 3a3.2 3.2 0 0 0 4.6 4.6l.8-.8",
  flow: "M2.5 8h4v4h-4zM13.5 3h4v4h-4zM13.5 13h4v4h-4zM6.5 10H10M13.5 5H10v10h3.5",
  stream: "M2.5 5.5c2.5-2 5-2 7.5 0s5 2 7.5 0M2.5 10c2.5-2 5-2 7.5 0s5 2 7.5 0M2.5 14.5c2.5-2 5-2 7.5 0s5 2 7.5 0",
  dead: "M17.5 9V5.5a1 1 0 0 0-1-1h-13a1 1 0 0 0-1 1v9a1 1 0 0 0 1 1H10M3 5.5l7 5 7-5M13.5 12.5l4 4M17.5 12.5l-4 4",
  archive: "M2.5 3.5h15v4h-15zM4 7.5v8a1 1 0 0 0 1 1h10a1 1 0 0 0 1-1v-8M8 11h4",
  job: `${CIRCLE}M10 6v4l2.5 2`,
  connection: "M7 2.5v4M13 2.5v4M4.5 6.5h11V9a5.5 5.5 0 0 1-11 0zM10 14.5v3",
  channel: "M3 7h14l-3-3M17 13H3l3 3",
  consumer: "M2.5 11h4l1 2.5h5l1-2.5h4v4.5a1 1 0 0 1-1 1h-13a1 1 0 0 1-1-1zM10 3v6.5M7.5 7L10 9.5 12.5 7",
  cluster: "M3 3.5h14v5H3zM3 11.5h14v5H3zM6 6h.1M6 14h.1",
  user: "M10 3a3.2 3.2 0 1 0 0 6.4A3.2 3.2 0 0 0 10 3zM3.5 17c.5-3 3-4.6 6.5-4.6s6 1.6 6.5 4.6",
  vhost: "M10 2.5l7.5 4-7.5 4-7.5-4zM2.5 10l7.5 4 7.5-4M2.5 13.5l7.5 4 7.5-4",
  policy: "M3 6h7M14 6h3M3 14h3M10 14h7M12 4a2 2 0 1 0 0 4 2 2 0 0 0 0-4zM8 12a2 2 0 1 0 0 4 2 2 0 0 0 0-4z",
  file: "M11.5 2.5h-6a1 1 0 0 0-1 1v13a1 1 0 0 0 1 1h9a1 1 0 0 0 1-1v-10zM11.5 2.5v4h4M7.5 10.5h5M7.5 13.5h5",
  search: "M9 3.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 0 0 0-11zM13 13l4 4",
  plus: "M10 4v12M4 10h12",
  close: "M5 5l10 10M15 5L5 15",
  check: `${CIRCLE}M6.8 10.2l2.2 2.2 4.2-4.6`,
  warning: "M10 3l7.8 13.5H2.2zM10 8.5v3.5M10 14.3v.1",
  info: `${CIRCLE}M10 9.5v4M10 6.6v.1`,
  lock: "M4.5 9h11v8h-11zM7 9V6a3 3 0 0 1 6 0v3",
  rising: "M2.5 14.5l5-5 3 3 7-7M13 5.5h4.5V10",
  loop: "M16.5 8.5A6.7 6.7 0 0 0 4.2 6.7M3.5 3v4h4M3.5 11.5a6.7 6.7 0 0 0 12.3 1.8M16.5 17v-4h-4",
  parked:
    "M4.5 3h11A1.5 1.5 0 0 1 17 4.5v11a1.5 1.5 0 0 1-1.5 1.5h-11A1.5 1.5 0 0 1 3 15.5v-11A1.5 1.5 0 0 1 4.5 3zM8 13.5v-7h2.6a2.1 2.1 0 0 1 0 4.2H8",
  send: "M17.5 2.5l-5 15-3.3-6.7-6.7-3.3zM17.5 2.5l-8.3 8.3",
  redrive: "M7 4L3 8l4 4M3 8h9.5a4.3 4.3 0 0 1 0 8.6H9",
  pause: "M7 4v12M13 4v12",
  play: "M6 4l10 6-10 6z",
  trash: "M3.5 5.5h13M8 5.5V3h4v2.5M5 5.5l.8 11.5h8.4l.8-11.5",
  download: "M10 3v10M6 9l4 4 4-4M3.5 16.5h13",
  upload: "M10 13V3M6 7l4-4 4 4M3.5 16.5h13",
  chevron: "M8 5l5 5-5 5",
  theme: `${CIRCLE}M10 2.5v15M10 6.5l5-2M10 10.5l7-2.5M10 14.5l7-2.5`,
  leave: "M8 3H4v14h4M8.5 10h9M14 6.5l3.5 3.5-3.5 3.5",
  menu: "M3 5h14M3 10h14M3 15h14",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export function icon(name) {
  return svg("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": true }, svg("path", { d: PATHS[name] }));
}
