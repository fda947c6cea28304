// Letting a model write, as the site's playground does.

import type { Tokenizer } from "@huggingface/tokenizers";
import type { Question } from "../contract";
import { Failure } from "../failure";
import { sizeOf } from "../formats/tensors";
import type { Wording, Writer } from "../messages";
import type { Graph } from "../training/graph";

/** Yields all that is written so far, after each token that is read or written. */
export async function* write(
  graph: Graph,
  tokenizer: Tokenizer,
  writer: Writer,
  question: Question,
): AsyncGenerator<string> {
  const reader = new Reader(graph);
  const known = tokenizer.get_vocab().size;
  const written: number[] = [];
  let text = "";
  let seen = spell(tokenizer, writer.wording, question).slice(-reader.window);
  while (written.length < writer.tokens) {
    if (seen.length > reader.window) {
      seen = seen.slice(-Math.floor(0.75 * reader.window)); // The model knows no later positions.
      reader.position = 0;
    }
    for (const token of seen.slice(reader.position)) {
      await reader.read(token);
      yield text;
    }
    const token = draw(reader.logits.subarray(0, known), question.temperature, Math.random());
    if (writer.stops.includes(token)) break;
    seen.push(token);
    written.push(token);
    const options = { skip_special_tokens: true, clean_up_tokenization_spaces: false };
    text = tokenizer.decode(written, options).trimEnd().replace(/^\n+/, "");
  }
  yield text;
}

export function spell(tokenizer: Tokenizer, wording: Wording, question: Question): number[] {
  const { prompt, system } = question;
  if (system && !wording.with_system.length) {
    throw new Failure("This model takes no system prompt.");
  }
  const typed = system ? [system, prompt] : [prompt];
  const around = system ? wording.with_system : wording.plain;
  const text = around.map((fixed, place) => fixed + (typed[place] ?? "")).join("");
  const tokens = [...wording.lead, ...tokenizer.encode(text, { add_special_tokens: false }).ids];
  if (!tokens.length) {
    throw new Failure("A prompt must hold something that the model's tokenizer can spell.");
  }
  return tokens;
}

/** `lot` is from 0 to 1. */
export function draw(logits: Float32Array, temperature: number, lot: number): number {
  const best = logits.reduce((most, logit) => Math.max(most, logit), -Infinity);
  const likeliest = Math.max(logits.indexOf(best), 0);
  if (!temperature) return likeliest;
  const odds = logits.map((logit) => Math.exp((logit - best) / temperature));
  let left = lot * odds.reduce((sum, each) => sum + each);
  const drawn = odds.findIndex((each) => {
    left -= each;
    return left < 0;
  });
  return drawn < 0 ? likeliest : drawn;
}

class Reader {
  readonly window: number;
  position = 0;
  logits = new Float32Array();
  /** Each token's keys and values, with the newest last. The graph ignores the stale ones. */
  readonly #past: Float32Array;

  constructor(private readonly graph: Graph) {
    const shape = graph.shapeOf("past");
    this.window = (shape[0] ?? 0) + 1;
    this.#past = new Float32Array(sizeOf(shape));
  }

  async read(token: number): Promise<void> {
    const [past, position] = [this.#past, Int32Array.of(this.position++)];
    const output = await this.graph.run({ token: Int32Array.of(token), position, past });
    const memory = output("memory");
    past.copyWithin(0, memory.length).set(memory, past.length - memory.length);
    this.logits = output("logits");
  }
}
