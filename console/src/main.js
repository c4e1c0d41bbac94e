// Starts the console, and shows the page that the address names.

import { here } from "./lib/address.js";
import { ApiError, SESSION_ENDED, messageOf } from "./lib/api.js";
import { nodesOf } from "./lib/dom.js";
import { forgetLogin, hasTag, loadUser, logOut, mayBeLoggedIn } from "./lib/session.js";
import { applyTheme } from "./lib/theme.js";
import { main, showFrame } from "./shell/frame.js";
import { showLogin } from "./shell/login.js";
import { findRoute } from "./shell/routes.js";
import { SECTIONS } from "./shell/sections.js";
import { listenForShortcuts } from "./shell/shortcuts.js";
import { closeDialogs } from "./ui/dialog.js";
import { toast, tray } from "./ui/toast.js";
import { failure, notFound } from "./ui/view.js";

let visit = new AbortController();

function closePage() {
  visit.abort();
  visit = new AbortController();
  closeDialogs();
  return visit.signal;
}

/** @param {string} [news] */
function askForLogin(news) {
  closePage();
  forgetLogin();
  main.replaceChildren();
  tray.replaceChildren();
  showLogin(show, news);
}

function leave() {
  closePage();
  logOut().then(
    () => askForLogin(),
    (error) => toast(`You are still logged in. ${messageOf(error)}`, "bad"),
  );
}

/** @param {AbortSignal} signal */
async function content(signal) {
  const { path, query } = here();
  await loadUser(signal);
  const { needs } = SECTIONS.find((section) => section.path === path[0]) ?? {};
  if (needs && !hasTag(needs)) throw new ApiError(401, `This page needs the tag ${needs}`);
  const route = findRoute(path);
  return route ? route.page({ params: route.params, query, signal }) : notFound();
}

/** A control that redraws the page, such as a tab, keeps the focus. Otherwise it starts at the top. @param {Node[]} nodes */
function replacePage(nodes) {
  const name = document.activeElement?.getAttribute("data-focus");
  main.replaceChildren(...nodes);
  const successor = name ? main.querySelector(`[data-focus="${CSS.escape(name)}"]`) : null;
  (successor instanceof HTMLElement ? successor : main).focus({ preventScroll: true });
  if (!successor) scrollTo(0, 0);
}

async function show() {
  if (!mayBeLoggedIn()) return askForLogin();
  const signal = closePage();
  main.ariaBusy = "true";
  const page = await content(signal).catch((error) => failure(error, show));
  if (signal.aborted) return;
  showFrame(leave);
  replacePage(nodesOf(page));
  main.ariaBusy = null;
}

applyTheme();
listenForShortcuts();
addEventListener("hashchange", show);
addEventListener(SESSION_ENDED, () => askForLogin("Your session has ended. Log in to carry on where you were."));
void show();
