// How the reader has set the chart. It lives in the URL, so that a link shows the same picture.

import { AXES, type Axis, SERIES, type Series } from "./curve";

export type Span = [from: number, to: number];

export interface Choices {
  x: Axis;
  log: boolean;
  hidden: Series[];
  zoom: Span | null;
}

export function choicesInUrl(): Choices {
  const query = new URLSearchParams(location.search);
  const [from = Number.NaN, to = Number.NaN] = (query.get("zoom") ?? "").split("_").map(Number);
  return {
    x: AXES.find((axis) => axis === query.get("x")) ?? "tokens",
    log: query.get("y") === "log",
    hidden: SERIES.filter((name) => query.get("hide")?.split("_").includes(name)),
    zoom: from >= 0 && to - from >= 1 && to < Number.MAX_SAFE_INTEGER ? [from, to] : null,
  };
}

export function putInUrl({ x, log, hidden, zoom }: Choices): void {
  const url = new URL(location.href);
  const values = {
    x: x === "tokens" ? "" : x,
    y: log ? "log" : "",
    hide: hidden.join("_"),
    zoom: zoom?.join("_"),
  };
  for (const [key, value] of Object.entries(values)) {
    if (value) url.searchParams.set(key, value);
    else url.searchParams.delete(key);
  }
  history.replaceState(null, "", url);
}

export function showInControls(root: HTMLElement, { x, log, hidden }: Choices): void {
  for (const input of root.querySelectorAll("input")) {
    if (input.name === "x") input.checked = input.value === x;
    else if (input.name === "log") input.checked = log;
    else input.checked = !hidden.some((name) => name === input.name);
  }
}

/** A zoom is in the units of its axis, so it does not outlive a change of axis. */
export function choicesInControls(root: HTMLElement, before: Choices): Choices {
  const checked = (selector: string) => root.querySelector(`${selector}:checked`) !== null;
  const x = AXES.find((axis) => checked(`[value=${axis}]`)) ?? before.x;
  return {
    x,
    log: checked("[name=log]"),
    hidden: SERIES.filter((name) => !checked(`[name=${name}]`)),
    zoom: x === before.x ? before.zoom : null,
  };
}
