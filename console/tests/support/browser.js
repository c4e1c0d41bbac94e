// Starts the machine's own Chromium.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";

const candidates = process.env.PATH.split(delimiter).flatMap((directory) =>
  ["chromium", "chromium-browser", "google-chrome"].map((name) => join(directory, name)),
);
const executablePath = process.env.CHROMIUM ?? candidates.find(existsSync);
if (!executablePath) throw new Error("Install Chromium, or set CHROMIUM to its path.");

export const launchOptions = { executablePath, args: ["--disable-gpu", "--disable-quic"] };

/** Serves the scripts and styles as they are on disk, so that trying a change needs no build. */
export function serveFromDisk(page) {
  return page.route("**/console/**", (route) => {
    const file = new URL(route.request().url()).pathname.replace("/console/", "../../src/");
    return route.fulfill({ path: fileURLToPath(new URL(file, import.meta.url)) });
  });
}
