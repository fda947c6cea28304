// The weights that are being trained, and the arithmetic of one step.

import { Failure } from "../failure";
import type { Rows } from "../formats/shards";
import type { Weights } from "../formats/tensors";
import type { Optimiser } from "../messages";
import { clipping, move, type Parameter } from "./adamw";
import type { Graph } from "./graph";
import { passesOf } from "./passes";

export class Engine {
  /** Kept from lease to lease, or garbage would double the tab's memory. */
  readonly #parameters = new Map<string, Parameter>();
  #gradients: Float32Array[] = [];
  #count = 0;

  constructor(
    private readonly graph: Graph,
    private readonly hidden: ReadonlySet<string>,
  ) {}

  /** With a fresh optimiser. */
  load(weights: Weights): void {
    this.#count = 0;
    for (const [name, { values }] of weights) {
      const blank = () => new Float32Array(values.length);
      const known = this.#parameters.get(name);
      const parameter = known ?? {
        values: blank(),
        first: blank(),
        second: blank(),
        hidden: this.hidden.has(name),
      };
      parameter.values.set(values);
      known?.first.fill(0);
      known?.second.fill(0);
      this.#parameters.set(name, parameter);
    }
  }

  add(weights: Weights, times: 1 | -1): void {
    for (const [name, { values }] of weights) addTo(this.weight(name), values, times);
  }

  weight(name: string): Float32Array {
    const parameter = this.#parameters.get(name);
    if (!parameter) throw new Failure(`The run's weights have no ${name}.`);
    return parameter.values;
  }

  /**
   * Works out the gradients of a batch's mean loss, and returns that loss. Between passes it says
   * what share is done, and returns null if `goOn` says no.
   */
  async computeGradients(
    rows: Rows,
    first: number,
    batch: number,
    goOn: (share: number) => Promise<boolean>,
  ): Promise<number | null> {
    const [atOnce = 1] = this.graph.shapeOf(this.graph.has("tokens") ? "tokens" : "pictures");
    if (batch % atOnce) throw new Failure(`The graph cannot take batches of ${batch} rows.`);
    const names = [...this.#parameters.keys()];
    const weights = Object.fromEntries(names.map((name) => [name, this.weight(name)]));
    const passes = passesOf(rows, first, batch, atOnce);
    let loss = 0;
    this.#gradients = [];
    for (const [done, inputs] of passes.entries()) {
      if (done && !(await goOn(done / passes.length))) return null;
      const output = await this.graph.run({ ...weights, ...inputs });
      loss += output("loss")[0] ?? NaN;
      for (const [place, name] of names.entries()) {
        const [sum, gradient] = [this.#gradients[place], output(`gradient of ${name}`)];
        if (sum) addTo(sum, gradient, 1);
        else this.#gradients[place] = gradient;
      }
    }
    return loss;
  }

  /** Returns false, and moves nothing, if a gradient is not finite. */
  step(settings: Optimiser, rate: number): boolean {
    const gradients = this.#gradients.splice(0);
    const scale = clipping(gradients, settings.gradient_clip);
    if (Number.isNaN(scale)) return false;
    this.#count++;
    for (const [place, parameter] of [...this.#parameters.values()].entries()) {
      move(parameter, gradients[place] as Float32Array, scale, settings, rate, this.#count);
    }
    return true;
  }
}

function addTo(sum: Float32Array, values: Float32Array, times: number): void {
  for (let i = 0; i < sum.length; i++) sum[i] = (sum[i] as number) + times * (values[i] as number);
}
