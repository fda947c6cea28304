// The Contribute button. Nothing is downloaded, and no worker starts, until it is pressed.

import { messageOf } from "../../../worker_wasm/src/failure";
import { forgetAll } from "../../../worker_wasm/src/fetching/cache";
import type { Offer, Step } from "../../../worker_wasm/src/messages";
import { runtimeFor } from "../../../worker_wasm/src/runtimes";
import { find } from "../dom";
import { REFRESHED } from "../live/regions";
import { bytesApart } from "../wording";
import { mountChoices } from "./choices";
import { added, Display, type Obstacle, type Tally } from "./display";
import { memoryBytes, threads, whyNotHere } from "./machine";
import { Shift } from "./shift";

/** The workers' scripts, with room to spare. */
const SCRIPT_BYTES = 400_000;
const NOTHING: Tally = { leases: 0, audits: 0 };

export async function mountTab(): Promise<void> {
  const form = document.querySelector<HTMLFormElement>("form#tab");
  if (!form) return reloadOnceOffered();
  const display = new Display(form);
  const start = form.querySelector<HTMLButtonElement>("[data-start]");
  const stop = find<HTMLButtonElement>(document, "[data-stop]");
  let shift: Shift | null = null;
  let failure: Obstacle | null = null;
  let tally = NOTHING;
  const choices = await mountChoices(find(form, "[data-settings]"), () => {
    shift?.relimit();
    render();
  });

  function render(): void {
    const offer = readOffer();
    const obstacle = shift ? null : obstacleTo(offer, tally);
    const runtime = runtimeFor(choices.backend.value).blob.size + SCRIPT_BYTES;
    const isOnOffer = offer.step && !obstacle && !shift;
    display.cost(isOnOffer ? runtime + offer.joining_bytes : null, offer.memory_bytes);
    display.obstacle(obstacle ?? failure, whyNotHere() ? 0 : memoryBytes());
    display.working(Boolean(shift), shift?.isStopping ?? false);
    choices.backend.disabled = choices.peers.disabled = Boolean(shift);
    if (start) {
      start.disabled = Boolean(obstacle);
      start.hidden = Boolean(shift) || offer.ended;
    }
  }

  async function help(panel: HTMLFormElement, offer: Offer, step: Step): Promise<void> {
    const before = tally;
    shift = new Shift({
      limits: choices.limits,
      onStatus(status) {
        if (!shift) return;
        tally = added(status, before);
        // While it stops, only a wait is news: the site may be out of reach.
        if (!shift.isStopping || status.phase === "waiting") {
          display.activity(status.phase, status.activity, status.share);
        }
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
        backend: choices.backend.value,
        peers: "RTCPeerConnection" in window ? choices.peers.value : "none",
        threads: threads(),
        memoryBytes: memoryBytes(),
      });
      display.announce("Stopped.");
    } catch (error) {
      failure = { kind: "failure", reason: messageOf(error) };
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
  stop.addEventListener("click", ({ detail: clicks }) => {
    if (!shift?.isStopping) {
      shift?.stop();
      display.activity("waiting", "Handing in the steps that are done", null);
    } else if (clicks < 2) shift.drop(); // A double click is one wish.
    render();
  });
  find(form, "[data-forget]").addEventListener("click", async () => {
    await forgetAll();
    await display.cache(true);
  });
  document.addEventListener("click", ({ target }) => {
    if (shift && target instanceof Element) openElsewhere(target.closest("a:not([href^='#'])"));
  });
  document.addEventListener("submit", ({ target }) => {
    // Signing out, in the masthead, is meant to end the work.
    if (shift && target instanceof Element) openElsewhere(target.closest("main form"));
  });
  document.addEventListener(REFRESHED, render);
  addEventListener("online", () => shift?.nudge());
  addEventListener("pagehide", () => shift?.drop()); // Or going back would start it unasked.
  render();
  await display.cache(true);
}

/** Following a link or sending a form here would end the work. */
function openElsewhere(way: Element | null): void {
  if (!way || way.hasAttribute("target")) return;
  way.setAttribute("target", "_blank");
  setTimeout(() => way.removeAttribute("target"));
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

function obstacleTo(offer: Offer, done: Tally): Obstacle | null {
  const [unable, needed] = [whyNotHere(), offer.memory_bytes];
  if (offer.ended) {
    const thanks = done.leases ? " Thank you for helping." : "";
    return { kind: "ended", reason: offer.obstacle + thanks };
  }
  if (unable || !offer.suits_tabs) return { kind: "misfit", reason: unable ?? offer.obstacle };
  if (needed > memoryBytes()) {
    const [needs, most] = bytesApart(needed, memoryBytes());
    const sizes = `${needs} of memory, and a tab can have ${most}`;
    return { kind: "misfit", reason: `This run is too large for a tab here: it needs ${sizes}.` };
  }
  return offer.obstacle ? { kind: "waiting", reason: offer.obstacle } : null;
}
