// The hashes that name blobs, versions and a model's shapes.

import { Failure } from "../failure";
import { bytesOf, joined } from "./bytes";
import { type Bytes, byName, type Shape, type Shapes, type Weights } from "./tensors";

export async function sha256(bytes: Bytes): Promise<string> {
  return Array.from(await digest(bytes), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** It holds a copy of the weights meanwhile: a browser hashes nothing in pieces. */
export function weightsHash(weights: Weights): Promise<string> {
  const tensors = byName(weights);
  return sha256(
    joined(tensors.flatMap(([name, { shape, values }]) => [lineOf(name, shape), bytesOf(values)])),
  );
}

export function shapesDigest(shapes: Shapes): Promise<Bytes> {
  return digest(joined(byName(shapes).map(([name, shape]) => lineOf(name, shape))));
}

function lineOf(name: string, shape: Shape): Uint8Array {
  return new TextEncoder().encode(`${name} ${shape.join("x")}\n`);
}

async function digest(bytes: Bytes): Promise<Bytes> {
  if (!crypto.subtle) {
    throw new Failure("A browser can check its downloads only on a site that uses https.");
  }
  return new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
}
