// The figures under the crosshair, for every series at once.

import { find } from "../dom";
import { clock, shortCount } from "../wording";
import { type Curve, SERIES } from "./curve";

/** With no index, the newest of each series. */
export function showReadout(root: HTMLElement, curve: Curve, index: number | null): void {
  for (const name of SERIES) {
    const value = index === null ? curve[name].findLast((v) => v !== null) : curve[name][index];
    find(root, `[data-value=${name}]`).textContent = value?.toFixed(3) ?? "–";
  }
  const [version, tokens = 0, time = 0] = [curve.version, curve.tokens, curve.time].map((column) =>
    column.at(index ?? -1),
  );
  find(root, "[data-place]").textContent =
    version === undefined
      ? ""
      : `Version ${version} · ${shortCount(tokens)} tokens · ${clock(time)}`;
}

/** Only on a key press, so that a screen reader is not interrupted by every round. */
export function speakReadout(root: HTMLElement): void {
  const parts = root.querySelectorAll("[data-place], .legend label");
  find(root, "[data-spoken]").textContent = [...parts].map((part) => part.textContent).join(", ");
}
