// How the reader has set the chart. It lives in the URL, so that a link shows the same picture.

const AXES = ["tokens", "version", "time"] as const;
const LOSSES = ["check", "training", "heldOut"] as const;

export type Axis = (typeof AXES)[number];
export type Span = [from: number, to: number];

export interface Choices {
  x: Axis;
  /** Which one, where runs are compared. */
  loss: (typeof LOSSES)[number];
  log: boolean;
  hidden: string[];
  zoom: Span | null;
}

export function choicesInUrl(): Choices {
  const query = new URLSearchParams(location.search);
  const [from = Number.NaN, to = Number.NaN] = (query.get("zoom") ?? "").split("_").map(Number);
  const hidden = query.get("hide")?.split("_") ?? [];
  return {
    x: AXES.find((axis) => axis === query.get("x")) ?? "tokens",
    loss: LOSSES.find((loss) => loss === query.get("loss")) ?? "check",
    log: query.get("y") === "log",
    hidden: valuesOf("hide").filter((name) => hidden.includes(name)),
    zoom: from >= 0 && to - from >= 1 && to < Number.MAX_SAFE_INTEGER ? [from, to] : null,
  };
}

export function putInUrl({ x, loss, log, hidden, zoom }: Choices): void {
  const url = new URL(location.href);
  const values = {
    x: x === "tokens" ? "" : x,
    loss: loss === "check" ? "" : loss,
    y: log ? "log" : "",
    hide: hidden.join("_"),
    zoom: zoom?.join("_"),
  };
  for (const [key, value] of Object.entries(values)) {
    if (value) url.searchParams.set(key, value);
    else url.searchParams.delete(key);
  }
  url.search = url.search.replaceAll("%2C", ","); // A list of runs stays readable.
  history.replaceState(null, "", url);
}

export function showInControls({ x, loss, log, hidden }: Choices): void {
  for (const input of controls("x")) input.checked = input.value === x;
  for (const input of controls("loss")) input.checked = input.value === loss;
  for (const input of controls("log")) input.checked = log;
  for (const input of controls("hide")) input.checked = !hidden.includes(input.value);
}

/** A zoom is in the units of its axis, so it does not outlive a change of axis. */
export function choicesInControls(before: Choices): Choices {
  const x = AXES.find((axis) => valuesOf("x", ":checked").includes(axis)) ?? before.x;
  return {
    x,
    loss: LOSSES.find((loss) => valuesOf("loss", ":checked").includes(loss)) ?? before.loss,
    log: controls("log", ":checked").length > 0,
    hidden: valuesOf("hide", ":not(:checked)"),
    zoom: x === before.x ? before.zoom : null,
  };
}

function controls(name: string, state = ""): HTMLInputElement[] {
  return [...document.querySelectorAll<HTMLInputElement>(`[data-choices] [name=${name}]${state}`)];
}

function valuesOf(name: string, state = ""): string[] {
  return controls(name, state).map((input) => input.value);
}
