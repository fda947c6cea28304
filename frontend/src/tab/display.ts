// Writing to the panel and its bar.

import type { Status } from "../../../worker_wasm/src/contract";
import { cachedBytes } from "../../../worker_wasm/src/fetching/cache";
import { find } from "../dom";
import { shortBytes, shortCount } from "../wording";

const MARKS: Record<Status["phase"], string> = {
  fetching: "pending",
  training: "running",
  auditing: "running",
  waiting: "pending",
  paused: "paused",
};

/** Why the tab is not working. The kind decides what is offered instead. */
export interface Obstacle {
  kind: "ended" | "misfit" | "waiting" | "failure";
  reason: string;
}

export class Display {
  readonly #bar = find(document, "#tab-bar");

  constructor(private readonly panel: HTMLElement) {}

  cost(downloadBytes: number | null, memoryBytes: number): void {
    find(this.panel, "[data-cost]").hidden = downloadBytes === null;
    this.#write("download", shortBytes(downloadBytes ?? 0));
    this.#write("memory", shortBytes(memoryBytes));
  }

  /** Of the other runs, it offers those that fit into so much memory. */
  obstacle(obstacle: Obstacle | null, memoryBytes: number): void {
    const [notice, kind] = [find(this.panel, "[data-obstacle]"), obstacle?.kind ?? ""];
    notice.hidden = !obstacle;
    notice.classList.toggle("warning", kind === "misfit" || kind === "failure");
    this.#write("reason", obstacle?.reason ?? "");
    for (const link of notice.querySelectorAll<HTMLElement>("[data-when]")) {
      const { when = "", memoryBytes: needed = 0 } = link.dataset;
      link.hidden = !when.split(" ").includes(kind) || Number(needed) > memoryBytes;
    }
  }

  working(isWorking: boolean, isStopping: boolean): void {
    this.#bar.hidden = !isWorking;
    find(this.#bar, "[data-stop]").textContent = isStopping ? "Stop now" : "Stop";
    if (!isWorking) this.#write("speed", "–");
    // The site writes the account and the credit, so that they agree with its other pages.
    if (find(this.panel, "[data-account]").textContent)
      find(this.panel, "[data-figures]").hidden = false;
  }

  activity(phase: Status["phase"], activity: string, share: number | null): void {
    const [line, progress] = [find(this.#bar, "[data-activity]"), find(this.#bar, "progress")];
    // A screen reader is told of pauses, and spared each round's turns.
    if ((phase === "paused") !== (this.#bar.dataset.phase === "paused")) this.announce(activity);
    this.#bar.dataset.phase = phase;
    line.className = `state ${MARKS[phase]}`;
    line.textContent = activity;
    progress.setAttribute("value", String(share ?? 0));
  }

  /** `before` is what earlier shifts on this page did. */
  figures(status: Status, before: Tally): void {
    const { leases, audits } = added(status, before);
    this.#write("speed", status.tokensPerSecond ? shortCount(status.tokensPerSecond) : "–");
    this.#write("leases", leases.toLocaleString("en"));
    this.#write("audits", audits ? `and ${audits} audit${audits === 1 ? "" : "s"}` : "");
  }

  announce(news: string): void {
    find(document, "#tab-news").textContent = news;
  }

  async cache(isOffered: boolean): Promise<void> {
    const bytes = isOffered ? await cachedBytes() : 0;
    find(this.panel, "[data-forget]").hidden = !bytes;
    this.#write("forget", `Remove ${shortBytes(bytes)} of downloads`);
  }

  #write(name: string, text: string): void {
    const element = find(this.panel, `[data-${name}]`);
    if (element.textContent !== text) element.textContent = text;
  }
}

export type Tally = Pick<Status, "leases" | "audits">;

export function added(one: Tally, other: Tally): Tally {
  return { leases: one.leases + other.leases, audits: one.audits + other.audits };
}
