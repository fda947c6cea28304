// Runs the *.test.ts files here, or those whose paths contain an argument: `npm test -- shards`.
// They are bundled first, because Node cannot follow imports that have no extensions.

import { spawnSync } from "node:child_process";
import { mkdir, mkdtemp, readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const here = fileURLToPath(new URL(".", import.meta.url));
const wanted = process.argv.slice(2);
const tests = (await readdir(here, { recursive: true }))
  .filter((path) => path.endsWith(".test.ts"))
  .filter((path) => !wanted.length || wanted.some((part) => path.includes(part)));
if (!tests.length) throw new Error(`No test's path contains ${wanted.join(" or ")}.`);

// Under node_modules, from where the bundles find the packages that they import.
const cache = join(here, "../../node_modules/.cache");
await mkdir(cache, { recursive: true });
const out = await mkdtemp(join(cache, "tests-"));
try {
  await build({
    absWorkingDir: here,
    entryPoints: tests,
    outbase: here,
    outdir: out,
    outExtension: { ".js": ".mjs" },
    bundle: true,
    packages: "external",
    platform: "node",
    format: "esm",
    sourcemap: "inline",
    logLevel: "warning",
  });
  const bundles = tests.map((path) => path.replace(/\.ts$/, ".mjs"));
  const options = ["--enable-source-maps", "--test", "--test-reporter=dot"];
  const node = spawnSync(process.execPath, [...options, ...bundles], {
    cwd: out,
    stdio: "inherit",
  });
  process.exitCode = node.status ?? 1;
} finally {
  await rm(out, { recursive: true });
}
