// Forms in front of the page.

import { messageOf } from "../lib/api.js";
import { h, newId, nodesOf } from "../lib/dom.js";
import { whileChanging } from "../lib/live.js";
import { valuesOf } from "./fields.js";
import { button, notice } from "./parts.js";
import { toast } from "./toast.js";
import { loading } from "./view.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Values } from "./fields.js" */

/** Shows it until it is closed. @param {HTMLDialogElement} dialog */
export function present(dialog) {
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/**
 * Runs `action` for each submission, one at a time, and shows in `problem` why one fails.
 * @param {HTMLFormElement} form @param {HTMLElement} problem @param {(values: Values) => unknown} action
 */
export function handleSubmit(form, problem, action) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    problem.replaceChildren();
    try {
      await action(valuesOf(form));
    } catch (error) {
      problem.replaceChildren(notice("bad", messageOf(error)));
    }
    form.ariaBusy = null;
  });
}

/**
 * @typedef {object} Form
 * @property {string} title
 * @property {(signal: AbortSignal) => Promise<Child>} [effect] Finds out what it would do. It cannot be submitted before that.
 * @property {Child} [fields]
 * @property {string} submit
 * @property {boolean} [isDestructive]
 * @property {(values: Values) => Promise<string | void>} action Gives the news to announce.
 */

/** @param {Form} form */
export function openForm({ title, effect, fields, submit, isDestructive, action }) {
  const [heading, problem] = [h("h2", { id: newId() }, title), h("div.problem", { role: "alert" })];
  const foreseen = effect && h("div.effect", { id: newId(), "aria-live": "polite" }, loading("Counting…"));
  const cancel = button("Cancel", () => dialog.close());
  const confirm = h("button.button", { class: isDestructive ? "destroy" : "primary", disabled: !!effect }, submit);
  const form = h("form", {}, heading, h("div.body", {}, foreseen, fields), problem, h("footer", {}, cancel, confirm));
  const dialog = h("dialog", { "aria-labelledby": heading.id, "aria-describedby": foreseen?.id }, form);
  handleSubmit(form, problem, async (values) => {
    const news = await whileChanging(() => action(values));
    dialog.close();
    if (news) toast(news);
  });
  present(dialog);
  if (isDestructive && !fields) cancel.focus();

  const closed = new AbortController();
  dialog.addEventListener("close", () => closed.abort());
  effect?.(closed.signal).then(
    (content) => {
      foreseen?.replaceChildren(...nodesOf(content));
      confirm.disabled = false;
    },
    (error) => foreseen?.replaceChildren(notice("bad", messageOf(error))),
  );
}

/**
 * @param {string} title
 * @param {string} submit
 * @param {(signal: AbortSignal) => Child | Promise<Child>} effect What will be lost, as of now.
 * @param {() => Promise<string | void>} action
 */
export function confirmLoss(title, submit, effect, action) {
  openForm({ title, submit, isDestructive: true, effect: async (signal) => h("p", {}, await effect(signal)), action });
}
