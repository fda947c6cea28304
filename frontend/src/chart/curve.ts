import { find } from "../dom";

export const AXES = ["tokens", "version", "time"] as const;
export const SERIES = ["baseline", "training", "check", "heldOut"] as const;

export type Axis = (typeof AXES)[number];
export type Series = (typeof SERIES)[number];
export type Curve = Record<Axis, number[]> & Record<Series, (number | null)[]>;

/** The columns that the server put in the page, and the baseline that they imply. */
export function readCurve(): Curve {
  const sent: Omit<Curve, "baseline"> = JSON.parse(find(document, "#curve").dataset.curve ?? "");
  return { ...sent, baseline: sent.check.map(() => sent.check[0] ?? null) };
}
