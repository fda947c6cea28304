// Writes the bundles into the Django app, from where the site serves them and the wheel packs them.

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

/** Only compressed, which is how the site sends it. Its folder's name lets browsers keep it. */
async function packRuntime() {
  const source = join(here, "node_modules/onnxruntime-web");
  const folder = `runtime-${(await manifestIn(source)).version}`;
  await mkdir(join(out, folder));
  for (const name of ["ort-wasm-simd-threaded", "ort-wasm-simd-threaded.asyncify"]) {
    await copyFile(join(source, "dist", `${name}.mjs`), join(out, folder, `${name}.mjs`));
    const packed = await promisify(gzip)(await readFile(join(source, "dist", `${name}.wasm`)));
    await writeFile(join(out, folder, `${name}.wasm.gzip`), packed);
  }
  return folder;
}

await rm(out, { recursive: true, force: true });
await mkdir(out, { recursive: true });
await build({
  absWorkingDir: here,
  entryPoints: [
    { in: "frontend/src/main.ts", out: "site" },
    { in: "frontend/styles/main.css", out: "site" },
  ],
  outdir: out,
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome111", "firefox121", "safari16.4"],
  conditions: ["onnxruntime-web-use-extern-wasm"],
  define: { RUNTIME_FOLDER: JSON.stringify(await packRuntime()) },
  banner: { js: "/* The licences of the bundled libraries are in licences.txt. */" },
  logLevel: "warning",
});
await copyFile(join(here, "frontend/favicon.svg"), join(out, "favicon.svg"));
const notices = await Promise.all(
  Object.keys((await manifestIn(here)).dependencies).map(noticeFor),
);
await writeFile(join(out, "licences.txt"), notices.join(`\n${"-".repeat(72)}\n\n`));
