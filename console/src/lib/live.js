// Data that keeps itself up to date for as long as its page is open.

const REFRESH_MS = 2500;
/** After a slow answer the wait is this many times as long, so a large broker is not kept busy. */
const REST_FACTOR = 10;
const LONGEST_WAIT_MS = 30_000;

/** @type {Set<Live<any>>} */
const polled = new Set();

/** After a change, so that its effect shows at once. */
export function refreshAll() {
  for (const live of polled) void live.refresh();
}

/** Nothing is polled meanwhile, as it may be being deleted. @template T @param {() => Promise<T>} change */
export async function whileChanging(change) {
  for (const live of polled) live.stop();
  try {
    return await change();
  } finally {
    refreshAll();
  }
}

document.addEventListener("visibilitychange", () => document.hidden || refreshAll());

/** @template T */
export class Live {
  /** The last that was loaded. It stays when a refresh fails. @type {T | undefined} */
  value;
  /** Why the last attempt failed. @type {unknown} */
  error;
  /** @type {(() => void)[]} */
  #listeners = [];
  #attempt = new AbortController();
  #timer = 0;
  #signal;
  #load;
  #everyMs;

  /**
   * @param {AbortSignal} signal Ends it.
   * @param {(signal: AbortSignal) => Promise<T>} load
   * @param {{once?: boolean, everyMs?: number}} [options] `once` is for what is costly to load.
   */
  constructor(signal, load, { once = false, everyMs = REFRESH_MS } = {}) {
    this.#signal = signal;
    this.#load = load;

    this.#everyMs = everyMs;
    if (!once && !signal.aborted) polled.add(this);
    signal.addEventListener("abort", () => {
      polled.delete(this);
      this.stop();
    });
    void this.refresh();
  }

  /** The first value. */
  async first() {
    await new Promise((settle) => this.subscribe(() => (this.value !== undefined || this.error) && settle(null)));
    if (this.value === undefined) throw this.error;
    return this.value;
  }

  /** Calls it now, and after each attempt. @param {() => void} listener */
  subscribe(listener) {
    this.#listeners.push(listener);
    listener();
  }

  /** Gives up the attempt under way, so that a late answer never replaces a newer one. */
  async refresh() {
    this.stop();
    if (this.#signal.aborted) return;
    const { signal } = (this.#attempt = new AbortController());
    const started = performance.now();
    const [outcome] = await Promise.allSettled([this.#load(signal)]);
    if (signal.aborted) return;
    if (outcome.status === "fulfilled") [this.value, this.error] = [outcome.value, undefined];
    else this.error = outcome.reason;
    for (const listener of this.#listeners) listener();
    const wait = Math.min(LONGEST_WAIT_MS, Math.max(this.#everyMs, REST_FACTOR * (performance.now() - started)));
    if (polled.has(this)) this.#timer = setTimeout(() => document.hidden || this.refresh(), wait);
  }

  /** Until the next refresh. */
  stop() {
    clearTimeout(this.#timer);
    this.#attempt.abort();
  }
}
