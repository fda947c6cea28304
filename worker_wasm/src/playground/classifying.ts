import { Failure } from "../failure";
import type { Graph } from "../training/graph";

const COLOURS = 3;

/** The chance of each class. The browser decodes the picture, and squeezes it into a square. */
export async function classify(graph: Graph, picture: Blob, grey: number): Promise<number[]> {
  const [, length = 0] = graph.shapeOf("pictures");
  const side = Math.sqrt(length / COLOURS);
  const size = { resizeWidth: side, resizeHeight: side, resizeQuality: "medium" } as const;
  const square = await createImageBitmap(picture, size).catch(() => {
    throw new Failure("The picture is damaged, or of a kind that this browser cannot read.");
  });
  const canvas = new OffscreenCanvas(side, side).getContext("2d");
  if (!canvas) throw new Failure("This browser cannot draw the picture.");
  canvas.fillStyle = `rgb(${grey} ${grey} ${grey})`;
  canvas.fillRect(0, 0, side, side);
  canvas.drawImage(square, 0, 0);
  const opaque = canvas.getImageData(0, 0, side, side).data.filter((_, i) => i % 4 < COLOURS);
  const logits = [...(await graph.run({ pictures: Uint8Array.from(opaque) }))("logits")];
  const best = Math.max(...logits);
  const odds = logits.map((logit) => Math.exp(logit - best));
  const total = odds.reduce((sum, each) => sum + each);
  return odds.map((each) => each / total);
}
