// torch's AdamW and its clipping, on one tensor at a time.

import type { Optimiser } from "../messages";

export interface Parameter {
  values: Float32Array;
  first: Float32Array;
  second: Float32Array;
  hidden: boolean;
}

/** What gradients are multiplied by to clip their total norm, or NaN if one is not finite. */
export function clipping(gradients: readonly Float32Array[], most: number): number {
  const norm = Math.sqrt(gradients.reduce((sum, gradient) => sum + squareOf(gradient), 0));
  return Number.isFinite(norm) ? Math.min(most / (norm + 1e-6), 1) : NaN;
}

/** `count` is of the steps since the moments were zero, with this one. */
export function move(
  { values, first, second, hidden }: Parameter,
  gradient: Float32Array,
  scale: number,
  { beta1, beta2, epsilon, weight_decay, hidden_share }: Optimiser,
  stepRate: number,
  count: number,
): void {
  const rate = stepRate * (hidden ? hidden_share : 1);
  const decay = 1 - rate * weight_decay;
  // Both corrections for bias, moved out of the loop.
  const correction = Math.sqrt(1 - beta2 ** count);
  const [size, floor] = [(rate * correction) / (1 - beta1 ** count), epsilon * correction];
  for (let i = 0; i < values.length; i++) {
    const slope = scale * (gradient[i] as number);
    const mean = beta1 * (first[i] as number) + (1 - beta1) * slope;
    const square = beta2 * (second[i] as number) + (1 - beta2) * slope * slope;
    first[i] = mean;
    second[i] = square;
    values[i] = decay * (values[i] as number) - (size * mean) / (Math.sqrt(square) + floor);
  }
}

function squareOf(values: Float32Array): number {
  let sum = 0;
  for (let i = 0; i < values.length; i++) sum += (values[i] as number) * (values[i] as number);
  return sum;
}
