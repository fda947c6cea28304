const FIRST_MS = 500;
const LAST_MS = 30_000;

export class Backoff {
  #ms = FIRST_MS;

  /** The jitter keeps every tab from coming back at once after a restart. */
  nextMs(): number {
    const ms = this.#ms * (0.5 + Math.random());
    this.#ms = Math.min(2 * this.#ms, LAST_MS);
    return ms;
  }

  reset(): void {
    this.#ms = FIRST_MS;
  }
}
