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
    earned: 0,
    credit: null,
  };
  #sentAt = -MIN_GAP_MS;
  /** The credit of updates that the site has yet to screen, by lease. */
  readonly #unscreened = new Map<string, number>();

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

  countLease(lease: string, credit: number): void {
    this.#unscreened.set(lease, credit);
    this.set({ leases: this.#status.leases + 1, earned: this.#status.earned + credit });
  }

  countAudit(credit: number): void {
    this.set({ audits: this.#status.audits + 1, earned: this.#status.earned + credit });
  }

  screened(lease: string, accepted: boolean, credit: number): void {
    const lost = accepted ? 0 : (this.#unscreened.get(lease) ?? 0);
    this.#unscreened.delete(lease);
    this.set({ credit, earned: this.#status.earned - lost });
  }

  set(changes: Partial<Status>): void {
    this.#sentAt = performance.now();
    this.show(Object.assign(this.#status, changes));
  }
}
