import { fill } from "./support/broker.js";
import { expect, link, tab, test } from "./support/fixtures.js";

/** Presses Tab until the element has the focus, which fails if the keyboard cannot reach it. */
async function tabTo(page, target) {
  await expect(target).toBeVisible();
  for (let left = 60; left > 0 && !(await target.evaluate((it) => it === document.activeElement)); left--) {
    await page.keyboard.press("Tab");
  }
  await expect(target).toBeFocused();
}

test("a queue is created, published to and read with the keyboard alone", async ({ page, open }) => {
  const { keyboard } = page;
  await open();
  await keyboard.type("gq");
  await expect(page.getByRole("heading", { name: "Queues" })).toBeVisible();
  await tabTo(page, page.getByRole("button", { name: "Create a queue" }));
  await keyboard.press("Enter");
  await keyboard.type("jobs\n");

  const publish = page.getByRole("main").getByRole("button", { name: "Publish" });
  await tabTo(page, publish);
  await keyboard.press("Enter");
  await keyboard.type("hello");
  await tabTo(page, page.getByRole("dialog").getByRole("button", { name: "Publish" }));
  await keyboard.press("Enter");
  await expect(publish).toBeFocused();

  await tabTo(page, tab(page, "Messages"));
  await keyboard.press("Enter");
  await expect(page.locator(".message")).toHaveCount(1);
  await expect(tab(page, "Messages")).toBeFocused();
  await keyboard.press("j");
  await keyboard.press("Enter");
  await expect(page.getByRole("group", { name: "Body" })).toHaveText("hello");
});

test("the finder goes to a queue, and the help lists the keys", async ({ page, client, open }) => {
  for (const name of ["billing.eu", "billing.us"]) await client.assertQueue(name);
  await open();
  await page.keyboard.press("Control+k");
  await page.keyboard.type("billing");
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("heading", { name: "billing.us" })).toBeVisible();
  await page.keyboard.press("?");
  await expect(page.getByRole("dialog", { name: "Keyboard" })).toContainText("Search this page");
  await page.keyboard.press("Escape");
  await expect(page.getByRole("dialog")).toHaveCount(0);
});

test("the focus stays with its row when a refresh moves that", async ({ page, client, open }) => {
  for (const name of ["a", "b", "c"]) await client.assertQueue(name);
  await open("queues?sort=messages_ready&reverse=true");
  const names = page.locator("td.name a");
  await expect(names).toHaveText(["c", "b", "a"]);
  await page.keyboard.type("jjj");
  await fill(client, "a", ["x"]);
  await expect(names).toHaveText(["a", "c", "b"]);
  await expect(link(page, "a")).toBeFocused();
  await page.keyboard.type("/b");
  await expect(names).toHaveText(["b"]);
});
