// Numbers, sizes and times as people read them.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const TENTHS = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export function count(value) {
  return WHOLE.format(value);
}

/** As `1.25M`. @param {number} value */
export function compact(value) {
  return COMPACT.format(value);
}

/** @param {number} perSecond */
export function rate(perSecond) {
  return `${(Math.abs(perSecond) < 10 ? TENTHS : WHOLE).format(perSecond)}/s`;
}

/** @param {number} value @param {string} one @param {string} [many] */
export function plural(value, one, many = `${one}s`) {
  return `${count(value)} ${value === 1 ? one : many}`;
}

/** @param {number} value */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${(power === 0 ? WHOLE : TENTHS).format(value / 1024 ** power)} ${units[power]}`;
}

/** In its two largest units. @param {number} ms */
export function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  if (seconds < 1) return `${count(Math.max(ms, 0))} ms`;
  const amounts = [seconds / 86_400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const first = amounts.findIndex(Boolean);
  const parts = ["d", "h", "min", "s"].map((unit, index) => amounts[index] > 0 && `${count(amounts[index])} ${unit}`);
  return parts
    .slice(first, first + 2)
    .filter(Boolean)
    .join(" ");
}

/** In the reader's time zone, as `2031-05-17 09:30:00`. @param {number | string} time */
export function dateTime(time) {
  const date = new Date(time);
  const local = new Date(date.getTime() - date.getTimezoneOffset() * 60_000);
  return Number.isNaN(local.getTime()) ? String(time) : local.toISOString().replace("T", " ").slice(0, -5);
}

/** @param {number} time @param {{seconds?: boolean}} [options] */
export function clock(time, { seconds = false } = {}) {
  return dateTime(time).slice(11, seconds ? 19 : 16);
}

/** A string as it is, and anything else as JSON. @param {unknown} value */
export function plain(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** @param {string} text @param {number} most */
export function shorten(text, most) {
  const characters = [...text];
  if (characters.length <= most) return text;
  const tail = Math.floor((most - 1) / 2);
  return `${characters.slice(0, most - 1 - tail).join("")}…${characters.slice(-tail).join("")}`;
}

/** @param {{message_stats?: import("./types.js").MessageStats}} object @param {string} counter */
export function rateOf(object, counter) {
  return object.message_stats?.[`${counter}_details`]?.rate ?? 0;
}
