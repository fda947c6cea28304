// Answers a small model's playground in this browser. With the box unticked, the site answers.

import { proxy } from "comlink";
import type { Player } from "../../worker_wasm/src/contract";
import { messageOf } from "../../worker_wasm/src/failure";
import type { Playground } from "../../worker_wasm/src/messages";
import { runtimeFor } from "../../worker_wasm/src/runtimes";
import { Thread } from "../../worker_wasm/src/threads";
import { find } from "./dom";
import { whyNotHere } from "./tab/machine";
import { shortBytes } from "./wording";

const CLASSES_SHOWN = 5;

export function mountPlayground(): void {
  const form = document.querySelector<HTMLFormElement>("[data-playground]");
  if (!form || whyNotHere()) return;
  const playground: Playground = JSON.parse(form.dataset.playground ?? "");
  const { graph, weights, writer, labels } = playground;
  const [choice, answer] = [find(form, "[data-here]"), find(document, "#own-answer")];
  const blobs = [runtimeFor("wasm").blob, graph, ...weights, writer?.tokenizer];
  const bytes = blobs.reduce((sum, blob) => sum + (blob?.size ?? 0), 0);
  find(choice, "[data-download]").textContent = shortBytes(bytes);
  choice.hidden = false;
  let loading: Promise<Thread<Player>> | undefined;
  let newest: FormData | undefined;

  async function load(): Promise<Thread<Player>> {
    const bar = element("progress", "");
    bar.ariaLabel = "Download";
    const note = element("p", "", "Fetching the model.");
    answer.replaceChildren(element("div", "sample placeholder", note, bar));
    const player = new Thread<Player>("player.js");
    const show = proxy((share: number) => {
      bar.value = share;
    });
    try {
      await player.call((api) => api.load(playground, show));
      return player;
    } catch (error) {
      player.end();
      loading = undefined;
      throw error;
    }
  }

  async function ask(fields: FormData, isChat: boolean): Promise<void> {
    loading ??= load();
    const player = await loading;
    if (fields !== newest) return;
    if (!writer) {
      const chances = await player.call((api) => api.classify(fields.get("picture") as File));
      return answer.replaceChildren(tableOf(labels, chances));
    }
    const prompt = String(fields.get("prompt"));
    const system = String(fields.get("system") ?? "").trim();
    const question = { prompt, system, temperature: Number(fields.get("temperature")) };
    const written = element("span", "");
    const lead = isChat ? [] : [element("span", "prompt", prompt)];
    const sample = element("pre", "sample", ...lead, written);
    Object.assign(sample, { tabIndex: 0, dir: "auto" }).dataset.answer = "";
    answer.replaceChildren(sample);
    const show = proxy((text: string) => {
      written.textContent = text.replace(/[^\P{Cc}\n\t]|\ufffd/gu, "");
      return fields === newest;
    });
    await player.call((api) => api.write(question, show));
    if (isChat) written.textContent ||= "(It ended its answer at once.)";
  }

  form.addEventListener("submit", async (event) => {
    const elsewhere = event.submitter?.getAttribute("name") === "volunteers";
    if (elsewhere || !find<HTMLInputElement>(choice, "input").checked) return;
    event.preventDefault();
    const fields = new FormData(form);
    newest = fields;
    Object.assign(answer, { hidden: false, ariaBusy: "true" });
    try {
      await ask(fields, form.dataset.kind === "chat");
    } catch (error) {
      const advice = " To have the site answer, untick the box.";
      answer.replaceChildren(element("p", "notice error", messageOf(error) + advice));
    }
    if (fields === newest) answer.ariaBusy = "false";
  });
}

function tableOf(labels: readonly string[], chances: readonly number[]): HTMLElement {
  const ranked = chances.map((chance, place) => ({ chance, label: labels[place] ?? "" }));
  ranked.sort((left, right) => right.chance - left.chance);
  const rows = ranked.slice(0, CLASSES_SHOWN).map(({ chance, label }) => {
    const name = Object.assign(element("th", "wraps", label), { scope: "row" });
    const bar = Object.assign(element("progress", ""), { value: chance });
    bar.ariaLabel = `Chance of ${label}`;
    const percent = element("td", "number", `${Number((100 * chance).toPrecision(3))}%`);
    return element("tr", "", name, element("td", "chance", bar), percent);
  });
  return element("table", "", element("tbody", "", ...rows));
}

function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className: string,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}
