// From a batch's rows to the inputs of the step's graph, which takes only so many at once.

import { FIRST, MUTED, type Rows, TOKEN } from "../formats/shards";
import type { Inputs } from "./graph";

const LABEL_BYTES = 2;

/** Of `batch` rows from row `first`. Each target's share is of all that the whole batch counts. */
export function passesOf(rows: Rows, first: number, batch: number, atOnce: number): Inputs[] {
  const { values, width } = rows;
  const slice = (start: number, count: number) =>
    values.subarray((first + start) * width, (first + start + count) * width);
  const isPictures = values instanceof Uint8Array;
  const share = 1 / (isPictures ? batch : countTargets(slice(0, batch), width));
  return Array.from({ length: batch / atOnce }, (_, pass) =>
    (isPictures ? pictures : text)(slice(pass * atOnce, atOnce), width, share),
  );
}

function countTargets(marked: Rows["values"], width: number): number {
  let count = 0;
  for (const [place, token] of marked.entries()) if (place % width && token < MUTED) count++;
  return count;
}

function text(marked: Rows["values"], width: number, share: number): Inputs {
  const [rows, context] = [marked.length / width, width - 1];
  const tokens = new Int32Array(rows * context);
  const [positions, targets] = [tokens.slice(), tokens.slice()];
  const shares = new Float32Array(tokens.length);
  for (let row = 0; row < rows; row++) {
    for (let column = 0, start = 0; column < context; column++) {
      const token = marked[row * width + column] as number;
      const next = marked[row * width + column + 1] as number;
      const place = row * context + column;
      if (token & FIRST) start = column; // Positions that start again keep the records apart.
      tokens[place] = token & TOKEN;
      positions[place] = column - start;
      targets[place] = next & TOKEN;
      shares[place] = next < MUTED ? share : 0;
    }
  }
  return { tokens, positions, targets, shares };
}

function pictures(bytes: Rows["values"], width: number, share: number): Inputs {
  const rows = bytes.length / width;
  const pictures = new Uint8Array(rows * (width - LABEL_BYTES));
  const targets = new Int32Array(rows);
  for (let row = 0; row < rows; row++) {
    const [low = 0, high = 0] = bytes.subarray(row * width, row * width + LABEL_BYTES);
    targets[row] = low | (high << 8);
    const levels = bytes.subarray(row * width + LABEL_BYTES, (row + 1) * width);
    pictures.set(levels, row * levels.length);
  }
  return { pictures, targets, shares: new Float32Array(rows).fill(share) };
}
