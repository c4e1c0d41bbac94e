// A broker process with a data directory of its own, and short ways to set it up.

import amqp from "amqplib";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath, pathToFileURL } from "node:url";

const PROGRAM = process.env.LEVERET ?? fileURLToPath(new URL("../../../target/debug/leveret", import.meta.url));
export const PASSWORD = "s3cret";

export class Broker {
  #connections = [];

  static async start({ hasArchive = false, options = [] } = {}) {
    const broker = new Broker();
    broker.directory = await mkdtemp(join(tmpdir(), "leveret-console-"));
    const [config, data, archive] = ["leveret.conf", "data", "archive"].map((name) => join(broker.directory, name));
    await writeFile(config, hasArchive ? `archive.url = ${pathToFileURL(archive)}\n` : "");
    const addresses = ["--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0"];
    broker.process = spawn(PROGRAM, ["serve", "--data-dir", data, "--config", config, ...addresses, ...options], {
      stdio: ["ignore", "ignore", "pipe"],
      env: { ...process.env, RUST_LOG: undefined },
    });
    broker.exited = once(broker.process, "exit");
    const log = [];
    const ready = new Promise((resolve) => {
      createInterface(broker.process.stderr).on("line", (line) => {
        log.push(line);
        if (line.includes("ready amqp=")) resolve(line);
      });
    });
    const line = await Promise.race([ready, broker.exited.then(() => null)]);
    if (!line) throw new Error(`The broker did not start:\n${log.join("\n")}`);
    broker.amqp = line.match(/ amqp=([\d.:]+)/)[1];
    broker.url = `http://${line.match(/ http=([\d.:]+)/)[1]}/`;
    return broker;
  }

  async kill() {
    this.process.kill("SIGKILL");
    await this.exited;
  }

  async stop() {
    await Promise.allSettled(this.#connections.map((connection) => connection.close()));
    await this.kill();
    await rm(this.directory, { recursive: true, force: true });
  }

  async api(method, path, body) {
    const headers = { authorization: `Basic ${btoa("guest:guest")}` };
    const response = await fetch(`${this.url}api/${path}`, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${text}`);
    return text && JSON.parse(text);
  }

  queue(name) {
    return this.api("GET", `queues/%2F/${encodeURIComponent(name)}`);
  }

  /** `grants` has the patterns for each virtual host. */
  async addUser(name, tags, grants = {}) {
    await this.api("PUT", `users/${name}`, { password: PASSWORD, tags });
    for (const [vhost, patterns] of Object.entries(grants)) {
      await this.api("PUT", `permissions/${encodeURIComponent(vhost)}/${name}`, {
        configure: "",
        write: "",
        read: "",
        ...patterns,
      });
    }
  }

  /** A channel with confirms, on a connection of its own. */
  async channel({ name, user = "guest", vhost = "/" } = {}) {
    const login = `${user}:${user === "guest" ? "guest" : PASSWORD}`;
    const clientProperties = name ? { connection_name: name } : {};
    const connection = await amqp.connect(`amqp://${login}@${this.amqp}/${encodeURIComponent(vhost)}`, {
      clientProperties,
    });
    // Tests close connections from the broker's side.
    connection.on("error", () => {});
    this.#connections.push(connection);
    return connection.createConfirmChannel();
  }
}

export async function fill(channel, queue, bodies, options = {}) {
  for (const body of bodies) channel.sendToQueue(queue, Buffer.from(body), options);
  await channel.waitForConfirms();
}

/** Publishes to a queue, and rejects what it then holds. */
export async function fail(channel, queue, bodies, options) {
  await fill(channel, queue, bodies, options);
  for (let left = bodies.length; left > 0; left--) channel.reject(await channel.get(queue), false);
}
