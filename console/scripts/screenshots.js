// Takes a picture of every page, on an empty broker and a busy one, in light and dark.
//
//   node scripts/screenshots.js DIRECTORY [seconds of traffic before the first picture]

import { chromium } from "@playwright/test";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Broker } from "../tests/support/broker.js";
import { launchOptions, serveFromDisk } from "../tests/support/browser.js";
import { logIn } from "../tests/support/fixtures.js";
import { SECTIONS, detailPages } from "./pages.js";
import { runShop } from "./shop.js";

const [directory, seconds = 60] = process.argv.slice(2);
const broker = await Broker.start({ hasArchive: true });
const browser = await chromium.launch(launchOptions);

async function photograph(prefix, addresses) {
  for (const colorScheme of ["light", "dark"]) {
    const page = await browser.newPage({ colorScheme, viewport: { width: 1440, height: 900 } });
    if (process.env.CONSOLE_FROM_DISK) await serveFromDisk(page);
    await page.goto(broker.url);
    await logIn(page, "guest", "guest");
    await page.locator(".sidebar").waitFor();
    for (const [name, address] of Object.entries(addresses)) {
      await page.goto("about:blank");
      await page.goto(`${broker.url}#/${address}`, { waitUntil: "networkidle" });
      await page.screenshot({ path: join(directory, `${prefix}-${name}-${colorScheme}.png`) });
    }
    await page.close();
  }
}

try {
  await photograph("empty", SECTIONS);
  const stop = await runShop(broker);
  await sleep(seconds * 1000);
  await photograph("busy", { ...SECTIONS, ...(await detailPages(broker)) });
  await stop();
} finally {
  await browser.close();
  await broker.stop();
}
