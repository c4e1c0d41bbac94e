// Draws a flow: exchanges, queues, and the routes between them.

import { exchangeName, href } from "../lib/address.js";
import { h, svg } from "../lib/dom.js";
import { compact, count, plural, shorten } from "../lib/format.js";
import { PATHS } from "../ui/icons.js";
import { NODE, components, layOut } from "./layout.js";

/** @import { Course, Point } from "./layout.js" */
/** @typedef {{kind: "queue" | "exchange", name: string, type: string, count: number, messages: number, messages_parked: number, consumers: number}} FlowNode */
/** @typedef {{from: number, to: number, kind: "binding" | "alternate" | "dead_letter", keys: string[], count: number, in_loop: boolean}} FlowEdge */
/** @typedef {{nodes: FlowNode[], edges: FlowEdge[], omitted: number}} Flow */

const MARGIN = 32;
const COMPONENT_GAP = 28;
const LOOSE_GAP = 16;
const MIN_WIDTH = 4 * (NODE.width + LOOSE_GAP);
const CORNER = 10;
const BEND = 44;
/** Above and below the line. The keys of further edges into one node are in their tooltips. */
const LABEL_OFFSETS = [-5, 13];
const KINDS = { binding: "Binding", alternate: "Alternate exchange", dead_letter: "Dead letters" };

/** It bends early between two columns, which leaves a straight stretch for its label. @param {Point[]} points */
function curves([first, ...rest]) {
  let from = first;
  const steps = rest.map((to) => {
    const { x, y } = from;
    from = to;
    return `C${x + BEND * 0.6} ${y} ${x + BEND * 0.2} ${to.y} ${x + BEND} ${to.y}H${to.x}`;
  });
  return `M${first.x} ${first.y}${steps.join("")}`;
}

/** @param {Point[]} points */
function roundedLines(points) {
  /** @param {Point} corner @param {Point} other */
  const near = ({ x, y }, other) => `${x + Math.sign(other.x - x) * CORNER} ${y + Math.sign(other.y - y) * CORNER}`;
  const steps = points.map((point, index) => {
    const [before, after] = [points[index - 1], points[index + 1]];
    if (!before || !after) return `${before ? "L" : "M"}${point.x} ${point.y}`;
    return `L${near(point, before)}Q${point.x} ${point.y} ${near(point, after)}`;
  });
  return steps.join("");
}

/** @param {FlowEdge} edge @param {Course} course @param {boolean} isDimmed @param {number | undefined} labelOffset */
function drawEdge(edge, { points, isBack }, isDimmed, labelOffset) {
  const keys = edge.keys.filter(Boolean);
  const more = edge.kind === "binding" && edge.count > 1 ? ` +${compact(edge.count - 1)}` : "";
  const label = keys.length > 0 && shorten(keys[0], 15 - more.length) + more;

  const end = points[points.length - 1];
  const anchor = isBack ? points[2] : end;
  return svg(
    `g.edge.${edge.kind}`,
    { class: [edge.in_loop && "loop", isDimmed && "dimmed"].filter(Boolean).join(" ") },
    svg("title", {}, KINDS[edge.kind], keys.length > 0 && `: ${keys.join(", ")}`, edge.in_loop && " (in a loop)"),
    svg("path.course", { d: isBack ? roundedLines(points) : curves(points) }),
    svg("path.arrow", { d: `M${end.x} ${end.y}l-7 -3.5v7z` }),
    label && labelOffset !== undefined && svg("text", { x: anchor.x - 12, y: anchor.y + labelOffset }, label),
  );
}

/** @param {FlowNode} node */
function describe({ kind, type, messages, messages_parked, consumers }) {
  const parked = messages_parked > 0 && `${compact(messages_parked)} parked`;
  if (kind === "exchange") return [type.replace(/^x-/, ""), messages > 0 && compact(messages)];
  return [`${compact(messages)} held`, parked || plural(consumers, "consumer")];
}

/** @param {FlowNode} node */
export function titleOf(node) {
  return node.count > 1 ? `${count(node.count)} more queues` : node.name || "(default)";
}

/** @param {string} vhost @param {FlowNode} node @param {Point} place @param {string} state */
function drawNode(vhost, node, { x, y }, state) {
  const isFolded = node.count > 1;
  const box = { width: NODE.width, height: NODE.height, rx: node.kind === "exchange" ? NODE.height / 2 : 7 };
  const title = isFolded ? `${titleOf(node)}, such as ${node.name}` : `${node.kind} ${titleOf(node)}`;
  return svg(
    `a.node.${node.kind}`,
    {
      class: state,
      href: isFolded ? href(["queues"], { vhost }) : href([`${node.kind}s`, vhost, exchangeName(node.name)]),
      "aria-label": title,
      "data-key": title,
      transform: `translate(${x} ${y - NODE.height / 2})`,
    },
    svg("title", {}, title),
    isFolded && svg("rect", { ...box, x: 4, y: 4 }),
    svg("rect", box),
    svg("path.symbol", { d: PATHS[node.kind], transform: "translate(12 14) scale(.9)" }),
    svg("text.name", { x: 38, y: 20 }, shorten(titleOf(node), 20)),
    svg("text.note", { x: 38, y: 35 }, describe(node).filter(Boolean).join(" · ")),
  );
}

/**
 * Bindings run forward, and so do the dead letters that go to the lesser exchanges. What is left to
 * run back is then the return to the main one.
 * @param {Flow} flow
 */
function byForwardness({ edges }) {
  const fanOut = (/** @type {number} */ node) => edges.filter(({ from }) => from === node).length;
  const rank = (/** @type {FlowEdge} */ edge) => (edge.kind === "dead_letter" ? 1 + fanOut(edge.to) : 0);
  return edges.toSorted((a, b) => rank(a) - rank(b));
}

/**
 * @param {string} vhost
 * @param {Flow} flow
 * @param {(node: FlowNode) => "marked" | "dimmed" | ""} stateOf
 */
export function flowPicture(vhost, flow, stateOf) {
  const { nodes } = flow;
  const [edges, shapes] = [byForwardness(flow), /** @type {Element[][]} */ ([[], []])];
  let [width, top] = [MIN_WIDTH, 0];
  /** @type {number[]} */
  const loose = [];
  /** @param {number} node @param {Point} place */
  const addNode = (node, place) => shapes[1].push(drawNode(vhost, nodes[node], place, stateOf(nodes[node])));
  for (const component of components(nodes.length, edges)) {
    const own = edges.filter(({ from }) => component.includes(from));
    if (own.length === 0) {
      loose.push(...component);
      continue;
    }
    component.sort((a, b) => nodes[a].name.localeCompare(nodes[b].name));
    const laid = layOut(component, own, top);
    const isDimmed = (/** @type {FlowEdge} */ { from, to }) =>
      [from, to].some((end) => stateOf(nodes[end]) === "dimmed");
    for (const [index, edge] of own.entries()) {
      const rivals = own.slice(0, index).filter(({ to, keys }) => to === edge.to && keys.some(Boolean));
      const offset = LABEL_OFFSETS[laid.courses[index].isBack ? 0 : rivals.length];
      shapes[0].push(drawEdge(edge, laid.courses[index], isDimmed(edge), offset));
    }
    for (const node of component) addNode(node, laid.places[node]);
    [width, top] = [Math.max(width, laid.width), laid.bottom + COMPONENT_GAP];
  }
  if (loose.length > 0) {
    shapes[0].push(svg("text.caption", { y: top + 12 }, "Without bindings"));
    const [perRow, rowHeight] = [Math.floor((width + LOOSE_GAP) / (NODE.width + LOOSE_GAP)), NODE.height + LOOSE_GAP];
    for (const [index, node] of loose.entries()) {
      addNode(node, {
        x: (index % perRow) * (NODE.width + LOOSE_GAP),
        y: top + 48 + Math.floor(index / perRow) * rowHeight,
      });
    }
    top += Math.ceil(loose.length / perRow) * rowHeight + COMPONENT_GAP + 12;
  }
  const [fullWidth, height] = [width + 2 * MARGIN, top + COMPONENT_GAP];
  const frame = { viewBox: `${-MARGIN} ${-COMPONENT_GAP} ${fullWidth} ${height}`, width: fullWidth };
  // A picture a little wider than the page shrinks to fit, and a far wider one scrolls.
  const fit = fullWidth < 1600 ? "fitted" : null;
  return h(
    "div.flow",
    {},
    svg("svg", { ...frame, class: fit, role: "group", "aria-label": "Flow of messages" }, shapes),
  );
}

export function flowLegend() {
  const entries = [...Object.entries(KINDS), ["loop", "Part of a loop"]];
  return h(
    "div.flow-legend",
    {},
    entries.map(([kind, label]) =>
      h(
        "span",
        {},
        svg(
          "svg",
          { width: 26, height: 8, "aria-hidden": true },
          svg(`g.edge.${kind}`, {}, svg("path.course", { d: "M0 4h26" })),
        ),
        label,
      ),
    ),
  );
}
