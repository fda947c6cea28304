// The two builds of onnxruntime-web, which build.mjs puts beside the bundles and describes.

import type { Blob } from "./messages";

export type Backend = "wasm" | "webgpu";

interface Runtime {
  script: string;
  /** Its WebAssembly, in gzip. */
  binary: string;
  blob: Blob;
}

declare const RUNTIMES: Record<Backend, Runtime>;

export function runtimeFor(backend: Backend): Runtime {
  const { script, binary, blob } = RUNTIMES[backend];
  return { script: beside(script), binary: beside(binary), blob };
}

/** The address of a file that the build wrote. */
export function beside(name: string): string {
  return new URL(name, import.meta.url).href;
}
