// Data that keeps itself up to date for as long as its page is open.

const REFRESH_MS = 2500;
/** After a slow answer the wait is this many times as long, so a large broker is not kept busy. */
const REST_FACTOR = 10;
const LONGEST_WAIT_MS = 30_000;

/** @type {Set<Live<any>>} */
const open = new Set();

/** After a change, so that its effect shows at once. */
export function refreshAll() {
  for (const live of open) live.refreshIfPolled();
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
  #isPolled;
  #everyMs;

  /**
   * @param {AbortSignal} signal Ends it.
   * @param {(signal: AbortSignal) => Promise<T>} load
   * @param {{once?: boolean, everyMs?: number}} [options] `once` is for what is costly to load.
   */
  constructor(signal, load, { once = false, everyMs = REFRESH_MS } = {}) {
    this.#signal = signal;
    this.#load = load;
    this.#isPolled = !once;
    this.#everyMs = everyMs;
    if (!signal.aborted) open.add(this);
    signal.addEventListener("abort", () => {
      open.delete(this);
      this.#stop();
    });
    this.loading = this.refresh();
  }

  /** The first value. */
  async first() {
    await this.loading;
    if (this.value === undefined) throw this.error ?? this.#signal.reason;
    return this.value;
  }

  /** Calls it now, and after each attempt. @param {() => void} listener */
  subscribe(listener) {
    this.#listeners.push(listener);
    listener();
  }

  refreshIfPolled() {
    if (this.#isPolled) void this.refresh();
  }

  /** Gives up the attempt under way, so that a late answer never replaces a newer one. */
  async refresh() {
    this.#stop();
    if (this.#signal.aborted) return;
    const { signal } = (this.#attempt = new AbortController());
    const started = performance.now();
    const [outcome] = await Promise.allSettled([this.#load(signal)]);
    if (signal.aborted) return;
    if (outcome.status === "fulfilled") [this.value, this.error] = [outcome.value, undefined];
    else this.error = outcome.reason;
    for (const listener of this.#listeners) listener();
    const wait = Math.min(LONGEST_WAIT_MS, Math.max(this.#everyMs, REST_FACTOR * (performance.now() - started)));
    this.#timer = setTimeout(() => document.hidden || this.refreshIfPolled(), wait);
  }

  #stop() {
    clearTimeout(this.#timer);
    this.#attempt.abort();
  }
}
