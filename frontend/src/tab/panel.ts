// The Contribute button. Nothing is downloaded, and no worker starts, until it is pressed.

import { messageOf } from "../../../worker_wasm/src/failure";
import { forgetAll } from "../../../worker_wasm/src/fetching/cache";
import type { Offer, Step } from "../../../worker_wasm/src/messages";
import { runtimeFor } from "../../../worker_wasm/src/runtimes";
import { find } from "../dom";
import { REFRESHED } from "../live/regions";
import { shortBytes } from "../wording";
import { mountChoices } from "./choices";
import { added, Display, type Tally } from "./display";
import { memoryBytes, threads, whyNotHere } from "./machine";
import { Shift } from "./shift";

/** The workers' scripts, with room to spare. */
const SCRIPT_BYTES = 400_000;

export async function mountTab(): Promise<void> {
  const form = document.querySelector<HTMLFormElement>("form#tab");
  if (!form) return reloadOnceOffered();
  const display = new Display(form);
  const start = form.querySelector<HTMLButtonElement>("[data-start]");
  const stop = find<HTMLButtonElement>(document, "[data-stop]");
  let shift: Shift | null = null;
  let failure: string | null = null;
  let tally: Tally = { leases: 0, audits: 0, earned: 0 };
  const choices = await mountChoices(find(form, "[data-settings]"), () => {
    shift?.relimit();
    render();
  });

  function render(): void {
    const offer = readOffer();
    if (offer.ended) shift?.stop();
    const obstacle = shift ? null : obstacleTo(offer);
    const runtime = runtimeFor(choices.backend.value).blob.size + SCRIPT_BYTES;
    const isOnOffer = offer.step && !obstacle && !shift;
    display.cost(isOnOffer ? runtime + offer.joining_bytes : null, offer.memory_bytes);
    display.obstacle(obstacle ?? failure, whyNotHere() || !obstacle ? null : memoryBytes());
    display.working(Boolean(shift), shift?.isStopping ?? false);
    choices.backend.disabled = Boolean(shift);
    if (start) {
      start.disabled = Boolean(obstacle);
      start.hidden = Boolean(shift);
    }
  }

  async function help(panel: HTMLFormElement, offer: Offer, step: Step): Promise<void> {
    const before = tally;
    shift = new Shift({
      limits: choices.limits,
      onAccount: (name) => display.account(name),
      onStatus(status) {
        if (!shift) return;
        tally = added(status, before);
        display.activity(status.phase, status.activity, status.share);
        display.figures(status, before);
      },
    });
    failure = null;
    display.activity("fetching", "Starting", null);
    void display.cache(false);
    render();
    stop.focus({ preventScroll: true });
    try {
      await shift.work(panel, {
        run: offer.run,
        step,
        creditPerStep: offer.credit_per_step,
        backend: choices.backend.value,
        threads: threads(),
        memoryBytes: memoryBytes(),
      });
      display.announce("Stopped.");
    } catch (error) {
      failure = messageOf(error);
    }
    const hadFocus = document.activeElement === stop;
    shift = null;
    render();
    if (hadFocus) start?.focus({ preventScroll: !failure });
    await display.cache(true);
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  start?.addEventListener("click", () => {
    const offer = readOffer();
    if (!shift && offer.step) void help(form, offer, offer.step);
  });
  stop.addEventListener("click", () => {
    if (shift?.isStopping) shift.drop();
    else shift?.stop();
    render();
  });
  find(form, "[data-forget]").addEventListener("click", async () => {
    await forgetAll();
    await display.cache(true);
  });
  document.addEventListener("click", (event) => {
    if (shift) openElsewhere(event);
  });
  document.addEventListener(REFRESHED, render);
  addEventListener("online", () => shift?.nudge());
  addEventListener("pagehide", () => shift?.drop()); // Or going back would start it unasked.
  render();
  await display.cache(true);
}

/** Following a link here would end the work. */
function openElsewhere({ target }: MouseEvent): void {
  const link = target instanceof Element ? target.closest("a") : null;
  if (!link || link.target || link.getAttribute("href")?.startsWith("#")) return;
  link.target = "_blank";
  setTimeout(() => link.removeAttribute("target"));
}

/** For a run that the site is still preparing. */
function reloadOnceOffered(): void {
  document.addEventListener(REFRESHED, () => {
    if (document.getElementById("run-source")?.dataset.offer) location.reload();
  });
}

function readOffer(): Offer {
  return JSON.parse(find(document, "#run-source").dataset.offer ?? "");
}

function obstacleTo({ obstacle, memory_bytes: needed }: Offer): string | null {
  const tooLarge =
    `This run is too large for a tab on this machine: it needs ${shortBytes(needed)} of memory, ` +
    `and a tab can have ${shortBytes(memoryBytes())}.`;
  return whyNotHere() ?? (obstacle || (needed > memoryBytes() ? tooLarge : null));
}
