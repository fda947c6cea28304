// What tests/vectors/writing.py wrote. tests/tabs/test_formats.py holds Python to the same.

import type { Bytes } from "../../src/formats/tensors";

export { default as damaged } from "../../../tests/vectors/damaged.json";
export { default as examples } from "../../../tests/vectors/frames.json";
export { default as patches } from "../../../tests/vectors/patches.json";
export { default as shards } from "../../../tests/vectors/shards.json";

/** `offset` bytes into a larger buffer, as a piece of a download can be. */
export function bytesFrom(base64: string, offset = 0): Bytes {
  const content = Buffer.from(base64, "base64");
  const bytes = new Uint8Array(offset + content.length).subarray(offset);
  bytes.set(content);
  return bytes;
}
