// One stretch of helping, from Contribute to Stop.

import { proxy } from "comlink";
import type { Agent, Limits, Start, Status } from "../../../worker_wasm/src/contract";
import { Failure } from "../../../worker_wasm/src/failure";
import { request } from "../../../worker_wasm/src/fetching/http";
import { Thread } from "../../../worker_wasm/src/threads";
import { PageDialler } from "./dialler";

const LOCK = "barnraise.tab";

export interface Watcher {
  limits(): Limits;
  onStatus(status: Status): void;
}

export class Shift {
  readonly #agent = new Thread<Agent>("agent.js");
  #state: "starting" | "working" | "stopping" | "dropped" = "starting";

  constructor(private readonly watcher: Watcher) {}

  /** `form` gets the device's token. Ends when the shift does. */
  async work(form: HTMLFormElement, start: Omit<Start, "token">): Promise<void> {
    try {
      // Before the token is asked for, since a new one would end the other tab's.
      await navigator.locks.request(LOCK, { ifAvailable: true }, async (lock) => {
        if (!lock) throw new Failure("Another tab of this browser is helping. One is enough.");
        await this.#work(form, start);
      });
    } catch (error) {
      if (this.#state !== "dropped") throw error;
    } finally {
      this.#agent.end();
    }
  }

  relimit(): void {
    this.#tell((agent) => agent.limit(this.watcher.limits()));
  }

  nudge(): void {
    this.#tell((agent) => agent.nudge());
  }

  get isStopping(): boolean {
    return this.#state === "stopping";
  }

  /** The steps that are done are handed in first. */
  stop(): void {
    if (this.#state === "starting") this.drop();
    if (this.#state !== "working") return;
    this.#tell((agent) => agent.stop());
    this.#state = "stopping";
  }

  drop(): void {
    this.#state = "dropped";
    this.#agent.end();
  }

  async #work(form: HTMLFormElement, start: Omit<Start, "token">): Promise<void> {
    // From the cookie, since signing up in another tab outdates the one in the form.
    const secret = document.cookie.match(/(?:^|; )csrftoken=(\w+)/)?.[1];
    if (!secret) throw new Failure("Helping needs this site's cookies. Allow them, and reload.");
    const init = { method: "POST", headers: { "X-CSRFToken": secret } };
    const { token } = await request(form.action, init, (answer) => answer.json());
    if (this.#state !== "starting") return;
    this.#state = "working";
    const show = proxy((status: Status) => this.watcher.onStatus(status));
    const dialler = new PageDialler(start.peers === "relay");
    try {
      await this.#agent.call((agent) =>
        agent.work({ ...start, token }, this.watcher.limits(), show, proxy(dialler)),
      );
    } finally {
      dialler.closeAll();
    }
  }

  #tell(order: Parameters<Thread<Agent>["call"]>[0]): void {
    // If the worker has ended, `work` says why.
    if (this.#state === "working") this.#agent.call(order).catch(() => {});
  }
}
