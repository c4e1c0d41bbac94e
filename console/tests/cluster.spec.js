import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Broker, fail } from "./support/broker.js";
import { test as base, button, expect, news, row, submit } from "./support/fixtures.js";

/** Whether the leads have been spread, so that none will move during the test. */
function isSettled({ members, groups: [, ...groups] }) {
  const leads = members.map(({ name }) => groups.filter(({ leader }) => leader === name).length);
  return groups.every(({ leader }) => leader) && Math.min(...leads) >= Math.max(1, Math.max(...leads) - 1);
}

const test = base.extend({
  // eslint-disable-next-line no-empty-pattern -- Playwright reads the pattern to learn what a fixture needs.
  nodes: async ({}, use) => {
    // Holding a port on one loopback address keeps other tests from choosing it.
    const reservation = createServer().listen(0, "127.0.0.1");
    await once(reservation, "listening");
    const peers = [2, 3, 4].map((host) => `127.0.0.${host}:${reservation.address().port}`);
    const directory = await mkdtemp(join(tmpdir(), "leveret-secret-"));
    const secret = join(directory, "secret");
    await writeFile(secret, crypto.randomUUID());
    const shared = ["--peers", peers.join(), "--cluster-secret-file", secret];
    const nodes = await Promise.all(
      peers.map((own) => Broker.start({ options: ["--cluster-listen", own, ...shared] })),
    );
    try {
      for (const node of nodes)
        await expect.poll(async () => (await fetch(`${node.url}health/ready`)).status).toBe(200);
      await expect.poll(async () => isSettled(await nodes[0].api("GET", "cluster"))).toBe(true);
      await use(nodes);
    } finally {
      await Promise.all(nodes.map((node) => node.stop()));
      await rm(directory, { recursive: true });
      reservation.close();
    }
  },
  broker: ({ nodes }, use) => use(nodes[0]),
});

test("a queue that another node leads is redriven, and a node that dies is reported", async ({
  page,
  nodes,
  broker,
  client,
  open,
  visit,
}) => {
  const { node: own } = await broker.api("GET", "cluster");
  let name;
  for (let number = 0; !name; number++) {
    await client.assertQueue(`jobs-${number}`, { deadLetterExchange: "missing" });
    if ((await broker.queue(`jobs-${number}`)).node !== own) name = `jobs-${number}`;
  }
  await fail(client, name, ["a", "b"]);
  await open();
  await expect(page.getByText("2 parked messages")).toBeVisible();
  await visit(`queues/%2F/${name}`);
  await expect(page.getByText("(leader)")).toBeVisible();
  await visit(`queues/%2F/${name}/failures`);
  await button(page, "Redrive all").click();
  await submit(page, "Redrive");
  await expect(news(page)).toContainText("Redrove 2 messages.");

  await visit("cluster");
  await expect(page.getByText("running", { exact: true })).toHaveCount(3);
  await expect(row(page, "Catalog")).toContainText("leader");
  await nodes[2].kill();
  await expect(row(page, "Catalog")).toContainText("down");
  await visit("");
  await expect(page.getByText("1 node is down")).toBeVisible();
});
