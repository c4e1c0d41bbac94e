// Who is logged in. The login itself is a cookie that scripts cannot read.

import { here } from "./address.js";
import { call, get, utf8Bytes } from "./api.js";

/** Set while there may be a cookie, so that a first visit needs no refused call to find out. */
const LOGGED_IN = "leveret.logged-in";

/** @type {{name: string, tags: string[], vhosts: string[]}} */
export const user = { name: "", tags: [], vhosts: [] };

export function mayBeLoggedIn() {
  return localStorage.getItem(LOGGED_IN) !== null;
}

export function forgetLogin() {
  localStorage.removeItem(LOGGED_IN);
}

/** @param {AbortSignal} signal */
export async function loadUser(signal) {
  Object.assign(user, await get(["session"], {}, signal));
}

/** @param {string} name @param {string} password */
export async function logIn(name, password) {
  await call("POST", ["session"], { headers: { authorization: `Basic ${btoa(utf8Bytes(`${name}:${password}`))}` } });
  localStorage.setItem(LOGGED_IN, "");
}

export async function logOut() {
  await call("DELETE", ["session"]);
  forgetLogin();
}

/** @typedef {"policymaker" | "monitoring" | "administrator"} Tag */

/** @param {Tag} tag */
export function hasTag(tag) {
  return user.tags.includes(tag) || user.tags.includes("administrator");
}

/** The one that the address names, or else the likeliest. */
export function preferredVhost() {
  return here().query.vhost ?? (user.vhosts.includes("/") ? "/" : (user.vhosts[0] ?? "/"));
}

/** A listing's path, narrowed to the virtual host that the address names. @param {string} resource */
export function inChosenVhost(resource) {
  const { vhost } = here().query;
  return vhost ? [resource, vhost] : [resource];
}

/** Why something is not allowed, if it is not. @param {import("./types.js").Rights} rights @param {"configure" | "write" | "read"} right */
export function without(rights, right) {
  return !rights[right] && `You need the ${right} permission for this`;
}
