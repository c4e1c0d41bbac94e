// Draws live data, and what goes wrong with it.

import { ApiError, messageOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { morph } from "../lib/morph.js";
import { button, emptyState, linkButton, notice } from "./parts.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Live } from "../lib/live.js" */

/** @param {unknown} error @param {() => unknown} retry */
export function failure(error, retry) {
  const again = button("Try again", retry);
  switch (error instanceof ApiError ? error.status : null) {
    case 0:
      return emptyState(
        "warning",
        "The broker does not answer",
        "Check that it runs, and that you can reach it.",
        again,
      );
    case 401:
      return emptyState("lock", "You may not see this", `${messageOf(error)}. An administrator can give you access.`);
    case 404:
      return notFound();
    default:
      return emptyState("warning", "This could not be loaded", messageOf(error), again);
  }
}

export function notFound() {
  const advice = "It may have been deleted or closed, or the address may be mistyped.";
  return emptyState("search", "Nothing is here", advice, linkButton("Go to the overview", "#/"));
}

/** @param {string} [text] */
export function loading(text = "Loading…") {
  return h("div.loading", { role: "status" }, text);
}

/**
 * @template T
 * @param {Live<T>} live
 * @param {(value: T) => Child} render
 * @param {{quiet?: boolean, waiting?: string}} [options] `quiet` leaves failures to another view of the page.
 */
export function view(live, render, { quiet = false, waiting } = {}) {
  const element = h("div.live");
  const draw = () => {
    const { value, error } = live;
    if (value === undefined) return !quiet && (error ? failure(error, () => live.refresh()) : loading(waiting));
    const isGone = error instanceof ApiError && error.status === 404;
    const cause = isGone ? "This no longer exists." : messageOf(error);
    const stale = error && !quiet ? notice("warn", `${cause} What you see is from before that.`) : null;
    stale?.setAttribute("data-key", "stale");
    return [stale, render(value)];
  };
  live.subscribe(() => morph(element, draw()));
  return element;
}

export function noVhost() {
  return emptyState("lock", "You have no virtual host", "An administrator can give you permissions in one.");
}
