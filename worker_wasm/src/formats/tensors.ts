// Tensors as the formats see them: named, in float32, and flattened by rows.

export type Bytes = Uint8Array<ArrayBuffer>;
export type Shape = readonly number[];
export type Shapes = ReadonlyMap<string, Shape>;

export interface Tensor {
  shape: Shape;
  values: Float32Array<ArrayBuffer>;
}

export type Weights = Map<string, Tensor>;

export function shapesOf(weights: Weights): Shapes {
  return new Map(Array.from(weights, ([name, { shape }]) => [name, shape]));
}

export function sizeOf(shape: Shape): number {
  return shape.reduce((size, side) => size * side, 1);
}

/** In the order of every format. JavaScript's own goes by UTF-16 units, and Python's does not. */
export function byName<T>(named: ReadonlyMap<string, T>): [string, T][] {
  return [...named].sort(([left], [right]) => compareCodePoints(left, right));
}

function compareCodePoints(left: string, right: string): number {
  let place = 0;
  while (place < left.length && left[place] === right[place]) place++;
  return (left.codePointAt(place) ?? -1) - (right.codePointAt(place) ?? -1);
}
