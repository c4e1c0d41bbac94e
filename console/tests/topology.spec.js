import { fill } from "./support/broker.js";
import { button, expect, follow, link, news, row, submit, tab, test } from "./support/fixtures.js";

test("a queue is created, bound, published to and browsed", async ({ page, broker, client, open }) => {
  await open();
  await button(page, "Create a queue").click();
  await button(page, "Max length").click();
  await page.keyboard.type("10");
  await submit(page, "Create", { Name: "orders/eu #1", Type: "quorum" });
  await expect(page.getByRole("heading", { name: "orders/eu #1" })).toBeVisible();
  expect(await broker.queue("orders/eu #1")).toMatchObject({
    type: "quorum",
    durable: true,
    arguments: { "x-max-length": 10 },
  });

  await follow(tab(page, "Bindings"));
  await button(page, "Add a binding").click();
  await submit(page, "Bind", { "From exchange": "amq.topic", "Routing key": "order.*" });
  await follow(link(row(page, "order.*"), "amq.topic"));

  await expect(page.getByRole("heading", { name: "amq.topic" })).toBeVisible();
  await button(page, "Publish").click();
  await page.getByLabel("Routing key").fill("nobody.listens");
  await button(page.getByRole("dialog"), "Publish").click();
  await expect(page.getByRole("alert")).toContainText("no queue took it");
  await button(page, "Add to Headers").click();
  await submit(page, "Publish", {
    "Routing key": "order.new",
    Body: '{"id":9007199254740993,"tags":[]}',
    Name: "region",
    Value: "eu",
  });

  await follow(link(page, "orders/eu #1"));
  await follow(tab(page, "Messages"));
  await page.locator("summary", { hasText: "order.new" }).click();
  expect(await page.getByRole("group", { name: "Body" }).textContent()).toBe(
    '{\n  "id": 9007199254740993,\n  "tags": []\n}',
  );
  const { fields, properties } = await client.get("orders/eu #1");
  expect([fields.redelivered, properties.headers.region, properties.contentType]).toEqual([
    false,
    "eu",
    "application/json",
  ]);
});

test("a form that is refused says why, and keeps what was typed", async ({ page, open, expectedInLog }) => {
  expectedInLog.push(/status of 400/);
  await open("queues");
  await button(page, "Create a queue").click();
  await page.getByLabel("Name").fill("jobs");
  await button(page, "Message TTL").click();
  await page.keyboard.type("soon\n");
  await expect(page.getByRole("alert")).toContainText("x-message-ttl: “soon” is not a number");
  await page.getByLabel("Value", { exact: true }).fill("-1");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("alert")).toContainText("invalid arg 'x-message-ttl'");
  await submit(page, "Create", { Value: "5" });
  await expect(row(page, "x-message-ttl")).toContainText("5");
});

test("a purge and a delete say how many messages they affect before they act", async ({
  page,
  broker,
  client,
  open,
}) => {
  await client.assertQueue("jobs");
  await fill(client, "jobs", Array(1201).fill("x"));
  await client.get("jobs");
  await open("queues/%2F/jobs");
  const dialog = page.getByRole("dialog");

  await button(page, "Purge").click();
  await expect(dialog).toContainText("removes 1,200 messages");
  await page.keyboard.press("Enter");
  await expect(dialog).toHaveCount(0);
  expect((await broker.queue("jobs")).messages).toBe(1201);

  await button(page, "Purge").click();
  await submit(page, "Purge");
  expect((await broker.queue("jobs")).messages).toBe(1);

  await button(page, "Delete").click();
  await expect(dialog).toContainText("its bindings and 1 message for good");
  await submit(page, "Delete");
  await expect(page.getByText("No queues yet")).toBeVisible();
});

test("a queue is paused and resumed, and the overview tells of it meanwhile", async ({
  page,
  broker,
  client,
  open,
  visit,
}) => {
  await client.assertQueue("jobs");
  await open("queues/%2F/jobs");
  await button(page, "Pause").click();
  await expect(button(page, "Resume")).toBeFocused();
  await visit("");
  await expect(page.getByText("1 paused queue")).toBeVisible();
  await page.goBack();
  await button(page, "Resume").click();
  await expect(news(page)).toContainText("Resumed");
  expect((await broker.queue("jobs")).state).toBe("running");
});

test("an exchange is created, bound, unbound and deleted", async ({ page, broker, open }) => {
  await open("exchanges");
  await button(page, "Create an exchange").click();
  await submit(page, "Create", { Name: "later", Type: "x-delayed-message" });
  await button(page, "Add a binding").click();
  await submit(page, "Bind", { To: "exchange", Destination: "amq.fanout", "Routing key": "a b/#" });
  await button(page, "Unbind amq.fanout from later").click();
  await submit(page, "Unbind");
  await expect(page.getByText("No bindings yet")).toBeVisible();

  const delayed = { routing_key: "", payload: "x", properties: { headers: { "x-delay": 3_600_000 } } };
  await broker.api("POST", "exchanges/%2F/later/publish", delayed);
  await follow(tab(page, "Messages"));
  await expect(page.locator(".message")).toHaveCount(1);
  await button(page, "Delete").click();
  await expect(page.getByRole("dialog")).toContainText("0 bindings and 1 message");
  await submit(page, "Delete");
  await expect(link(page, "amq.topic")).toBeVisible();
  await expect(link(page, "later")).toHaveCount(0);
});

test("a long list is searched, sorted and paged by the broker, and its address holds all three", async ({
  page,
  broker,
  client,
  open,
}) => {
  const queues = Array.from({ length: 3000 }, (_, number) => ({ name: `q-${String(number).padStart(4, "0")}` }));
  await broker.api("POST", "definitions/%2F", { queues });
  await fill(client, "q-1234", ["x"]);
  await open("queues");
  const names = page.locator("td.name a");
  await expect(names).toHaveCount(50);
  await page.getByRole("searchbox").fill("Q-12");
  await expect(page.getByText("1–50 of 100, among 3,000")).toBeVisible();
  await button(page, "Ready").click();
  await expect(names.first()).toHaveText("q-1234");
  await button(page, "Next").click();
  await expect(names.last()).toHaveText("q-1200");
  await page.reload();
  await expect(page.getByText("51–100 of 100")).toBeVisible();
  await expect(names.last()).toHaveText("q-1200");
});

test("the flow marks a loop, and traces where a message would go", async ({ page, client, open }) => {
  await client.assertQueue("work", { deadLetterExchange: "", deadLetterRoutingKey: "wait" });
  await client.assertQueue("wait", {
    deadLetterExchange: "amq.topic",
    deadLetterRoutingKey: "job.again",
    messageTtl: 1000,
  });
  await client.assertQueue("audit");
  await client.bindQueue("work", "amq.topic", "job.*");
  await client.bindQueue("audit", "amq.topic", "audit.#");
  await open("flow");
  await expect(page.getByText("Messages can go round through wait, work.")).toBeVisible();
  await expect(page.locator(".flow .edge.loop")).toHaveCount(3);

  await page.getByLabel("Exchange", { exact: true }).fill("amq.topic");
  await page.getByLabel("Routing key").fill("audit.login");
  await button(page, "Trace").click();
  await expect(page.getByText("It would reach 1 queue: audit.")).toBeVisible();
  await expect(page.locator(".node.marked .name")).toHaveText(["amq.topic", "audit"]);
  await page.getByLabel("Routing key").fill("other");
  await page.keyboard.press("Enter");
  await expect(page.getByText("No queue would take it.")).toBeVisible();
  await follow(link(page, "queue audit"));
  await expect(page.getByRole("heading", { name: "audit" })).toBeVisible();
});

test("a connection is found by its name, and closing it says what is requeued", async ({
  page,
  broker,
  client,
  open,
}) => {
  await client.assertQueue("jobs");
  await fill(client, "jobs", ["a", "b"]);
  const worker = await broker.channel({ name: "resizer" });
  await worker.consume("jobs", () => {}, { consumerTag: "resizer-1" });
  await open("consumers");
  await follow(row(page, "resizer-1").getByRole("link", { name: "(1)" }));
  await expect(page.getByRole("heading", { name: "Channel 1" })).toBeVisible();
  await follow(link(page, "Connections"));
  await page.getByRole("searchbox", { name: "Search connections" }).fill("RESIZ");
  await expect(page.getByText("1–1 of 1, among 2")).toBeVisible();
  await follow(link(page, "resizer"));
  await button(page, "Close").click();
  await expect(page.getByRole("dialog")).toContainText("requeues 2 unacknowledged messages");
  await submit(page, "Close the connection", { Reason: "stuck" });
  await expect.poll(async () => (await broker.queue("jobs")).messages_ready).toBe(2);
});

test("a stream shows its groups' lag, and a group is moved", async ({ page, broker, client, open }) => {
  await client.assertQueue("events", { arguments: { "x-queue-type": "stream" } });
  await client.assertQueue("plain");
  await fill(client, "events", Array(40).fill("x"));
  await broker.api("PUT", "queues/%2F/events/groups/audit", { offset: 15 });
  await open("streams");
  await expect(page.locator(".lags")).toHaveText("audit25");
  await expect(link(page, "plain")).toHaveCount(0);
  await follow(link(page, "audit"));
  await button(page, "Move audit").click();
  await expect(page.getByRole("dialog")).toContainText("skips 25 messages");
  await submit(page, "Move", { To: "first" });
  await expect(row(page, "audit").getByRole("cell").nth(3)).toHaveText("40");
});
