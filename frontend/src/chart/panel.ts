// One plot with its legend. The chart tells all its panels what to show, and where to point.

import uPlot from "uplot";
import { find } from "../dom";
import type { Choices, Span } from "./choices";
import { drawTags, linesIn } from "./lines";
import { looksOf, QUANTITIES } from "./options";
import type { Table } from "./table";

const AWAY = { left: -10, top: -10 };

export interface View {
  choices: Choices;
  table: Table;
  shown(): Span;
  onCursor(from: HTMLElement, x: number | null, index: number | null): void;
  onSelect(span: Span): void;
}

export interface Panel {
  root: HTMLElement;
  frame: HTMLElement;
  draw(): void;
  /** For what uPlot cannot change in place: scales, colours and the axis. */
  discard(): void;
  pointAt(x: number | null): void;
  /** With no index, the newest of each line. */
  readOut(index: number | null): void;
}

export function mountPanel(root: HTMLElement, view: View): Panel {
  const frame = find(root, "[data-plot]");
  const quantity = QUANTITIES[root.dataset.panel as keyof typeof QUANTITIES];
  const lines = linesIn(root);
  let plot: uPlot | undefined;

  const size = () => ({ width: frame.clientWidth, height: frame.clientHeight });
  const column = (name: string) => view.table.columns[name] ?? [];
  const data = (): uPlot.AlignedData => [view.table.xs, ...lines.map(({ name }) => column(name))];

  function draw(): void {
    const drawable = view.table.xs.length > 1;
    find(root, "[data-placeholder]").hidden = drawable;
    frame.dataset.points = String(view.table.xs.length);
    if (!drawable) return;
    plot ??= create();
    // At once, so that the crosshair can be placed on the new scale.
    plot.batch(() => plot?.setData(data()));
  }

  function create(): uPlot {
    const looks = looksOf(view.choices, quantity, lines);
    const options: uPlot.Options = {
      ...looks,
      ...size(),
      // The zoom is ours and not uPlot's, which would drop it with each new point.
      scales: { ...looks.scales, x: { time: false, range: view.shown } },
      cursor: {
        y: false,
        drag: { setScale: false, dist: 6 },
        bind: { dblclick: () => null },
        dataIdx: (_plot, series, index) => view.table.rowFor(lines[series - 1]?.name ?? "", index),
      },
      hooks: { setCursor: [moved], setSelect: [selected], draw: [(self) => drawTags(self, lines)] },
    };
    return new uPlot(options, data(), frame);
  }

  function moved(self: uPlot): void {
    const { left = -1, idx = null } = self.cursor;
    view.onCursor(root, left < 0 ? null : self.posToVal(left, "x"), idx);
  }

  function selected(self: uPlot): void {
    const { left, width } = self.select;
    self.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
    if (width > 0) view.onSelect([self.posToVal(left, "x"), self.posToVal(left + width, "x")]);
  }

  function discard(): void {
    plot?.destroy();
    plot = undefined;
  }

  function pointAt(x: number | null): void {
    plot?.setCursor(x === null ? AWAY : { left: plot.valToPos(x, "x"), top: 0 }, false);
  }

  function readOut(index: number | null): void {
    for (const { name, value } of lines) {
      const figure =
        index === null
          ? column(name).findLast((candidate) => candidate != null)
          : column(name)[view.table.rowFor(name, index)];
      value.textContent = figure == null ? "–" : quantity.figure(figure);
      value.title = figure?.toLocaleString("en", { maximumFractionDigits: 4 }) ?? "";
    }
  }

  new ResizeObserver(() => plot?.setSize(size())).observe(frame);
  return { root, frame, draw, discard, pointAt, readOut };
}
