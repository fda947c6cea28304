// A page has one chart. Its panels share the x-axis, the zoom and the crosshair.

import { find } from "../dom";
import { REFRESHED } from "../live/regions";
import { choicesInControls, choicesInUrl, putInUrl, type Span, showInControls } from "./choices";
import { mountPanel, type Panel, type View } from "./panel";
import { tableOfRun, tableOfRuns } from "./table";

export function mountChart(): void {
  const roots = [...document.querySelectorAll<HTMLElement>("[data-panel]")];
  if (roots.length === 0) return;
  const read = document.querySelector("[data-compared]") ? tableOfRuns : tableOfRun;
  const reset = find<HTMLButtonElement>(document, "[data-reset]");
  const first = choicesInUrl();
  let cursor: number | null = null;

  const whole = (): Span => [0, Math.max(view.table.xs.at(-1) ?? 0, 1)];
  const view: View = {
    choices: first,
    table: read(first),
    shown: () => view.choices.zoom ?? whole(),
    onCursor: follow,
    onSelect: zoom,
  };
  const panels = roots.map((root) => mountPanel(root, view));
  /** The panel that the crosshair was put in. The others only follow it. */
  let leader: HTMLElement | undefined;

  function rebuild(): void {
    for (const panel of panels) panel.discard();
    cursor = null;
    reread();
  }

  function reread(): void {
    view.table = read(view.choices);
    update();
  }

  function update(): void {
    reset.disabled = !view.choices.zoom;
    for (const panel of panels) panel.draw();
    readOut();
  }

  function readOut(): void {
    const { xs, placeOf } = view.table;
    for (const panel of panels) panel.readOut(cursor);
    find(document, "[data-place]").textContent = xs.length ? placeOf(cursor ?? xs.length - 1) : "";
  }

  function follow(from: HTMLElement, x: number | null, index: number | null): void {
    if (from !== leader) return;
    for (const panel of panels) if (panel.root !== from) panel.pointAt(x);
    cursor = index;
    readOut();
  }

  function zoom([from, to]: Span = whole()): void {
    const [, end] = whole();
    const span: Span = [Math.max(Math.floor(from), 0), Math.min(Math.ceil(to), end)];
    const partial = span[0] < span[1] && span[1] - span[0] < end;
    view.choices = { ...view.choices, zoom: partial ? span : null };
    putInUrl(view.choices);
    update();
  }

  /** Move the crosshair to a point, and bring the zoom along if the point lies outside it. */
  function point(wanted: number): void {
    const { xs } = view.table;
    const index = Math.max(Math.min(wanted, xs.length - 1), 0);
    const x = xs[index] ?? 0;
    const [from, to] = view.shown();
    const shift = Math.min(x - from, 0) + Math.max(x - to, 0);
    if (shift) zoom([from + shift, to + shift]);
    for (const panel of panels) panel.pointAt(x);
    cursor = index;
    readOut();
  }

  /** Only on a key press, so that a screen reader is not interrupted by every round. */
  function speak({ root }: Panel): void {
    const parts = [find(document, "[data-place]"), ...root.querySelectorAll(".legend label")];
    find(document, "[data-spoken]").textContent = parts.map((part) => part.textContent).join(", ");
  }

  function onKey(panel: Panel, event: KeyboardEvent): void {
    const last = view.table.xs.length - 1;
    const index = cursor ?? last;
    const [from, to] = view.shown();
    const centre = Math.min(Math.max(view.table.xs[index] ?? to, from), to);
    const scale = (by: number) =>
      zoom([centre - (centre - from) * by, centre + (to - centre) * by]);
    const stride = event.shiftKey ? 10 : 1;
    const actions: Record<string, () => void> = {
      ArrowLeft: () => point(index - stride),
      ArrowRight: () => point(index + stride),
      Home: () => point(0),
      End: () => point(last),
      "+": () => scale(0.5),
      "=": () => scale(0.5),
      "-": () => scale(2),
      "0": () => zoom(),
    };
    const action = actions[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    leader = panel.root;
    action();
    speak(panel);
  }

  for (const form of document.querySelectorAll("[data-choices]")) {
    form.addEventListener("change", () => {
      view.choices = choicesInControls(view.choices);
      putInUrl(view.choices);
      rebuild();
    });
    form.addEventListener("submit", (event) => event.preventDefault());
  }
  reset.addEventListener("click", () => {
    zoom();
    panels[0]?.frame.focus();
  });
  for (const panel of panels) {
    const lead = () => {
      leader = panel.root;
    };
    panel.frame.addEventListener("pointermove", lead);
    panel.frame.addEventListener("pointerdown", lead);
    panel.frame.addEventListener("dblclick", () => zoom());
    panel.frame.addEventListener("keydown", (event) => onKey(panel, event));
    panel.frame.addEventListener("blur", () => {
      if (leader !== panel.root) return;
      panel.pointAt(null);
      follow(panel.root, null, null);
    });
  }
  document.addEventListener(REFRESHED, reread);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", rebuild);
  showInControls(view.choices);
  update();
}
