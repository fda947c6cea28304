// A tab's loop: hand in, ask, catch up, train. It is a native agent's, less the head starts.

import type { Start } from "../contract";
import { Failure, messageOf, Overloaded, Refusal, Unreachable } from "../failure";
import type { Bytes } from "../formats/tensors";
import {
  type Assignment,
  type Inspection,
  type Lease,
  MAX_LOSS,
  PROTOCOL_VERSION,
  type SiteMessage,
  TAB,
  type Wait,
  type Work,
} from "../messages";
import type { CarryOn } from "../training/lease";
import { Backoff } from "./backoff";
import type { Board } from "./board";
import { type Brake, HALTED } from "./brake";
import type { Site } from "./site";
import { Workshop } from "./workshop";

const HOPELESS = ["unauthenticated", "forbidden", "old_agent", "banned"];
/** The site's own reasons for these name the agent's commands. */
const HOPELESS_FOR_A_TAB: Record<string, string> = {
  unauthenticated: "This tab was signed out or revoked. To help again, press Contribute.",
  old_agent: "The site has been upgraded. Reload this page.",
};
const WORTH_A_RETRY = ["rate_limited", "not_ready"];
const ROUND_END_MS = 1000;
const SHORTEST_WAIT_MS = 100;
const LONGEST_WAIT_MS = 3_600_000;

/** A result, which is kept until the site answers. */
interface Parcel {
  route: string;
  frame: Bytes;
  query: Record<string, string | number>;
  counts: "leases" | "audits";
}

export class Loop {
  readonly #workshop: Workshop;
  readonly #backoff = new Backoff();
  #parcel: Parcel | null = null;
  #hasFailed = false;

  constructor(
    private readonly start: Start,
    private readonly site: Site,
    private readonly brake: Brake,
    private readonly board: Board,
  ) {
    this.#workshop = new Workshop(start, site, board);
  }

  async run(): Promise<void> {
    while (!this.brake.leaving || this.#parcel) {
      const signal = this.brake.beginTurn();
      try {
        if (this.brake.leaving) await this.#handIn();
        else await (this.brake.pause ? this.#standBy(this.brake.pause) : this.#takeTurn(signal));
      } catch (error) {
        if (error instanceof Refusal && HOPELESS.includes(error.code)) {
          throw new Failure(HOPELESS_FOR_A_TAB[error.code] ?? error.message);
        }
        if (!signal.aborted) await this.#recover(error);
      }
    }
    await this.#stepOut().catch(() => {}); // The site stops waiting when the socket closes.
  }

  hear(message: SiteMessage): void {
    switch (message.type) {
      case "wake":
        this.brake.nudge();
        break;
      case "run_ended":
        if (message.run === this.start.run) this.brake.endTurn();
        break;
      case "halt":
        if ((message.run ?? this.start.run) === this.start.run) this.brake.endTurn(HALTED);
    }
  }

  async #standBy(reason: string): Promise<void> {
    this.brake.forgetNudges();
    this.board.begin("paused", `Paused ${reason}`);
    await this.#stepOut();
    await this.brake.wait(LONGEST_WAIT_MS);
  }

  /** Leaving would void an update that waits, so that goes first. */
  async #stepOut(): Promise<void> {
    try {
      await this.#handIn();
      await this.site.leave();
    } finally {
      await this.#workshop.close();
    }
  }

  async #takeTurn(signal: AbortSignal): Promise<void> {
    const workshop = this.#workshop;
    await this.#handIn();
    this.brake.forgetNudges();
    const work = await this.#ask(signal);
    if (work.type === "wait") return this.#wait(work);
    if (work.type !== "assignment" && work.type !== "errand") {
      throw new Failure("The site asked for work that only the agent can do.");
    }
    if (work.type === "assignment") this.site.asksPeers = work.peers;
    if (!workshop.isOpen) {
      await workshop.open(work.run, signal);
      if (workshop.held) return; // From the cache. The site may know a shorter way from there.
    }
    await (work.type === "errand" ? this.#audit(work, signal) : this.#takeOn(work, signal));
  }

  async #ask(signal: AbortSignal): Promise<Work> {
    const [{ run, threads, memoryBytes }, { held, backend }] = [this.start, this.#workshop];
    const wasm = `WebAssembly, ${threads} thread${threads === 1 ? "" : "s"}`;
    const description = backend === "webgpu" ? "WebGPU" : wasm;
    const asked = {
      protocol: PROTOCOL_VERSION,
      hardware: { kind: TAB, description, memory_bytes: memoryBytes },
      allowance: { run },
      replica: held && { run, version: held },
      loading: !held,
      peers: this.start.peers,
      failed_run: this.#hasFailed ? run : null,
    };
    const work = await this.site.askForWork(asked, signal);
    this.#hasFailed = false;
    return work;
  }

  async #wait({ reason, seconds, idle, ended }: Wait): Promise<void> {
    if (ended) return this.brake.leave();
    this.#backoff.reset();
    this.board.begin("waiting", `Waiting: ${reason}`);
    await (idle ? this.#workshop.close() : this.#workshop.saveSnapshot());
    await this.brake.wait(Math.min(Math.max(1000 * seconds, SHORTEST_WAIT_MS), LONGEST_WAIT_MS));
  }

  async #takeOn({ run, route, lease }: Assignment, signal: AbortSignal): Promise<void> {
    if (!(await this.#workshop.follow(route, signal))) {
      throw new Unreachable("The weights here differ from the site's, and will be fetched anew.");
    }
    if (!lease) return route.length ? undefined : this.brake.wait(ROUND_END_MS);
    this.board.begin("training", `Training in round ${lease.round}`);
    const carryOn = this.#pacer(lease, run.context, signal, lease.seconds);
    const result = await this.#workshop.train(lease, signal, carryOn);
    if (!result) return;
    const { frame, steps, loss, seconds } = result;
    this.#parcel = {
      route: `leases/${lease.id}/update/`,
      frame,
      query: { start: lease.start.hash, steps, loss: Math.min(loss, MAX_LOSS), seconds },
      counts: "leases",
    };
    await this.#handIn();
    await this.#workshop.saveSnapshot();
  }

  async #audit({ id, run, task }: Inspection, signal: AbortSignal): Promise<void> {
    if (task.type !== "replay" || task.arithmetic === "rough") {
      throw new Failure("The site asked for work that only the agent can do.");
    }
    this.board.begin("auditing", "Auditing another device's lease");
    const carryOn = this.#pacer(task.lease, run.context, signal, Infinity);
    const result = await this.#workshop.replay(task, signal, carryOn);
    if (!result) return;
    this.#parcel = {
      route: `errands/${id}/replay/`,
      frame: result.frame,
      query: {},
      counts: "audits",
    };
  }

  /** Shows how far a lease is, rests as the effort asks, and says when to stop. */
  #pacer(lease: Lease, context: number, signal: AbortSignal, seconds: number): CarryOn {
    return async ({ steps, busyMs, elapsedMs }) => {
      const before = performance.now();
      await this.brake.rest(busyMs);
      const ms = elapsedMs + performance.now() - before;
      this.board.advance(steps / stepsOf(lease), (1000 * steps * lease.batch * context) / ms);
      const isOverdue = Number.isInteger(steps) && ms >= 1000 * seconds;
      return !signal.aborted && !isOverdue;
    };
  }

  async #handIn(): Promise<void> {
    if (!this.#parcel) return;
    const { route, frame, query, counts } = this.#parcel;
    try {
      await this.site.handIn(route, frame, query);
      this.board.count(counts);
    } catch (error) {
      const isFinal = error instanceof Refusal && !WORTH_A_RETRY.includes(error.code);
      if (!isFinal || HOPELESS.includes(error.code)) throw error;
      if (error.code === "duplicate") this.board.count(counts); // Only the receipt was lost.
    }
    this.#parcel = null;
    this.#backoff.reset();
  }

  async #recover(error: unknown): Promise<void> {
    let reason = messageOf(error);
    if (!(error instanceof Unreachable || error instanceof Refusal)) {
      this.#workshop.abandon();
      if (this.#workshop.backend === "webgpu") {
        this.#workshop.backend = "wasm";
        reason = "The graphics card failed, so the processor takes over.";
      } else {
        this.#hasFailed = true;
        reason = `Training failed: ${reason}`;
      }
      console.warn(error);
      await this.site.leave().catch(() => {}); // No round should wait for the lease that is lost.
    }
    this.board.begin("waiting", `${reason} Trying again`);
    this.brake.forgetNudges();
    if (error instanceof Overloaded) await this.brake.keepAway(error.ms);
    else await this.brake.wait(this.#backoff.nextMs());
  }
}

function stepsOf(lease: Lease): number {
  return lease.rates.length + (lease.head_start?.rates.length ?? 0);
}
