// The part of the address after `#`, which names the view and holds its settings.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/** Leaves out what is null or undefined. @param {Query} query */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return text && `?${text}`;
}

/** @param {string[]} path @param {Query} [query] */
export function href(path, query = {}) {
  return `#/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;
}

/** @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

export function here() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return {
    path: path.split("/").filter(Boolean).map(decode),
    /** @type {Record<string, string | undefined>} */
    query: Object.fromEntries(new URLSearchParams(query.join("?"))),
  };
}

/** The present address, with some settings changed. @param {Query} changes */
export function hrefWith(changes) {
  const { path, query } = here();
  return href(path, { ...query, ...changes });
}

/** Notes settings in the address without drawing the page again. @param {Query} changes */
export function remember(changes) {
  history.replaceState(null, "", hrefWith(changes));
}

/** Leaves the present view at once, and draws the new one even if it is the same. @param {string} address */
export function go(address) {
  if (address !== location.hash) history.pushState(null, "", address);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** The default exchange has no name, so a path needs one for it. @param {string} name */
export function exchangeName(name) {
  return name || "amq.default";
}
