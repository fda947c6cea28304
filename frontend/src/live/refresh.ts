// Keeps a page current. Each source element names a socket that nudges, and an address that
// answers with changing regions and the source itself. One with no address means that all is final.

import { find } from "../dom";
import { morphRegions } from "./regions";
import { listen } from "./socket";

const MIN_GAP_MS = 1000;
const POLL_MS = 5000; // Countdowns and silent departures send no nudge.
const TIMEOUT_MS = 15_000;
const REFUSALS = [401, 403, 404, 410];

/** What the page shows was deleted, or its visitor has signed out or lost access. */
class Gone extends Error {}

export function keepLive(): void {
  for (const { id, dataset } of document.querySelectorAll<HTMLElement>("[data-socket]")) {
    if (dataset.url && dataset.socket) void follow(id, dataset.url, dataset.socket);
  }
}

async function follow(source: string, url: string, firstSocket: string): Promise<void> {
  let wake = () => {};
  const nextNudge = () =>
    new Promise<void>((resolve) => {
      wake = resolve;
    });
  let socket = firstSocket;
  let stopListening = listen(socket, () => wake());
  document.addEventListener("visibilitychange", () => wake());
  const notice = find(document, "#stale");
  let freshAt = new Date();
  let nudged = nextNudge();
  let regions: Element[] = [];

  for (let final = false; !final; ) {
    // The gap follows the last answer, so that a busy site is asked less often.
    await Promise.all([pause(MIN_GAP_MS), Promise.race([nudged, pause(POLL_MS)])]);
    nudged = nextNudge();
    if (document.hidden) continue;
    try {
      regions = await fetchRegions(url);
      const complete = await morphRegions(regions);
      const { dataset } = find(document, `#${source}`);
      final = complete && !dataset.url;
      if (dataset.socket && dataset.socket !== socket) {
        stopListening();
        socket = dataset.socket;
        stopListening = listen(socket, () => wake());
      }
      freshAt = new Date();
      notice.textContent = "";
    } catch (error) {
      if (error instanceof Gone) withdraw(regions);
      const news =
        error instanceof Gone
          ? "This is gone, or you can no longer see it. Reload the page."
          : `Not live: last updated at ${freshAt.toLocaleTimeString()}. Retrying.`;
      if (notice.textContent !== news) notice.textContent = news;
    }
  }
  stopListening();
}

/** Their states and buttons are no longer true. A later answer brings them back. */
function withdraw(regions: Element[]): void {
  for (const { id } of regions)
    document.querySelector(`main [id="${id}"]`)?.setAttribute("hidden", "");
}

async function fetchRegions(url: string): Promise<Element[]> {
  const response = await fetch(url, {
    redirect: "manual",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  // A redirect leads to the sign-in page.
  if (response.type === "opaqueredirect" || REFUSALS.includes(response.status)) throw new Gone();
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  return [...new DOMParser().parseFromString(await response.text(), "text/html").body.children];
}

function pause(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
