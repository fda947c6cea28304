import uPlot from "uplot";
import { find } from "../dom";
import { REFRESHED } from "../live/regions";
import { choicesInControls, choicesInUrl, putInUrl, type Span, showInControls } from "./choices";
import { readCurve, SERIES } from "./curve";
import { looksOf } from "./options";
import { showReadout, speakReadout } from "./readout";

export function mountChart(root: HTMLElement): void {
  const frame = find(root, "[data-plot]");
  const reset = find<HTMLButtonElement>(root, "[data-reset]");
  let choices = choicesInUrl();
  let curve = readCurve();
  let plot: uPlot | undefined;

  const size = () => ({ width: frame.clientWidth, height: frame.clientHeight });
  const columns = (): uPlot.AlignedData => [curve[choices.x], ...SERIES.map((s) => curve[s])];
  const whole = (): Span => [0, Math.max(curve[choices.x].at(-1) ?? 0, 1)];
  const shown = (): Span => choices.zoom ?? whole();

  /** For what uPlot cannot change in place: scales, colours and the axis. */
  function rebuild(): void {
    plot?.destroy();
    plot = undefined;
    update();
  }

  function update(): void {
    const drawable = curve.version.length > 1;
    find(root, "[data-placeholder]").hidden = drawable;
    reset.disabled = !choices.zoom;
    frame.dataset.points = String(curve.version.length);
    if (drawable) {
      plot ??= create();
      plot.setData(columns());
    }
    showReadout(root, curve, plot?.cursor.idx ?? null);
  }

  function create(): uPlot {
    const looks = looksOf(choices);
    const options: uPlot.Options = {
      ...looks,
      ...size(),
      // The zoom is ours and not uPlot's, which would drop it with each new point.
      scales: { ...looks.scales, x: { time: false, range: shown } },
      cursor: { y: false, drag: { setScale: false, dist: 6 }, bind: { dblclick: () => null } },
      hooks: {
        setCursor: [(self) => showReadout(root, curve, self.cursor.idx ?? null)],
        setSelect: [zoomToSelection],
      },
    };
    return new uPlot(options, columns(), frame);
  }

  function zoomToSelection(self: uPlot): void {
    const { left, width } = self.select;
    self.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
    if (width > 0) zoom([self.posToVal(left, "x"), self.posToVal(left + width, "x")]);
  }

  function zoom([from, to]: Span = whole()): void {
    const [, end] = whole();
    const span: Span = [Math.max(Math.floor(from), 0), Math.min(Math.ceil(to), end)];
    const partial = span[0] < span[1] && span[1] - span[0] < end;
    choices = { ...choices, zoom: partial ? span : null };
    putInUrl(choices);
    update();
  }

  /** Move the crosshair to a point, and bring the zoom along if the point lies outside it. */
  function point(index: number): void {
    const xs = curve[choices.x];
    const x = xs[Math.min(Math.max(index, 0), xs.length - 1)] ?? 0;
    const [from, to] = shown();
    const shift = Math.min(x - from, 0) + Math.max(x - to, 0);
    plot?.batch(() => shift && zoom([from + shift, to + shift]));
    plot?.setCursor({ left: plot.valToPos(x, "x"), top: 0 });
    speakReadout(root);
  }

  function onKey(event: KeyboardEvent): void {
    const last = curve.version.length - 1;
    const index = plot?.cursor.idx ?? last;
    const [from, to] = shown();
    const centre = Math.min(Math.max(curve[choices.x][index] ?? to, from), to);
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
    action();
  }

  root.addEventListener("change", () => {
    choices = choicesInControls(root, choices);
    putInUrl(choices);
    rebuild();
  });
  root.addEventListener("submit", (event) => event.preventDefault());
  reset.addEventListener("click", () => {
    zoom();
    frame.focus();
  });
  frame.addEventListener("dblclick", () => zoom());
  frame.addEventListener("keydown", onKey);
  frame.addEventListener("blur", () => plot?.setCursor({ left: -10, top: -10 }));
  document.addEventListener(REFRESHED, () => {
    curve = readCurve();
    update();
  });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", rebuild);
  new ResizeObserver(() => plot?.setSize(size())).observe(frame);
  showInControls(root, choices);
  update();
}
