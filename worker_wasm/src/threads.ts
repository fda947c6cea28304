import { type Remote, wrap } from "comlink";
import { Unreachable } from "./failure";
import { beside } from "./runtimes";

/** A worker, whose calls fail when it ends, and do not hang. */
export class Thread<Api> {
  readonly #worker: Worker;
  readonly #api: Remote<Api>;
  readonly #waiting = new Set<(reason: unknown) => void>();
  #ending: Error | null = null;

  constructor(script: string) {
    this.#worker = new Worker(beside(script), { type: "module" });
    this.#api = wrap<Api>(this.#worker);
    this.#worker.onerror = (event) => {
      event.preventDefault();
      const unloaded = new Unreachable("A script did not arrive from the site.");
      this.end(event.message ? new Error(event.message) : unloaded);
    };
  }

  get hasEnded(): boolean {
    return this.#ending !== null;
  }

  call<Result>(action: (api: Remote<Api>) => Promise<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      if (this.#ending) return reject(this.#ending);
      this.#waiting.add(reject);
      action(this.#api)
        .then(resolve, reject)
        .finally(() => this.#waiting.delete(reject));
    });
  }

  /** At once, whatever it is doing. That is also the only way to get its memory back. */
  end(reason = new Error("The worker was ended.")): void {
    this.#ending ??= reason;
    this.#worker.terminate();
    for (const reject of this.#waiting) reject(this.#ending);
  }
}
