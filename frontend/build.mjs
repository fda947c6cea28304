// Writes the bundle into the Django app, from where the site serves it and the wheel packs it.

import { copyFile, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const here = fileURLToPath(new URL(".", import.meta.url));
const out = join(here, "../web/barnraise_web/pages/static/barnraise");

async function manifestIn(folder) {
  return JSON.parse(await readFile(join(folder, "package.json"), "utf8"));
}

async function noticeFor(name) {
  const folder = join(here, "node_modules", name);
  const { version } = await manifestIn(folder);
  const licence = (await readdir(folder)).find((file) => file.startsWith("LICENSE"));
  return `${name} ${version}\n\n${await readFile(join(folder, licence), "utf8")}`;
}

await rm(out, { recursive: true, force: true });
await build({
  absWorkingDir: here,
  entryPoints: [
    { in: "src/main.ts", out: "site" },
    { in: "styles/main.css", out: "site" },
  ],
  outdir: out,
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome111", "firefox121", "safari16.4"],
  banner: { js: "/* The licences of the bundled libraries are in licences.txt. */" },
  logLevel: "warning",
});
await copyFile(join(here, "favicon.svg"), join(out, "favicon.svg"));
const notices = await Promise.all(
  Object.keys((await manifestIn(here)).dependencies).map(noticeFor),
);
await writeFile(join(out, "licences.txt"), notices.join(`\n${"-".repeat(72)}\n\n`));
