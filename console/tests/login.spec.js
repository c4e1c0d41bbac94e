import { PASSWORD } from "./support/broker.js";
import { button, expect, logIn, test } from "./support/fixtures.js";

const REFUSED = /status of 401/;

test("a login leads to the address that was asked for, and holds in another tab until the logout", async ({
  page,
  broker,
  context,
  open,
}) => {
  await open("exchanges");
  await expect(page.getByRole("heading", { name: "Exchanges" })).toBeVisible();
  const kept = await page.evaluate(() => JSON.stringify([document.cookie, localStorage, sessionStorage]));
  expect(kept).toBe('["",{"leveret.logged-in":""},{}]');

  const second = await context.newPage();
  await second.goto(`${broker.url}#/queues`);
  await expect(second.getByRole("heading", { name: "Queues" })).toBeVisible();
  await second.close();

  await button(page, "Log out").click();
  await expect(page.getByRole("heading", { name: "Log in" })).toBeVisible();
  expect(await context.cookies()).toEqual([]);
});

test("a wrong password and a missing tag are explained", async ({ page, broker, expectedInLog }) => {
  expectedInLog.push(REFUSED);
  await broker.addUser("app", "");
  await page.goto(broker.url);
  await logIn(page, "guest", "wrong");
  await expect(page.getByRole("alert")).toContainText("The name or the password is wrong");
  await logIn(page, "app", PASSWORD);
  await expect(page.getByRole("alert")).toContainText("no tag that opens the console");
});

test("a session that ends asks for a login, and carries on where it was", async ({
  page,
  broker,
  open,
  expectedInLog,
}) => {
  expectedInLog.push(REFUSED);
  await broker.addUser("ops", "management", { "/": {} });
  await open("bindings", "ops");
  await broker.api("PUT", "users/ops", { password: "pässwörd:2", tags: "management" });
  await expect(page.getByRole("alert")).toContainText("Your session has ended");
  await logIn(page, "ops", "pässwörd:2");
  await expect(page.getByRole("heading", { name: "Bindings" })).toBeVisible();
});

test("a broker that stops answering is reported beside the last figures", async ({
  page,
  broker,
  open,
  expectedInLog,
}) => {
  expectedInLog.push(/net::ERR_/);
  await open("exchanges");
  await expect(page.getByRole("link", { name: "amq.topic" })).toBeVisible();
  await broker.kill();
  await expect(page.getByText("The broker does not answer.")).toBeVisible();
  await expect(page.getByRole("link", { name: "amq.topic" })).toBeVisible();
});

test("an address of nothing says so", async ({ page, open, visit, expectedInLog }) => {
  expectedInLog.push(/status of 404/);
  await open();
  for (const address of ["queues/%2F/missing", "no/such/page", "attention/constructor", "users/%E0"]) {
    await visit(address);
    await expect(page.getByText("Nothing is here")).toBeVisible();
  }
});
