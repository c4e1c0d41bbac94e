import { defineConfig } from "@playwright/test";
import { launchOptions } from "./tests/support/browser.js";

export default defineConfig({
  testDir: "tests",
  fullyParallel: true,
  forbidOnly: true,
  workers: 2,
  reporter: "list",
  // These only turn a hang into a failure.
  timeout: 180_000,
  expect: { timeout: 60_000 },
  use: { launchOptions, actionTimeout: 60_000, viewport: { width: 1440, height: 900 }, screenshot: "only-on-failure" },
});
