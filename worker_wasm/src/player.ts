// The worker in which a visitor tries a model.

import { Tokenizer } from "@huggingface/tokenizers";
import { expose } from "comlink";
import type { Player } from "./contract";
import { Downloads } from "./fetching/downloads";
import type { Writer } from "./messages";
import { classify } from "./playground/classifying";
import { write } from "./playground/writing";
import { runtimeFor } from "./runtimes";
import { Graph } from "./training/graph";

let graph: Graph;
let ground: number;
let writing: [Tokenizer, Writer];

expose({
  async load({ blobs, writer, weights, graph: plan, background }, show) {
    ground = background;
    const runtime = runtimeFor("wasm");
    const needs = [plan, ...weights, ...(writer ? [writer.tokenizer] : [])];
    const wanted = needs.map((blob) => ({ url: `${blobs}${blob.hash}/`, blob }));
    wanted.push({ url: runtime.binary, blob: runtime.blob });
    const files = await new Downloads().all(wanted, null, show);
    if (writer) {
      const json = JSON.parse(new TextDecoder().decode(files.of(writer.tokenizer)));
      writing = [new Tokenizer(json, {}), writer];
    }
    graph = await Graph.load({
      backend: "wasm",
      threads: 1,
      runtime: files.of(runtime.blob),
      graph: files.of(plan),
      external: weights.map((blob) => files.of(blob)),
    });
  },
  async write(question, show) {
    for await (const text of write(graph, ...writing, question)) if (!(await show(text))) break;
  },
  classify: (picture) => classify(graph, picture, ground),
} satisfies Player);
