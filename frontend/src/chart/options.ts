// How a plot looks.

import type uPlot from "uplot";
import { clock, shortBytes, shortCount } from "../wording";
import type { Axis, Choices } from "./choices";
import { type Line, seriesOf } from "./lines";

interface Quantity {
  figure(value: number): string;
  tick(value: number): string;
  /** If so, its scale starts at zero and is never logarithmic. */
  amount: boolean;
  axisWidth: number;
}

export const QUANTITIES = {
  loss: {
    figure: (value) => value.toFixed(3),
    tick: (value) => String(Number(value.toPrecision(4))),
    amount: false,
    axisWidth: 44,
  },
  throughput: { figure: shortCount, tick: shortCount, amount: true, axisWidth: 48 },
  traffic: { figure: shortBytes, tick: shortBytes, amount: true, axisWidth: 60 },
} satisfies Record<string, Quantity>;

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

export function looksOf(
  choices: Choices,
  quantity: Quantity,
  lines: Line[],
): Omit<uPlot.Options, "width" | "height"> {
  const tokens = getComputedStyle(document.documentElement);
  const token = (name: string) => tokens.getPropertyValue(`--${name}`);
  const log = choices.log && !quantity.amount;
  const range = quantity.amount ? fromZero : padded;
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
    padding: [10, Math.max(18, ...lines.map(({ tag = "" }) => 10 + 9 * tag.length)), 0, 0],
    series: [
      {},
      ...lines.map((line) => ({ ...seriesOf(line), show: !choices.hidden.includes(line.name) })),
    ],
    scales: {
      x: { time: false },
      y: { distr: log ? 3 : 1, range: (_plot, low, high) => range(low, high) },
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
        ...(log ? logTicks : {}),
        size: quantity.axisWidth,
        values: (_plot, ticks) => ticks.map(quantity.tick),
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

function fromZero(_low: number | null, high: number | null): uPlot.Range.MinMax {
  return [0, 1.1 * (high || 10)];
}

/** uPlot's own are at powers of ten, and a loss seldom spans one. */
function geometricTicks(low: number, high: number): number[] {
  const digits = high / low > 1.5 ? 2 : high / low > 1.05 ? 3 : 4;
  const at = (index: number) => low * (high / low) ** ((index + 0.5) / LOG_TICKS);
  return Array.from({ length: LOG_TICKS }, (_, index) => Number(at(index).toPrecision(digits)));
}
