// The volunteer's choices, which this browser remembers.

import type { Limits } from "../../../worker_wasm/src/contract";
import type { PeerMode } from "../../../worker_wasm/src/messages";
import type { Backend } from "../../../worker_wasm/src/runtimes";
import { find } from "../dom";
import { findCard, watchSupplies } from "./machine";

const KEY = "barnraise.tab";

export interface Choices {
  backend: HTMLSelectElement & { value: Backend };
  peers: HTMLSelectElement & { value: PeerMode };
  limits(): Limits;
}

export async function mountChoices(root: HTMLElement, onChange: () => void): Promise<Choices> {
  const effort = find<HTMLInputElement>(root, "[name=effort]");
  const backend = find<Choices["backend"]>(root, "[name=backend]");
  const peers = find<Choices["peers"]>(root, "[name=peers]");
  const onBattery = find<HTMLInputElement>(root, "[name=onBattery]");
  const onMetered = find<HTMLInputElement>(root, "[name=onMetered]");
  const [card, supplies] = await Promise.all([findCard(), watchSupplies(onChange)]);
  find(root, "[data-if=gpu]").hidden = card === "none";
  find(root, "[data-if=battery]").hidden = supplies().onBattery === null;
  find(root, "[data-if=metered]").hidden = supplies().metered === null;

  const kept = recall();
  effort.value = String(kept.effort ?? effort.value);
  onBattery.checked = kept.onBattery === true;
  onMetered.checked = kept.onMetered === true;
  if (kept.peers === "direct" || kept.peers === "none") peers.value = kept.peers;
  // A card that is made of software is far slower than WebAssembly.
  const wanted = kept.backend ?? (card === "real" ? "webgpu" : "wasm");
  backend.value = card !== "none" && wanted === "webgpu" ? "webgpu" : "wasm";

  const showEffort = () => {
    find(root, "output").textContent = `${effort.value}%`;
  };
  showEffort();
  root.addEventListener("input", ({ target }) => {
    const { name, type, value, checked } = target as HTMLInputElement;
    remember({ ...recall(), [name]: type === "checkbox" ? checked : value });
    showEffort();
    onChange();
  });

  function pause(): string | null {
    if (supplies().onBattery && !onBattery.checked) return "while on battery";
    return supplies().metered && !onMetered.checked ? "while on a metered link" : null;
  }
  return { backend, peers, limits: () => ({ effort: effort.valueAsNumber / 100, pause: pause() }) };
}

function recall(): Record<string, unknown> {
  try {
    return { ...JSON.parse(localStorage.getItem(KEY) ?? "{}") };
  } catch {
    return {};
  }
}

function remember(choices: Record<string, unknown>): void {
  try {
    localStorage.setItem(KEY, JSON.stringify(choices));
  } catch {
    // They hold for this visit all the same.
  }
}
