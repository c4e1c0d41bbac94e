import { fail } from "./support/broker.js";
import { button, expect, follow, link, test } from "./support/fixtures.js";

const MARKUP = `<img src=x onerror="alert(1)"></td><b>&amp;`;
const TEXT = `${MARKUP}\u001b[31m\u202e`;
const SHOWN = `${MARKUP}␛[31m\\u202e`;

test("markup and escapes in names, headers and bodies are shown as text", async ({ page, broker, open, visit }) => {
  const [client, name] = [await broker.channel({ name: TEXT }), encodeURIComponent(TEXT)];
  await client.assertExchange(TEXT, "fanout");
  await client.assertQueue("dead");
  await client.bindQueue("dead", TEXT, TEXT);
  await client.assertQueue(TEXT, { deadLetterExchange: TEXT });
  await fail(client, TEXT, [TEXT, JSON.stringify({ [MARKUP]: MARKUP })], { headers: { [TEXT]: TEXT }, type: TEXT });
  await client.consume(TEXT, () => {}, { consumerTag: TEXT });
  await broker.api("PUT", `policies/%2F/${name}`, { pattern: "<b>", definition: { "dead-letter-exchange": TEXT } });
  await broker.api("PUT", `vhosts/${name}`, { description: TEXT });
  await broker.addUser(name, [MARKUP]);
  await expect.poll(async () => (await broker.queue("dead")).messages).toBe(2);
  await open();

  const main = page.getByRole("main");
  const lists = [
    "",
    "queues",
    "exchanges",
    "bindings",
    "flow",
    "connections",
    "consumers",
    "policies",
    "vhosts",
    "users",
  ];
  const details = [`exchanges/%2F/${name}`, `users/${name}`, `queues/%2F/${name}`, "queues/%2F/dead/failures"];
  for (const address of [
    ...lists,
    ...details,
    `queues/%2F/dead/messages?contains=${name}`,
    "queues/%2F/dead/messages",
  ]) {
    await visit(address);
    await expect(main, address).toContainText(SHOWN);
    await expect(main.locator("img, b"), address).toHaveCount(0);
  }
  for (const summary of await main.locator("summary").all()) await summary.click();
  await expect(page.getByRole("group", { name: "Body" })).toContainText([SHOWN, JSON.stringify(MARKUP)]);
  await expect(main.locator("dt", { hasText: SHOWN })).toHaveCount(2);

  await follow(link(main, SHOWN).first());
  await expect(page).toHaveTitle(`${SHOWN} · Leveret`);
  await button(page, "Delete").click();
  await expect(page.getByRole("dialog").getByRole("heading")).toHaveText(`Delete ${SHOWN}?`);
  await expect(page.locator("main img, dialog img")).toHaveCount(0);
});

test("the browser enforces the content security policy", async ({ page, open, expectedInLog }) => {
  expectedInLog.push(/TrustedHTML|Content Security Policy/);
  await open();
  await expect(page.evaluate(() => (document.body.innerHTML = "<b>"))).rejects.toThrow("TrustedHTML");
  const color = await page.evaluate(() => {
    document.body.setAttribute("style", "color: red");
    return getComputedStyle(document.body).color;
  });
  expect(color).not.toBe("rgb(255, 0, 0)");
});

test("a name that a browser would resolve as a path never reaches another queue", async ({ page, client, open }) => {
  await client.assertQueue(".");
  await open("queues");
  await follow(link(page, "."));
  await expect(page.getByText("A browser cannot put the name “.” in an address")).toBeVisible();
});
