// Brief news in a corner of the window.

import { messageOf } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { whileChanging } from "../lib/live.js";
import { button, notice } from "./parts.js";

const SHOWN_MS = 6000;

export const tray = h("div.tray", { role: "status", "aria-label": "News" });

/** Bad news stays until it is dismissed. @param {import("../lib/dom.js").Child} text @param {import("./parts.js").Tone} [tone] */
export function toast(text, tone = "good") {
  const dismiss = () => element.remove();
  const element = notice(tone, text, button("", dismiss, { icon: "close", kind: "quiet small", name: "Dismiss" }));
  tray.append(element);
  if (tone === "good") setTimeout(dismiss, SHOWN_MS);
}

/** For a change that needs no form. @param {() => Promise<unknown>} change @param {string} news */
export async function act(change, news) {
  try {
    await whileChanging(change);
    toast(news);
  } catch (error) {
    toast(messageOf(error), "bad");
  }
}
