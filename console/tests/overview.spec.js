import { AxeBuilder } from "@axe-core/playwright";
import { fail, fill } from "./support/broker.js";
import { button, expect, follow, link, row, test } from "./support/fixtures.js";

test("the overview leads with what needs attention, and follows it live", async ({ page, broker, client, open }) => {
  await open();
  const attention = page.getByRole("region", { name: "Needs attention" });
  await expect(attention).toContainText("Nothing needs attention");
  await client.assertQueue("lost", { deadLetterExchange: "missing" });
  await fail(client, "lost", ["x"]);
  for (const name of "abcde") {
    await client.assertQueue(name);
    await fill(client, name, ["x"]);
  }
  await expect(attention).toContainText("1 parked message");
  await broker.api("PUT", "node-limits", { disk_free_limit: "1000000GB" });
  await expect(attention.getByRole("listitem")).toContainText([
    "Publishers are blocked: low on disk",
    "5 queues without consumers",
  ]);
  await follow(link(attention, "2 more"));
  await expect(page.getByText("1–5 of 5")).toBeVisible();
});

test("the charts follow the traffic over each range, and can be read by keyboard", async ({ page, client, open }) => {
  await client.assertQueue("jobs");
  await fill(client, "jobs", Array(1234).fill("x"));
  await open("queues/%2F/jobs");
  const legend = page.getByRole("figure").last().locator(".legend");
  for (const range of ["10 minutes", "Hour", "Day"]) {
    await follow(link(page, range));
    await expect(link(page, range)).toHaveAttribute("aria-current", "page");
    await expect(legend).toContainText("Ready 1,234");
  }
  await page.getByRole("group", { name: "Messages held" }).focus();
  for (let step = 0; step < 3; step++) await page.keyboard.press("ArrowLeft");
  await expect(legend).toContainText("Ready –");
});

test("a single node shows its resources and listeners", async ({ page, broker, open }) => {
  await open("cluster");
  await expect(row(page, "amqp")).toContainText(broker.amqp);
  await expect(page.getByText("This broker runs as a single node")).toBeVisible();
});

test("the theme follows the system until it is switched, and the choice is kept", async ({ page, open }) => {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  await open();
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  expect(await background()).not.toBe(light);
  await button(page, "Switch between light and dark").click();
  await page.reload();
  expect(await background()).toBe(light);
});

for (const colorScheme of ["light", "dark"]) {
  test(`the main pages pass an accessibility audit in ${colorScheme}`, async ({ page, client, open, visit }) => {
    await client.assertQueue("lost", { deadLetterExchange: "missing" });
    await client.bindQueue("lost", "amq.topic", "#");
    await fail(client, "lost", ['{"n": 1, "s": "x"}']);
    await page.emulateMedia({ colorScheme });
    await open();
    const audit = async () => {
      const { violations } = await new AxeBuilder({ page })
        .setLegacyMode()
        .options({ preload: false })
        .withTags(["wcag2a", "wcag2aa"])
        .analyze();
      expect(
        violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html}`)),
        page.url(),
      ).toEqual([]);
    };
    for (const address of ["", "queues", "flow", "queues/%2F/lost/failures", "queues/%2F/lost/messages?state=parked"]) {
      await visit(address);
      await audit();
    }
    await page.locator("summary").click();
    await audit();
    await button(page, "Publish").click();
    await audit();
  });
}
