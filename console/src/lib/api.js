// Calls the management API.

import { queryString } from "./address.js";

/** @typedef {import("./address.js").Query} Query */
/** @typedef {{query?: Query, body?: unknown, headers?: Record<string, string>, signal?: AbortSignal}} Options */

export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const SESSION_ENDED = "session-ended";

/** Relative, so that it holds under a proxy's prefix. @param {string[]} path @param {Query} [query] */
export function apiUrl(path, query = {}) {
  // A browser resolves these however they are encoded, and the call would reach something else.
  const dots = path.find((segment) => segment === "." || segment === "..");
  if (dots) throw new Error(`A browser cannot put the name “${dots}” in an address. Use leveret ctl for it.`);
  return `api/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;
}

/**
 * Keeps the digits of an integer that a double would round, such as a 64-bit id in a header.
 * @param {string} _key @param {unknown} value @param {{source?: string}} [context]
 */
function exactly(_key, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value) && context?.source;
  return isRounded ? Reflect.get(JSON, "rawJSON")(context.source) : value;
}

/** @param {string} text @returns {any} */
export function parseJson(text) {
  return JSON.parse(text, /\d{16}/.test(text) ? exactly : undefined);
}

/** @param {string} method @param {string[]} path @param {Options} [options] @returns {Promise<any>} */
export async function call(method, path, { query, body, headers, signal } = {}) {
  const request = new Request(apiUrl(path, query), {
    method,
    signal,
    // It keeps the browser from asking for a password itself.
    headers: { "x-requested-with": "console", ...headers },
    body: body instanceof Blob ? body : JSON.stringify(body),
  });
  let response, text;
  try {
    response = await fetch(request);
    text = await response.text();
  } catch {
    signal?.throwIfAborted();
    throw new ApiError(0, "The broker does not answer.");
  }
  const answer = response.headers.get("content-type")?.includes("json") ? parseJson(text) : undefined;
  if (response.ok) return answer;
  if (response.headers.has("www-authenticate") && !headers?.authorization) dispatchEvent(new Event(SESSION_ENDED));
  throw new ApiError(response.status, answer?.reason ?? `${response.status} ${response.statusText}`);
}

/** @param {string[]} path @param {Query} [query] @param {AbortSignal} [signal] */
export function get(path, query, signal) {
  return call("GET", path, { query, signal });
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** One character for each byte, as a header's value and `btoa` need it. @param {string} text */
export function utf8Bytes(text) {
  return String.fromCharCode(...new TextEncoder().encode(text));
}
