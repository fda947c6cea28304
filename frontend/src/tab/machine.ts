// What the browser tells of its machine. Only Chromium tells all of it.

interface Battery extends EventTarget {
  charging: boolean;
}

interface Link extends EventTarget {
  saveData?: boolean;
  type?: string;
}

const told = navigator as Navigator & {
  deviceMemory?: number;
  connection?: Link;
  getBattery?: () => Promise<Battery>;
};

const MOST_THREADS = 8;

export type Card = "real" | "software" | "none";

/** Why no model can run here, if none can. */
export function whyNotHere(): string | null {
  if (!isSecureContext)
    return "Browsers allow this only on a site whose address starts with https.";
  const able = "WebAssembly" in globalThis && "DecompressionStream" in globalThis;
  return able && navigator.locks ? null : "This browser is too old to run models.";
}

/** Half of it. Where the browser does not tell, a phone's tabs are ended sooner than a laptop's. */
export function memoryBytes(): number {
  return ((told.deviceMemory ?? (matchMedia("(pointer: coarse)").matches ? 2 : 4)) * 1e9) / 2;
}

/** Half of the processors, as the agent takes. Threads need memory that they can share. */
export function threads(): number {
  const half = Math.floor(navigator.hardwareConcurrency / 2);
  return crossOriginIsolated ? Math.min(Math.max(half, 1), MOST_THREADS) : 1;
}

export async function findCard(): Promise<Card> {
  const adapter = await navigator.gpu?.requestAdapter().catch(() => null);
  return !adapter ? "none" : adapter.info?.isFallbackAdapter ? "software" : "real";
}

/** Each is null if the browser does not tell. */
export interface Supplies {
  onBattery: boolean | null;
  metered: boolean | null;
}

export async function watchSupplies(onChange: () => void): Promise<() => Supplies> {
  const [battery, link] = [await told.getBattery?.().catch(() => undefined), told.connection];
  battery?.addEventListener("chargingchange", onChange);
  link?.addEventListener("change", onChange);
  return () => ({
    onBattery: battery ? !battery.charging : null,
    metered: link ? Boolean(link.saveData) || link.type === "cellular" : null,
  });
}
