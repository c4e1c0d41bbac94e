// The page for whoever is not logged in.

import { ApiError } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { logIn } from "../lib/session.js";
import { handleSubmit } from "../ui/dialog.js";
import { textField } from "../ui/fields.js";
import { notice } from "../ui/parts.js";
import { brand } from "./frame.js";

/** @type {Record<string, string | undefined>} */
const EXPLANATIONS = {
  "Login failed": "The name or the password is wrong. The user guest can log in only from the broker’s own machine.",
  "Not management user": "This user has no tag that opens the console. An administrator can add the tag management.",
};

/** @param {() => unknown} proceed @param {string} [news] */
export function showLogin(proceed, news) {
  const problem = h("div.problem", { role: "alert" }, news && notice("info", news));
  const form = h(
    "form.card",
    {},
    h("h1", {}, "Log in"),
    textField("User name", "name", { required: true, autocomplete: "username" }),
    textField("Password", "password", { required: true, type: "password", autocomplete: "current-password" }),
    problem,
    h("button.button.primary", {}, "Log in"),
  );
  handleSubmit(form, problem, async ({ name, password }) => {
    await logIn(name, password).catch((error) => {
      const explanation = error instanceof ApiError && EXPLANATIONS[error.message];
      throw explanation ? new Error(explanation) : error;
    });
    await proceed();
  });
  document.title = "Log in · Leveret";
  document.body.replaceChildren(h("main.login", {}, h("div.brand", {}, brand()), form));
  form.querySelector("input")?.focus();
}
