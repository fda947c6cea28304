// How the plot looks.

import type uPlot from "uplot";
import { clock, shortCount } from "../wording";
import type { Choices } from "./choices";
import { type Axis, SERIES, type Series } from "./curve";

const LOG_TICKS = 5;
const WHOLE_STEPS = [...Array(15).keys()].flatMap((power) => [1, 2, 5].map((n) => n * 10 ** power));
const MINUTE_STEPS = [1, 2, 5, 10, 15, 30];
const HOUR_STEPS = [1, 2, 6, 12, 24, 48, 120, 240, 720, 2400];
const CLOCK_STEPS = [
  ...MINUTE_STEPS,
  ...MINUTE_STEPS.map((minutes) => 60 * minutes),
  ...HOUR_STEPS.map((hours) => 3600 * hours),
];
const TICK_LABELS: Record<Axis, (value: number) => string> = {
  tokens: shortCount,
  version: (value) => value.toLocaleString("en"),
  time: clock,
};

export function looksOf(choices: Choices): Omit<uPlot.Options, "width" | "height"> {
  const tokens = getComputedStyle(document.documentElement);
  const token = (name: string) => tokens.getPropertyValue(`--${name}`);
  const line = { points: { show: false }, spanGaps: true };
  const styles: Record<Series, uPlot.Series> = {
    // Left out of the range, or it would flatten any zoom into the end of the curve.
    baseline: { ...line, auto: false, stroke: token("muted"), width: 1, dash: [5, 5] },
    training: { ...line, stroke: token("faint"), width: 1.5 },
    check: { ...line, stroke: token("accent"), width: 2.25 },
    heldOut: {
      stroke: token("ink"),
      paths: () => null,
      points: { show: true, size: 6, fill: token("ink") },
    },
  };
  const axis: uPlot.Axis = {
    stroke: token("muted"),
    font: `12px ${token("font")}`,
    grid: { stroke: token("line"), width: 1 },
    ticks: { show: false },
  };
  const logTicks: uPlot.Axis = {
    splits: (_plot, _axis, low, high) => geometricTicks(low, high),
    filter: (_plot, ticks) => ticks,
  };
  return {
    legend: { show: false },
    padding: [10, 18, 0, 0],
    series: [{}, ...SERIES.map((s) => ({ ...styles[s], show: !choices.hidden.includes(s) }))],
    scales: {
      x: { time: false },
      y: { distr: choices.log ? 3 : 1, range: (_plot, low, high) => padded(low, high) },
    },
    axes: [
      {
        ...axis,
        size: 30,
        space: 70,
        grid: { show: false },
        incrs: choices.x === "time" ? CLOCK_STEPS : WHOLE_STEPS,
        values: (_plot, ticks) => ticks.map(TICK_LABELS[choices.x]),
      },
      {
        ...axis,
        ...(choices.log ? logTicks : {}),
        size: 44,
        values: (_plot, ticks) => ticks.map((tick) => Number(tick.toPrecision(4))),
      },
    ],
  };
}

/** By a ratio, which suits both scales. The bounds are null when every series is hidden. */
function padded(low: number | null, high: number | null): uPlot.Range.MinMax {
  if (low === null || high === null) return [1, 10];
  const margin = Math.max((high / low) ** 0.04, 1.002);
  return [low / margin, high * margin];
}

/** uPlot's own are at powers of ten, and a loss seldom spans one. */
function geometricTicks(low: number, high: number): number[] {
  const digits = high / low > 1.5 ? 2 : high / low > 1.05 ? 3 : 4;
  const at = (index: number) => low * (high / low) ** ((index + 0.5) / LOG_TICKS);
  return Array.from({ length: LOG_TICKS }, (_, index) => Number(at(index).toPrecision(digits)));
}
