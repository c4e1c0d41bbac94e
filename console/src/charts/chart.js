// A line chart. Its legend reads out the latest values, or those under the pointer or the arrow keys.

import { h, svg } from "../lib/dom.js";
import { clock, compact } from "../lib/format.js";
import { morph } from "../lib/morph.js";
import { timeTicks, valueStep } from "./scale.js";

/** @typedef {{label: string, color: string, values: (number | null)[], isFilled?: boolean}} Line */
/** @typedef {{start: number, stepMs: number, lines: Line[]}} Plot */

const GRID_LINES = 4;

/** In a box of 100 by 100. Only the start of a line can be missing. @param {Line} line @param {number} top */
function shapes({ color, values, isFilled }, top) {
  const points = values.flatMap((value, index) =>
    value === null ? [] : [[(100 * index) / (values.length - 1), 100 - (100 * value) / top]],
  );
  if (points.length === 0) return null;
  const path = `M${points.map((point) => point.map((part) => part.toFixed(2)).join(" ")).join("L")}h0`;
  return svg(
    `g.${color}`,
    {},
    isFilled && svg("path.area", { d: `${path}V100H${points[0][0]}z` }),
    svg("path.line", { d: path }),
  );
}

/** @param {Plot} plot @param {number | null} pointed */
function picture({ start, stepMs, lines }, pointed) {
  const last = lines[0].values.length - 1;
  const step = valueStep(Math.max(0, ...lines.flatMap((line) => line.values.map(Number))), GRID_LINES);
  const across = (/** @type {number} */ index) => `${(100 * index) / last}%`;
  const down = (/** @type {number} */ value) => `${100 - (100 * value) / (step * GRID_LINES)}%`;
  const levels = Array.from({ length: GRID_LINES + 1 }, (_, index) => index * step);
  return svg(
    "svg",
    { "aria-hidden": true },
    levels.map((level) => [
      svg("line.grid", { x2: "100%", y1: down(level), y2: down(level) }),
      svg("text.level", { x: -8, y: down(level) }, compact(level)),
    ]),
    timeTicks(start, start + last * stepMs).map((time) =>
      svg("text.time", { x: across((time - start) / stepMs), y: "100%", dy: 18 }, clock(time)),
    ),
    svg(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
      lines.map((line) => shapes(line, step * GRID_LINES)),
    ),
    pointed !== null && [
      svg("line.pointer", { x1: across(pointed), x2: across(pointed), y2: "100%" }),
      lines.map(
        ({ color, values: { [pointed]: value } }) =>
          value !== null && svg(`circle.${color}`, { cx: across(pointed), cy: down(value), r: 3.5 }),
      ),
    ],
  );
}

/** @param {string} title @param {(value: number) => string} format */
export function chart(title, format) {
  const [legend, moment] = [h("div.legend"), h("span.muted")];
  const canvas = h("div.plot", {
    tabindex: 0,
    role: "group",
    "aria-label": `${title}. The arrow keys move through time.`,
  });
  /** @type {Plot | undefined} */
  let plot;
  /** @type {number | null} */
  let pointed = null;
  const lastIndex = () => (plot?.lines[0].values.length ?? 1) - 1;

  const draw = () => {
    if (!plot) return;
    const index = pointed ?? lastIndex();
    /** @param {Line} line */
    const entry = ({ label, color, values: { [index]: value } }) =>
      h(`span.${color}`, {}, label, " ", h("strong", {}, value === null ? "–" : format(value)));
    morph(legend, plot.lines.map(entry));
    morph(moment, pointed !== null && clock(plot.start + pointed * plot.stepMs, { seconds: true }));
    morph(canvas, picture(plot, pointed));
  };
  /** @param {number | null} index */
  const point = (index) => {
    pointed = index === null ? null : Math.min(lastIndex(), Math.max(0, Math.round(index)));
    draw();
  };
  canvas.addEventListener("pointermove", ({ clientX }) => {
    const { left, width } = canvas.getBoundingClientRect();
    point(((clientX - left) / width) * lastIndex());
  });
  canvas.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) point((pointed ?? lastIndex()) + step);
  });
  for (const leaving of ["pointerleave", "blur"]) canvas.addEventListener(leaving, () => point(null));
  return {
    element: h("figure.chart", {}, h("figcaption", {}, h("h3", {}, title), moment), canvas, legend),
    /** @param {Plot} latest */
    update(latest) {
      plot = latest;
      draw();
    },
  };
}
