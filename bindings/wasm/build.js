// Builds what the package and the page need beside their source. It takes Rust's target wasm32-unknown-unknown, and
// `npm ci` in the checkout. Arguments go to cargo.

import { execFileSync } from "node:child_process";
import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { deflateSync } from "node:zlib";

process.chdir(fileURLToPath(new URL(".", import.meta.url)));
const target = "wasm32-unknown-unknown";

execFileSync("cargo", ["build", "--locked", "--profile=wasm", `--target=${target}`, ...process.argv.slice(2)], {
  stdio: "inherit",
});
const workspace = JSON.parse(execFileSync("cargo", ["metadata", "--no-deps", "--format-version=1"]).toString());
const module = readFileSync(`${workspace.target_directory}/${target}/wasm/melwave_wasm.wasm`);
writeFileSync("melwave.wasm.zlib", deflateSync(module, { level: 9 }));
copyFileSync("../../LICENSE", "LICENSE");
copyFileSync("../../data/demo/synthetic-02.flac", "page/sample.flac");
execFileSync(process.execPath, ["../../node_modules/typescript/bin/tsc"], { stdio: "inherit" });
