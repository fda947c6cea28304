import assert from "node:assert/strict";
import { test } from "node:test";
import { draw } from "../../src/playground/writing";

test("tokens are drawn by their chances, which the temperature sharpens", () => {
  const logits = Float32Array.of(1000, -Infinity, 1000 + Math.log(3));
  const drawn = (temperature: number) =>
    [0, 0.09, 0.11, 0.24, 0.26, 0.999].map((lot) => draw(logits, temperature, lot));
  assert.deepEqual(drawn(1), [0, 0, 0, 0, 2, 2]);
  assert.deepEqual(drawn(0.5), [0, 0, 2, 2, 2, 2]);
  assert.deepEqual(drawn(0), [2, 2, 2, 2, 2, 2]);
});
