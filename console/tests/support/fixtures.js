// Each test gets a broker of its own, and fails if the browser logs anything or calls anyone else.

import { test as base, expect } from "@playwright/test";
import { Broker, PASSWORD } from "./broker.js";
import { serveFromDisk } from "./browser.js";

export { expect };

export const test = base.extend({
  hasArchive: [false, { option: true }],

  broker: async ({ hasArchive }, use) => {
    const broker = await Broker.start({ hasArchive });
    await use(broker);
    await broker.stop();
  },

  client: async ({ broker }, use) => use(await broker.channel()),

  /** A test that provokes a refusal adds a pattern for the browser's note of it. */
  // eslint-disable-next-line no-empty-pattern -- Playwright reads the pattern to learn what a fixture needs.
  expectedInLog: async ({}, use) => use([]),

  page: async ({ page, broker, expectedInLog }, use) => {
    const log = [];
    page.on("console", (message) => ["error", "warning"].includes(message.type()) && log.push(message.text()));
    page.on("pageerror", (error) => log.push(error.stack));
    page.on(
      "request",
      (request) => request.url().replace("blob:", "").startsWith(broker.url) || log.push(request.url()),
    );
    if (process.env.CONSOLE_FROM_DISK) await serveFromDisk(page);
    await use(page);
    await page.close();
    expect(log.filter((entry) => !expectedInLog.some((pattern) => pattern.test(entry)))).toEqual([]);
  },

  /** Logs in at an address, through the form. */
  open: async ({ page, broker }, use) =>
    use(async (address = "", user = "guest") => {
      await page.goto(`${broker.url}#/${address}`);
      await logIn(page, user, user === "guest" ? "guest" : PASSWORD);
      await expect(page.getByRole("navigation", { name: "Sections" })).toBeVisible();
    }),

  /** Goes to an address, and waits until all of its page has loaded. */
  visit: async ({ page }, use) =>
    use(async (address) => {
      await page.evaluate((hash) => {
        globalThis.document.querySelector("main").replaceChildren();
        globalThis.history.pushState(null, "", hash);
        globalThis.dispatchEvent(new Event("hashchange"));
      }, `#/${address}`);
      await expect(page.locator("main > *").first()).toBeVisible();
      await expect(page.locator(".loading")).toHaveCount(0);
    }),
});

export async function logIn(page, user, password) {
  await page.getByLabel("User name").fill(user);
  await page.getByLabel("Password").fill(password);
  await page.keyboard.press("Enter");
}

export function button(scope, name) {
  return scope.getByRole("button", { name, exact: true });
}

export function link(scope, name) {
  return scope.getByRole("link", { name, exact: true });
}

export function tab(page, name) {
  return page.getByRole("navigation", { name: "Tabs" }).getByRole("link", { name });
}

export function row(page, text) {
  return page.getByRole("row").filter({ hasText: text });
}

export function news(page) {
  return page.getByRole("status", { name: "News" });
}

/** Fills in the open dialog by its labels, submits it, and waits for it to close. */
export async function submit(page, name, values = {}) {
  const dialog = page.getByRole("dialog");
  for (const [label, value] of Object.entries(values)) {
    const control = dialog.getByLabel(label, { exact: true }).first();
    if (await control.evaluate((element) => element.tagName === "SELECT")) await control.selectOption(value);
    else await control.fill(value);
  }
  await button(dialog, name).click();
  await expect(dialog).toHaveCount(0);
  await expect(page.locator("main[aria-busy]")).toHaveCount(0);
}

/** Clicks a link, and waits for the next page, as the present one stays until that has loaded. */
export async function follow(target) {
  const present = await target.page().locator("main > *").first().elementHandle();
  await target.click();
  await expect.poll(() => present.evaluate((element) => element.isConnected)).toBe(false);
}
