// All that can slow, pause or stop the loop.

import type { Limits } from "../contract";

/** Timers are coarse, so shorter rests are saved up. */
const SHORTEST_REST_MS = 15;
/** A longer pass was frozen for most of it, and has had its rest. */
const LONGEST_PASS_MS = 60_000;

/** As a signal's reason: the turn must end even if that loses its work. */
export const HALTED = new Error("The operator has stopped the run.");

export class Brake {
  leaving = false;
  #limits: Limits;
  #turn = new AbortController();
  #nudged = false;
  #wake = () => {};
  #owedMs = 0;

  constructor(limits: Limits) {
    this.#limits = limits;
  }

  get pause(): string | null {
    return this.#limits.pause;
  }

  /** The signal says when the work of this turn must end. */
  beginTurn(): AbortSignal {
    if (this.#turn.signal.aborted) this.#turn = new AbortController();
    this.#owedMs = 0;
    return this.#turn.signal;
  }

  endTurn(reason?: Error): void {
    this.#turn.abort(reason);
    this.nudge();
  }

  limit(limits: Limits): void {
    const before = this.#limits;
    this.#limits = limits;
    if (limits.pause !== before.pause) this.endTurn();
    if (limits.effort > before.effort) {
      this.#owedMs = 0;
      this.#wake();
    }
  }

  leave(): void {
    this.leaving = true;
    this.endTurn();
  }

  nudge(): void {
    this.#nudged = true;
    this.#wake();
  }

  /** Before asking for work, so that no nudge that comes meanwhile is lost. */
  forgetNudges(): void {
    this.#nudged = false;
  }

  /** Until the time is up or there is news. */
  async wait(ms: number): Promise<void> {
    if (!this.#nudged) await this.#sleep(ms);
    this.#nudged = false;
  }

  /** From an overloaded site. Its `wake` goes to all at once, so only the turn's end ends this. */
  async keepAway(ms: number): Promise<void> {
    const until = performance.now() + ms;
    while (performance.now() < until && !this.#turn.signal.aborted) {
      await this.#sleep(until - performance.now());
    }
  }

  /** After computing for so long, as much as the effort asks. News does not cut it short. */
  async rest(busyMs: number): Promise<void> {
    this.#owedMs += Math.min(busyMs, LONGEST_PASS_MS) * (1 / this.#limits.effort - 1);
    while (this.#owedMs >= SHORTEST_REST_MS && !this.#turn.signal.aborted) {
      const before = performance.now();
      await this.#sleep(this.#owedMs);
      this.#owedMs = Math.max(this.#owedMs - (performance.now() - before), -SHORTEST_REST_MS);
    }
  }

  #sleep(ms: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, ms);
      this.#wake = () => {
        clearTimeout(timer);
        resolve();
      };
    });
  }
}
