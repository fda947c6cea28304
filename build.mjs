// Writes the bundles into the Django app, from where the site serves them and the wheel packs them.

import { createHash } from "node:crypto";
import { copyFile, mkdir, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { gzip } from "node:zlib";
import { build } from "esbuild";

const here = fileURLToPath(new URL(".", import.meta.url));
const out = join(here, "web/barnraise_web/pages/static/barnraise");

async function manifestIn(folder) {
  return JSON.parse(await readFile(join(folder, "package.json"), "utf8"));
}

async function noticeFor(name) {
  const folder = join(here, "node_modules", name);
  const { version } = await manifestIn(folder);
  const own = (await readdir(folder)).find((file) => file.startsWith("LICENSE"));
  const licence = own ? join(folder, own) : join(here, "worker_wasm/notices", `${name}.txt`);
  return `${name} ${version}\n\n${await readFile(licence, "utf8")}`;
}

/** The binary is kept only in gzip, which a tab checks and caches like any other blob. */
async function packRuntime(name) {
  const source = join(here, "node_modules/onnxruntime-web/dist", name);
  const packed = await promisify(gzip)(await readFile(`${source}.wasm`));
  const blob = { hash: createHash("sha256").update(packed).digest("hex"), size: packed.length };
  // The hash in the names keeps an open page from mixing the files of two builds.
  const stem = `runtime-${blob.hash.slice(0, 12)}`;
  await copyFile(`${source}.mjs`, join(out, `${stem}.mjs`));
  await writeFile(join(out, `${stem}.bin`), packed);
  return { script: `${stem}.mjs`, binary: `${stem}.bin`, blob };
}

await rm(out, { recursive: true, force: true });
await mkdir(out, { recursive: true });
const [wasm, webgpu] = await Promise.all(
  ["ort-wasm-simd-threaded", "ort-wasm-simd-threaded.asyncify"].map(packRuntime),
);
await build({
  absWorkingDir: here,
  entryPoints: [
    { in: "frontend/src/main.ts", out: "site" },
    { in: "frontend/styles/main.css", out: "site" },
    ...["agent", "trainer", "player"].map((name) => ({
      in: `worker_wasm/src/${name}.ts`,
      out: name,
    })),
  ],
  outdir: out,
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome111", "firefox121", "safari16.4"],
  conditions: ["onnxruntime-web-use-extern-wasm"],
  define: { RUNTIMES: JSON.stringify({ wasm, webgpu }) },
  banner: { js: "/* The licences of the bundled libraries are in licences.txt. */" },
  logLevel: "warning",
});
await copyFile(join(here, "frontend/favicon.svg"), join(out, "favicon.svg"));
const notices = await Promise.all(
  Object.keys((await manifestIn(here)).dependencies).map(noticeFor),
);
await writeFile(join(out, "licences.txt"), notices.join(`\n${"-".repeat(72)}\n\n`));
