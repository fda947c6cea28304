import htmx from "htmx.org";

export const REFRESHED = "barnraise:refreshed";

/**
 * Change each element of the page into the fresh one with the same id. Morphing keeps focus,
 * scroll positions and open details. Returns false if a region was spared for a text selection.
 */
export async function morphRegions(fresh: Iterable<Element>): Promise<boolean> {
  let complete = true;
  for (const region of fresh) {
    const target = document.getElementById(region.id);
    if (!target || target.isEqualNode(region)) continue;
    if (holdsSelection(target)) complete = false;
    else await htmx.swap({ text: region.outerHTML, target, swap: "outerMorph" });
  }
  document.dispatchEvent(new Event(REFRESHED));
  return complete;
}

function holdsSelection(region: HTMLElement): boolean {
  const selection = getSelection();
  return !region.hidden && selection?.type === "Range" && selection.containsNode(region, true);
}
