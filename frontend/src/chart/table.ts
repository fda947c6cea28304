// From the columns that the server put in the page to what the plots draw.

import uPlot from "uplot";
import { find } from "../dom";
import { clock, shortCount } from "../wording";
import type { Axis, Choices } from "./choices";

/** Null where a version has no such figure, and undefined where a run has no such version. */
export type Value = number | null | undefined;
type Curve = Record<Axis, number[]> & Record<string, Value[]>;

export interface Table {
  xs: number[];
  columns: Record<string, Value[]>;
  /** Where a column is read when the crosshair is at an index. */
  rowFor(name: string, index: number): number;
  placeOf(index: number): string;
}

const PLACES: Record<Axis, (x: number) => string> = {
  version: (x) => `Version ${x}`,
  tokens: (x) => `${shortCount(x)} tokens`,
  time: clock,
};

/** One run's figures, and the baseline that they imply. */
export function tableOfRun({ x }: Choices): Table {
  const curve = curveIn(find(document, "#curve"));
  const placeOn = (axis: Axis, index: number) => PLACES[axis](curve[axis][index] ?? 0);
  return {
    xs: curve[x],
    columns: { ...curve, baseline: curve.version.map(() => curve.check?.[0]) },
    rowFor: (_name, index) => index,
    placeOf: (index) =>
      (["version", "tokens", "time"] as const).map((axis) => placeOn(axis, index)).join(" · "),
  };
}

/** One loss of several runs, whose points seldom fall at the same places. */
export function tableOfRuns({ x, loss }: Choices): Table {
  const inputs = [...document.querySelectorAll<HTMLInputElement>("input[data-curve]")];
  const lines = inputs.map(curveIn).map((curve): uPlot.AlignedData => {
    const rows = [...curve[x].keys()].filter((row) => curve[loss]?.[row] != null);
    return [rows.map((row) => curve[x][row] ?? 0), rows.map((row) => curve[loss]?.[row])];
  });
  const [xs = [], ...ys] = (lines.length ? uPlot.join(lines) : []) as [number[]?, ...Value[][]];
  const columns = Object.fromEntries(inputs.map((input, run) => [input.value, ys[run] ?? []]));
  return {
    xs,
    columns,
    rowFor: (name, index) => latestRow(columns[name] ?? [], index),
    placeOf: (index) => PLACES[x](xs[index] ?? 0),
  };
}

function curveIn(element: HTMLElement): Curve {
  return JSON.parse(element.dataset.curve ?? "");
}

/** Of a run's points up to there. Past its last one it has no value. */
function latestRow(column: Value[], index: number): number {
  if (index > column.findLastIndex((value) => value != null)) return index;
  const row = column.findLastIndex((value, at) => at <= index && value != null);
  return row < 0 ? index : row;
}
