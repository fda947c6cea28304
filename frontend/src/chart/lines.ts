// A panel's legend says which lines it has, and the style of each key says how its line looks.

import type uPlot from "uplot";
import { find } from "../dom";
import type { Value } from "./table";

const TAG_HEIGHT = 13;

export interface Line {
  name: string;
  /** Written at its end, so that it is known without its colour. */
  tag: string | undefined;
  key: Element;
  value: HTMLElement;
}

/** The baseline first, so that the others are drawn over it. */
export function linesIn(panel: HTMLElement): Line[] {
  const lines = [...panel.querySelectorAll(".legend label")].map((label) => {
    const input = find<HTMLInputElement>(label, "input");
    const [key, value] = [find(label, ".key"), find(label, "[data-value]")];
    return { name: input.value, tag: input.dataset.tag, key, value };
  });
  return lines.sort((a, b) => Number(b.name === "baseline") - Number(a.name === "baseline"));
}

export function seriesOf({ name, key }: Line): uPlot.Series {
  const { stroke, strokeWidth, strokeDasharray } = getComputedStyle(key);
  if (key.querySelector("circle")) {
    return { stroke, paths: () => null, points: { show: true, size: 6, fill: stroke } };
  }
  const lone = (plot: uPlot, series: number) =>
    valuesIn(plot, series).filter((value) => value != null).length === 1;
  return {
    stroke,
    width: Number.parseFloat(strokeWidth),
    dash: (strokeDasharray.match(/[\d.]+/g) ?? []).map((px) => Number(px) * devicePixelRatio),
    points: { show: lone, size: 6, fill: stroke },
    spanGaps: true,
    // Left out of the range, or it would flatten any zoom into the end of the curve.
    auto: name !== "baseline",
  };
}

/** Beside the last point of each line that is in view, moved up where they would overlap. */
export function drawTags(plot: uPlot, lines: Line[]): void {
  const { ctx, bbox } = plot;
  const [xs, { min = 0, max = 0 } = {}] = [plot.data[0], plot.scales.x];
  const tags = lines.flatMap(({ tag, key }, index) => {
    if (!tag || !plot.series[index + 1]?.show) return [];
    const ys = valuesIn(plot, index + 1);
    const row = ys.findLastIndex((y, at) => y != null && (xs[at] ?? 0) <= max);
    const [x, y] = [xs[row], ys[row]];
    if (x === undefined || y == null || x < min) return [];
    return [{ tag, key, left: plot.valToPos(x, "x", true), top: plot.valToPos(y, "y", true) }];
  });
  const height = TAG_HEIGHT * devicePixelRatio;
  const placed: typeof tags = [];
  ctx.save();
  ctx.font = `600 ${12 * devicePixelRatio}px ${getComputedStyle(plot.root).fontFamily}`;
  ctx.textAlign = "left";
  ctx.textBaseline = "middle";
  for (const one of tags.sort((a, b) => b.top - a.top)) {
    one.top = Math.min(one.top, bbox.top + bbox.height);
    for (const other of placed) {
      if (Math.abs(other.left - one.left) < 3 * height) {
        one.top = Math.min(one.top, other.top - height);
      }
    }
    placed.push(one);
    ctx.fillStyle = getComputedStyle(one.key).stroke;
    ctx.fillText(one.tag, one.left + height / 2, one.top);
  }
  ctx.restore();
}

function valuesIn(plot: uPlot, series: number): Value[] {
  return (plot.data[series] ?? []) as Value[];
}
