// What the page is told.

import type { Status } from "../contract";

const MIN_GAP_MS = 100;

export class Board {
  #status: Status = {
    phase: "waiting",
    activity: "",
    share: null,
    tokensPerSecond: null,
    leases: 0,
    audits: 0,
  };
  #sentAt = -MIN_GAP_MS;

  constructor(private readonly show: (status: Status) => void) {}

  begin(phase: Status["phase"], activity: string): void {
    const speed = phase === "paused" ? { tokensPerSecond: null } : {};
    this.set({ phase, activity, share: null, ...speed });
  }

  /** It may be called at any rate. */
  advance(share: number, tokensPerSecond = this.#status.tokensPerSecond): void {
    const isNews = this.#status.tokensPerSecond === null && tokensPerSecond !== null;
    Object.assign(this.#status, { share, tokensPerSecond });
    if (isNews || performance.now() - this.#sentAt >= MIN_GAP_MS) this.set({});
  }

  count(done: "leases" | "audits"): void {
    this.set({ [done]: this.#status[done] + 1 });
  }

  set(changes: Partial<Status>): void {
    this.#sentAt = performance.now();
    this.show(Object.assign(this.#status, changes));
  }
}
