// Keeps a page's [data-page] region current for as long as it has data-changing, and with it
// the regions that its data-with names, unless someone is using them.

import { find } from "../dom";
import { morphRegions } from "../live/regions";

const FIRST_POLL_MS = 200;
const LAST_POLL_MS = 5000;
const TIMEOUT_MS = 15_000;

let turn = 0;

export function enableFollowing(): void {
  document.addEventListener("input", ({ target }) => {
    if (target instanceof Element) target.closest("form")?.setAttribute("data-edited", "");
  });
  void followFiles();
}

/** With `stale`, the region is fetched even if it does not say that it is changing. */
export async function followFiles(stale = false): Promise<void> {
  const own = ++turn;
  for (let pollMs = FIRST_POLL_MS; ; pollMs = Math.min(1.3 * pollMs, LAST_POLL_MS)) {
    const region = document.querySelector<HTMLElement>("[data-page]");
    if (!region || !(stale || region.hasAttribute("data-changing"))) return;
    await new Promise((resolve) => setTimeout(resolve, pollMs));
    if (own !== turn) return;
    if (!document.hidden && (await refresh(region))) stale = false;
  }
}

async function refresh(region: HTMLElement): Promise<boolean> {
  const notice = find(document, "#stale");
  try {
    const response = await fetch(region.dataset.page ?? "", {
      redirect: "error",
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById(region.id);
    if (!fresh) throw new Error(`The page answered ${response.status}`);
    const complete = await morphRegions([fresh]);
    for (const other of page.querySelectorAll(region.dataset.with ?? "")) {
      const target = document.getElementById(other.id);
      if (target && !isInUse(target)) target.replaceWith(other);
    }
    notice.textContent = "";
    return complete;
  } catch {
    notice.textContent = "Not live: the site does not answer. Retrying.";
    return false;
  }
}

function isInUse(region: HTMLElement): boolean {
  return region.matches(":focus-within, [data-edited], :has(.errors)");
}
