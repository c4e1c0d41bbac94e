// Places the nodes of a flow in columns, so that messages run from left to right.

/** @typedef {{from: number, to: number}} Edge */
/** @typedef {{x: number, y: number}} Point */
/** A node, or a point at which a long edge crosses a column. @typedef {Point & {column: number, height: number, before: Slot[], after: Slot[]}} Slot */
/** @typedef {{points: Point[], isBack: boolean}} Course */

export const NODE = { width: 180, height: 46 };
export const COLUMN_GAP = 124;
const ROW_GAP = 12;
const LANE_GAP = 18;
const SWEEPS = 6;

/** Edges that come earlier are the likelier to run forward. @param {Edge[]} edges */
function forwardEdges(edges) {
  /** @type {Edge[]} */
  const forward = [];
  for (const edge of edges) {
    const reached = new Set([edge.to]);
    for (const node of reached) {
      for (const next of forward) if (next.from === node) reached.add(next.to);
    }
    if (!reached.has(edge.from)) forward.push(edge);
  }
  return forward;
}

/** @param {number[]} nodes @param {Edge[]} forward */
function columnsOf(nodes, forward) {
  /** @type {Record<number, number>} */
  const column = Object.fromEntries(nodes.map((node) => [node, 0]));
  for (let hasMoved = true; hasMoved;) {
    const short = forward.filter(({ from, to }) => column[to] <= column[from]);
    for (const { from, to } of short) column[to] = Math.max(column[to], column[from] + 1);
    hasMoved = short.length > 0;
  }
  // A node that nothing leads to stands next to what it leads to.
  for (const node of nodes.filter((it) => !forward.some(({ to }) => to === it))) {
    const onward = forward.filter(({ from }) => from === node).map(({ to }) => column[to]);
    if (onward.length > 0) column[node] = Math.min(...onward) - 1;
  }
  return column;
}

/** @param {Slot[]} slots */
function meanY(slots) {
  return slots.reduce((sum, slot) => sum + slot.y, 0) / slots.length;
}

/** Moves each slot of a column as near to its neighbours as the others leave room for. @param {Slot[]} column @param {"before" | "after"} side */
function settle(column, side) {
  for (const slot of column) if (slot[side].length > 0) slot.y = meanY(slot[side]);
  column.sort((a, b) => a.y - b.y);
  /** Slots that touch move as one. @type {{slots: Slot[], top: number, height: number}[]} */
  const stacks = [];
  for (const slot of column) {
    let stack = { slots: [slot], top: slot.y - slot.height / 2, height: slot.height };
    for (let above; (above = stacks.at(-1)) && above.top + above.height > stack.top; stacks.pop()) {
      const slots = [...above.slots, ...stack.slots];
      const top = (above.top * above.slots.length + (stack.top - above.height) * stack.slots.length) / slots.length;
      stack = { slots, top, height: above.height + stack.height };
    }
    stacks.push(stack);
  }
  for (let { slots, top } of stacks) {
    for (const slot of slots) {
      slot.y = top + slot.height / 2;
      top += slot.height;
    }
  }
}

/** Its top and its bottom. @param {Slot} slot */
function extent({ y, height }) {
  return [y - height / 2, y + height / 2];
}

/**
 * The edges back to one node share a lane, at the nearest height that is free in all columns on the way.
 * @param {Edge[]} backward @param {Record<number, Slot>} places @param {Slot[][]} columns
 */
function lanesOf(backward, places, columns) {
  /** @type {Map<Edge, {y: number, nth: number}>} */
  const lanes = new Map();
  const taken = columns.map((column) => column.map(extent));
  for (const [nth, [to, edges]] of [...Map.groupBy(backward, (edge) => edge.to)].entries()) {
    const passed = taken.slice(places[to].column, Math.max(...edges.map(({ from }) => places[from].column)) + 1);
    const obstacles = passed.flat();
    const [y] = obstacles
      .flatMap(([top, bottom]) => [bottom + LANE_GAP / 2, top - LANE_GAP / 2])
      .filter((height) => obstacles.every(([top, bottom]) => height < top - 1 || height > bottom + 1))
      .sort((a, b) => Math.abs(a - places[to].y) - Math.abs(b - places[to].y));
    for (const column of passed) column.push([y - LANE_GAP / 2, y + LANE_GAP / 2]);
    const lane = { y, nth };
    for (const edge of edges) lanes.set(edge, lane);
  }
  return lanes;
}

/** @param {Point} from @param {Point} to @param {number} lane @param {number} nth */
function wayBack(from, to, lane, nth) {
  const margin = 16 + (nth % 3) * 5;
  const [start, end] = [from.x + NODE.width, to.x];
  const [right, left] = [start + margin, end - margin];
  const corners = [
    [start, from.y],
    [right, from.y],
    [right, lane],
    [left, lane],
    [left, to.y],
    [end, to.y],
  ];
  return corners.map(([x, y]) => ({ x, y }));
}

/**
 * A node's place is the middle of its left side.
 * @param {number[]} nodes All connected.
 * @param {Edge[]} edges
 * @param {number} top
 */
export function layOut(nodes, edges, top) {
  const forward = forwardEdges(edges);
  const columnOf = columnsOf(nodes, forward);
  /** @type {Slot[][]} */
  const columns = [];
  /** @param {number} column @param {number} height @returns {Slot} */
  const newSlot = (column, height) => {
    const slots = (columns[column] ??= []);
    const slot = {
      column,
      height: height + ROW_GAP,
      x: column * (NODE.width + COLUMN_GAP),
      y: slots.length,
      before: [],
      after: [],
    };
    slots.push(slot);
    return slot;
  };
  /** @type {Record<number, Slot>} */
  const places = Object.fromEntries(nodes.map((node) => [node, newSlot(columnOf[node], NODE.height)]));

  /** Edges to one node share their crossings, and so run as one line. @type {Record<string, Slot>} */
  const crossings = {};
  const chains = new Map(
    forward.map((edge) => {
      const chain = [places[edge.from]];
      for (let column = columnOf[edge.from] + 1; column <= columnOf[edge.to]; column++) {
        const isLast = column === columnOf[edge.to];
        const slot = isLast ? places[edge.to] : (crossings[`${edge.to} ${column}`] ??= newSlot(column, 0));
        slot.before.push(chain[chain.length - 1]);
        chain[chain.length - 1].after.push(slot);
        chain.push(slot);
      }
      return [edge, chain];
    }),
  );
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    for (const column of columns) settle(column, "before");
    for (const column of columns.toReversed()) settle(column, "after");
  }
  for (const column of columns) settle(column, "before");

  const slots = columns.flat();
  const lanes = lanesOf(
    edges.filter((edge) => !chains.has(edge)),
    places,
    columns,
  );
  const heights = [...slots.flatMap(extent), ...[...lanes.values()].flatMap(({ y }) => [y - LANE_GAP / 2, y])];
  const shift = top - Math.min(...heights);
  for (const point of [...slots, ...new Set(lanes.values())]) point.y += shift;
  /** @param {Edge} edge @returns {Course} */
  const course = (edge) => {
    const lane = lanes.get(edge);
    if (lane) return { points: wayBack(places[edge.from], places[edge.to], lane.y, lane.nth), isBack: true };
    const sides =
      chains.get(edge)?.flatMap(({ x, y }) => [
        { x, y },
        { x: x + NODE.width, y },
      ]) ?? [];
    return { points: sides.slice(1, -1), isBack: false };
  };
  return {
    places,
    courses: edges.map(course),
    width: columns.length * (NODE.width + COLUMN_GAP) - COLUMN_GAP,
    bottom: Math.max(...heights) + shift,
  };
}

/** The sets of nodes that edges connect, the largest first. @param {number} count @param {Edge[]} edges */
export function components(count, edges) {
  let owners = Array.from({ length: count }, (_, node) => node);
  for (const { from, to } of edges) {
    const [kept, merged] = [owners[from], owners[to]];
    owners = owners.map((owner) => (owner === merged ? kept : owner));
  }
  return [...Map.groupBy(owners.keys(), (node) => owners[node]).values()].sort((a, b) => b.length - a.length);
}
