import { readFile } from "node:fs/promises";
import { fail, fill } from "./support/broker.js";
import { button, expect, follow, link, news, row, submit, tab, test } from "./support/fixtures.js";

function numbered(count, prefix) {
  return Array.from({ length: count }, (_, number) => `${prefix} ${number}`);
}

/** The queue `dead` gets three dead letters of `billing`, and two of `shipping`. */
async function makeDeadLetters(broker, client) {
  await client.assertQueue("dead");
  await client.bindQueue("dead", "amq.fanout", "");
  for (const [queue, count] of Object.entries({ billing: 3, shipping: 2 })) {
    await client.assertQueue(queue, { deadLetterExchange: "amq.fanout" });
    await fail(client, queue, numbered(count, queue));
  }
  await expect.poll(async () => (await broker.queue("dead")).messages).toBe(5);
}

async function depths(broker) {
  const queues = await broker.api("GET", "queues");
  return Object.fromEntries(queues.map(({ name, messages }) => [name, messages]));
}

async function downloadOf(page, control) {
  const [download] = await Promise.all([page.waitForEvent("download"), control.click()]);
  return download.path();
}

test("dead letters are found from the overview, and one row of their summary is redriven", async ({
  page,
  broker,
  client,
  open,
}) => {
  await makeDeadLetters(broker, client);
  await open();
  await expect(page.getByText("5 dead letters")).toBeVisible();
  await follow(link(page, "dead 5"));
  await expect(row(page, "billing")).toContainText("rejected");
  await button(page, "Redrive rejected billing").click();
  await expect(page.getByRole("dialog")).toContainText("moves 3 ready messages");
  await submit(page, "Redrive");
  await expect(news(page)).toContainText("Redrove 3 messages.");
  await expect(page.getByText("2 messages in 1 group")).toBeVisible();
  expect(await depths(broker)).toEqual({ billing: 3, dead: 2, shipping: 0 });
});

test("one message shows its deaths, and is deleted alone", async ({ page, broker, client, open }) => {
  await makeDeadLetters(broker, client);
  await open("queues/%2F/dead/failures");
  await follow(link(row(page, "shipping"), "Browse"));
  await expect(page.locator(".message")).toHaveCount(2);
  await page.locator("summary", { hasText: "shipping 1" }).click();
  await expect(row(page, "shipping")).toContainText("rejected");
  await button(page, "Delete this message").click();
  await expect(page.getByRole("dialog")).toContainText("removes 1 ready message for good");
  await submit(page, "Delete");
  await expect(page.locator(".message .preview")).toHaveText(["shipping 0"]);
});

test("a slow redrive shows its progress, and is cancelled from the list of jobs", async ({
  page,
  broker,
  client,
  open,
  visit,
}) => {
  for (const name of ["source", "target"]) await client.assertQueue(name);
  await fill(client, "source", numbered(1000, "m"));
  await open("queues/%2F/source/messages");
  await button(page, "Redrive all").click();
  await submit(page, "Redrive", { "To queue": "target", "Messages a second": "1" });
  await expect(news(page)).toContainText(/[1-9]\d* of 1,000/);
  await visit("jobs");
  await row(page, "source").getByRole("button", { name: "Cancel" }).click();
  await expect(row(page, "source")).toContainText("cancelled");
  const { source, target } = await depths(broker);
  expect(source + target).toBe(1000);
  expect(source).toBeGreaterThan(0);
});

test("the browser pages and filters, and its address holds the filters", async ({ page, client, open }) => {
  await client.assertQueue("jobs");
  await fill(client, "jobs", numbered(30, "east"), { headers: { region: "east" } });
  await fill(client, "jobs", numbered(3, "west"), { headers: { region: "west" } });
  await open("queues/%2F/jobs/messages");
  const previews = page.locator(".message .preview");
  await expect(previews).toHaveCount(25);
  await button(page, "Show more").click();
  await expect(previews).toHaveCount(33);

  await page.getByRole("searchbox").fill("st 2");
  await page.keyboard.press("Enter");
  await expect(previews).toHaveCount(12);
  await page.getByLabel("Filter by").selectOption("header");
  await page.getByLabel("Header name").fill("region");
  await page.getByRole("searchbox").fill("west");
  await button(page, "Filter").click();
  await expect(previews).toHaveText(["west 2"]);
  await page.reload();
  await expect(previews).toHaveText(["west 2"]);
  await follow(page.getByRole("link", { name: "Remove the filter Body contains" }));
  await expect(previews).toHaveCount(3);
});

test("a binary body is dumped, a large one is cut short, and both download whole", async ({ page, client, open }) => {
  const bodies = [Buffer.from([0xff, 0x00, 0x41]), Buffer.from("€".repeat(100_000))];
  await client.assertQueue("blobs");
  await fill(client, "blobs", bodies, { headers: { id: { "!": "long", value: 9007199254740993n } } });
  await open("queues/%2F/blobs/messages");
  for (const [index, shown] of [/ff 00 41 +··A/, /€€€.*These are the first 64 KiB of 293 KiB/].entries()) {
    const message = page.locator(".message").nth(index);
    await message.locator("summary").click();
    await expect(message).toContainText(shown);
    await expect(message).toContainText("9007199254740993");
    const saved = await readFile(await downloadOf(page, button(message, "Download the body")));
    expect(saved.equals(bodies[index])).toBe(true);
  }
});

test("an export is imported into another queue", async ({ page, broker, client, open, visit }) => {
  await makeDeadLetters(broker, client);
  await open("queues/%2F/dead/messages?origin=billing");
  const file = await downloadOf(page, link(page, "Export"));
  await visit("queues/%2F/shipping/messages");
  await button(page, "Import").click();
  await page.getByLabel("File").setInputFiles(file);
  await submit(page, "Import");
  await expect(page.locator(".message .preview")).toHaveText(numbered(3, "billing"));
});

test("without an archive, its page says how to get one", async ({ page, open }) => {
  await open("archive");
  await expect(page.getByText("Set archive.url in the configuration")).toBeVisible();
});

test.describe("with an archive", () => {
  test.use({ hasArchive: true, timezoneId: "Asia/Kolkata" });

  test("a consumed message is found by its key and its time, and replayed", async ({
    page,
    broker,
    client,
    open,
    visit,
  }) => {
    await client.assertQueue("orders", { arguments: { "x-archive": true } });
    for (const key of ["order-1", "order-2", "order-1"])
      await fill(client, "orders", [`about ${key}`], { correlationId: key });
    await client.purgeQueue("orders");
    await open("queues/%2F/orders");
    await follow(tab(page, "Archive"));
    const previews = page.locator(".message .preview");
    await expect(previews).toHaveCount(3);

    await page.getByLabel("Before").fill("2001-01-01T05:30");
    await button(page, "Search").click();
    await expect(page.getByText("No archived message matches")).toBeVisible();
    expect(decodeURIComponent(page.url())).toContain("to=2001-01-01T00:00:00.000Z");
    await page.getByLabel("Before").clear();
    await page.getByLabel("Key").fill("order-1");
    await button(page, "Search").click();
    await expect(previews).toHaveText(["about order-1", "about order-1"]);

    await button(page, "Replay all matches").click();
    await expect(page.getByRole("dialog")).toContainText("delivers 2 archived messages again");
    await submit(page, "Replay");
    await expect(news(page)).toContainText("Replayed 2 messages.");
    expect((await broker.queue("orders")).messages).toBe(2);

    await page.locator("summary").first().click();
    await button(page, "Replay").click();
    await expect(page.getByRole("dialog")).toContainText("delivers 1 archived message again");
    await submit(page, "Replay");
    await expect(news(page)).toContainText("Replayed 1 message.");

    await visit("archive");
    await client.deleteQueue("orders");
    await page.reload();

    await follow(link(row(page, "no longer exists"), "Search"));
    await expect(previews).toHaveCount(3);
  });
});
