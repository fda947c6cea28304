// The server draws the timeline. This tells the story of a bar, and moves between bars by key.

import { find } from "./dom";
import { REFRESHED } from "./live/regions";

type Mark = HTMLElement | SVGElement;

export function enableTimeline(): void {
  const root = document.getElementById("timeline");
  if (!root) return;
  let byKey = false;
  const tell = () => {
    const hovered = root.querySelector("[data-story]:hover");
    const focused = root.querySelector("[data-story]:focus");
    const mark = byKey ? (focused ?? hovered) : (hovered ?? focused);
    find(root, "#story").textContent = mark?.getAttribute("aria-label") ?? "";
  };
  for (const name of ["pointerover", "pointerout", "focusin", "focusout"]) {
    root.addEventListener(name, () => {
      byKey = name.startsWith("focus");
      tell();
    });
  }
  document.addEventListener(REFRESHED, tell);
  root.addEventListener("keydown", onKey);
  root.addEventListener("click", keepChartChoices);
}

function onKey(event: KeyboardEvent): void {
  const target = event.target as Mark;
  const pane = target.closest("#lanes");
  if (!pane || event.ctrlKey || event.metaKey || event.altKey) return;
  const lanes = [...pane.querySelectorAll("[data-lane]")].map((lane) => [
    ...lane.querySelectorAll<Mark>("[data-story]"),
  ]);
  const row = lanes.findIndex((marks) => marks.includes(target));
  const lane = lanes[row] ?? [];
  const moves: Record<string, () => Mark | undefined> = {
    ArrowLeft: () => lane[lane.indexOf(target) - 1],
    ArrowRight: () => lane[lane.indexOf(target) + 1],
    ArrowUp: () => nearest(lanes[row - 1], target),
    ArrowDown: () => nearest(lanes[row + 1], target),
    Home: () => lane[0],
    End: () => lane.at(-1),
  };
  const move = moves[event.key];
  if (!move) return;
  event.preventDefault();
  (row < 0 ? lanes[1]?.[0] : move())?.focus();
}

function nearest(marks: Mark[] = [], to: Mark): Mark | undefined {
  const gap = (mark: Mark) =>
    Math.abs(mark.getBoundingClientRect().left - to.getBoundingClientRect().left);
  return marks.toSorted((a, b) => gap(a) - gap(b))[0];
}

/** The server wrote the links before the reader set the chart. */
function keepChartChoices(event: MouseEvent): void {
  const link = (event.target as Element).closest<HTMLAnchorElement>("a[data-turn][href]");
  if (!link) return;
  const round = new URL(link.href).searchParams.get("round");
  const query = new URLSearchParams(location.search);
  if (round) query.set("round", round);
  else query.delete("round");
  link.search = `?${query}`;
}
