// The settings that people most often give a queue, so that nobody has to remember their names.

/** @type {[string, string, import("../ui/pairs.js").Kind, string][]} */
const SETTINGS = [
  ["Message TTL", "message-ttl", "number", "Milliseconds"],
  ["Max length", "max-length", "number", "Messages"],
  ["Max bytes", "max-length-bytes", "number", "Bytes"],
  ["Overflow", "overflow", "text", "drop-head or reject-publish"],
  ["Dead-letter exchange", "dead-letter-exchange", "text", "Its name"],
  ["Dead-letter key", "dead-letter-routing-key", "text", "A routing key"],
  ["Delivery limit", "delivery-limit", "number", "Redeliveries"],
  ["Delayed retry", "delayed-retry-min", "number", "Milliseconds"],
  ["Deduplication", "deduplication-window", "number", "Milliseconds"],
  ["Order by key", "group-header", "text", "A header’s name"],
  ["Archive", "archive", "boolean", "true"],
  ["Max age", "max-age", "text", "Of a stream, as 7D"],
  ["Expires", "expires", "number", "Milliseconds unused"],
];

/** @type {import("../ui/pairs.js").Preset} */
export const ALTERNATE = { label: "Alternate exchange", name: "alternate-exchange", kind: "text", example: "Its name" };

export const POLICY_KEYS = SETTINGS.map(([label, name, kind, example]) => ({ label, name, kind, example }));

/** @type {import("../ui/pairs.js").Preset[]} */
export const QUEUE_ARGUMENTS = [
  ...POLICY_KEYS.map((preset) => ({ ...preset, name: `x-${preset.name}` })),
  { label: "Priorities", name: "x-max-priority", kind: "number", example: "1 to 255" },
  { label: "Single active consumer", name: "x-single-active-consumer", kind: "boolean", example: "true" },
];
