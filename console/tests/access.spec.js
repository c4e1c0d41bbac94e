import { readFile } from "node:fs/promises";
import { fill } from "./support/broker.js";
import { button, expect, follow, link, row, submit, tab, test } from "./support/fixtures.js";

test("a restricted user sees their own virtual host, and is told what they may not do", async ({
  page,
  broker,
  client,
  open,
  visit,
}) => {
  await broker.api("PUT", "vhosts/private", {});
  await broker.api("PUT", "queues/private/salaries", { durable: true });
  for (const name of ["orders", "secrets"]) {
    await client.assertQueue(name);
    await fill(client, name, [`body of ${name}`]);
  }
  await broker.addUser("support", "management", { "/": { read: "^orders$" } });
  await open("", "support");

  const sections = page.getByRole("navigation", { name: "Sections" }).getByRole("link");
  await expect(sections.filter({ hasText: /Users|Definitions|Cluster/ })).toHaveCount(0);
  for (const address of await sections.evaluateAll((links) => links.map((it) => it.hash.slice(2)))) {
    await visit(address);
    await expect(page.getByRole("heading", { level: 1 })).toBeVisible();
    await expect(page.getByRole("main")).not.toContainText(/private|salaries|guest/);
  }

  await visit("queues/%2F/orders/messages");
  await expect(page.getByText("body of orders")).toBeVisible();
  for (const name of ["Publish", "Pause", "Delete", "Import"]) await expect(button(page, name)).toBeDisabled();
  await expect(button(page, "Delete")).toHaveAccessibleDescription("You need the configure permission for this");
  await expect(button(page, "Purge")).toBeEnabled();

  await visit("queues/%2F/secrets");
  await follow(tab(page, "Messages"));
  await expect(page.getByText("You may not read these messages")).toBeVisible();
  await visit("users");
  await expect(page.getByText("This page needs the tag administrator")).toBeVisible();
});

test("a user without any virtual host can open every page", async ({ page, broker, open, visit }) => {
  await broker.addUser("watcher", "monitoring");
  await open("", "watcher");
  await expect(page.getByText("You have no virtual host")).toBeVisible();
  const sections = page.getByRole("navigation", { name: "Sections" }).getByRole("link");
  for (const address of [
    ...(await sections.evaluateAll((links) => links.map((it) => it.hash.slice(2)))),
    "vhosts/%2F",
  ]) {
    await visit(address);
    await expect(page.getByRole("heading", { level: 1 })).toBeVisible();
  }
});

test("a virtual host, a user and their permissions are set up, and taken down", async ({
  page,
  broker,
  open,
  visit,
}) => {
  await open("vhosts");
  await button(page, "Create a virtual host").click();
  await submit(page, "Create", { Name: "shop" });
  await expect(page.getByRole("heading", { name: "shop" })).toBeVisible();
  await visit("users");
  await button(page, "Create a user").click();
  await submit(page, "Create", { Name: "app", Password: "s3cret" });
  await button(page, "Add permissions").click();
  await submit(page, "Save", { "Virtual host": "shop", Configure: "^jobs$" });
  await expect(row(page, "shop")).toContainText("^jobs$");
  await button(page, "Change the limits").click();
  await submit(page, "Save", { Connections: "5" });

  await button(page, "Change").click();
  await page.getByLabel("monitoring").check();
  await submit(page, "Save");
  expect(await broker.api("GET", "users/app")).toMatchObject({
    tags: ["monitoring"],
    limits: { "max-connections": 5 },
  });
  const client = await broker.channel({ user: "app", vhost: "shop" });
  await client.assertQueue("jobs");
  await fill(client, "jobs", ["a", "b"]);

  await follow(link(page, "shop"));
  await expect(page.getByRole("heading", { name: "shop" })).toBeVisible();
  await button(page, "Delete").click();
  await expect(page.getByRole("dialog")).toContainText(/1 queue with 2 messages.*closes 1 connection/);
  await submit(page, "Delete");
  expect(await broker.api("GET", "vhosts?columns=name")).toEqual([{ name: "/" }]);
});

test("a policy is created and changed, and a queue says where its setting comes from", async ({
  page,
  client,
  open,
  visit,
}) => {
  await client.assertQueue("jobs");
  await open("policies");
  await button(page, "Create a policy").click();
  await button(page, "Max length").click();
  await submit(page, "Save", { Name: "bounded", Pattern: "^jobs", Value: "100" });
  await button(page, "Change bounded").click();
  await submit(page, "Save", { Value: "200" });
  await visit("queues/%2F/jobs");
  await expect(row(page, "x-max-length")).toContainText("200policy bounded");
});

test("definitions are exported, and an import changes nothing until its preview is accepted", async ({
  page,
  broker,
  open,
}) => {
  await open("definitions");
  const [download] = await Promise.all([page.waitForEvent("download"), link(page, "Download").click()]);
  const definitions = JSON.parse(await readFile(await download.path(), "utf8"));
  definitions.queues.push({ name: "jobs", vhost: "/", arguments: { "x-dead-letter-exchange": "missing" } });
  const buffer = Buffer.from(`\ufeff${JSON.stringify(definitions)}\r\n`);
  await page.getByLabel("File").setInputFiles({ name: "definitions.json", mimeType: "application/json", buffer });

  await button(page, "Preview").click();
  await expect(row(page, "jobs")).toContainText("createqueue");
  await expect(page.getByText('the dead-letter exchange "missing" does not exist')).toBeVisible();
  expect(await broker.api("GET", "queues")).toEqual([]);
  await button(page, "Apply 1 change").click();
  await expect(page.getByText("Imported the definitions")).toBeVisible();
  expect(await broker.api("GET", "queues?columns=name")).toEqual([{ name: "jobs" }]);
});
