// Compiles the extension and its graph page into dist/, with the licences of the packages compiled in.
import { copyFileSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { env } from "node:process";
import { build } from "esbuild";

rmSync("dist", { recursive: true, force: true });
const common = { bundle: true, minify: true, metafile: true, outdir: "dist", target: "es2022" };
const results = await Promise.all([
  build({ ...common, entryPoints: ["src/extension.ts"], platform: "node", external: ["vscode"], keepNames: true }),
  build({ ...common, entryPoints: ["webview/graph.ts", "webview/graph.css"] }),
]);

const inputs = results.flatMap((result) => Object.keys(result.metafile.inputs));
const packages = new Set(inputs.flatMap((input) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(input) ?? []));
const notices = [...packages].sort().map((folder) => {
  const licence = readdirSync(folder).find((name) => /^licen[cs]e/i.test(name));
  if (!licence) throw new Error(`${folder} is compiled in, but has no licence file`);
  return `${folder.split("node_modules/").at(-1)}\n\n${readFileSync(`${folder}/${licence}`, "utf8")}`;
});
writeFileSync("dist/third-party-notices.txt", notices.join(`\n${"-".repeat(80)}\n`));
copyFileSync("../LICENSE", "LICENSE");

// On an extension's own page, VS Code shows only pictures that come from the web. $PICTURES_URL says where docs/images
// is published. Without it that page gets a sketch in text, and the pictures show in "First steps".
const sketch = `\`\`\`text\n${readFileSync("media/finding.txt", "utf8")}\`\`\``;
const page = readFileSync("README.md", "utf8").replace(/(!\[.*\])\(\.\.\/docs\/images\/(.*)\)/, (_, label, name) =>
  env.PICTURES_URL ? `${label}(${env.PICTURES_URL}/${name})` : sketch,
);
writeFileSync("dist/README.md", page);
copyFileSync("media/first-steps.md", "dist/first-steps.md");
copyFileSync("../docs/images/vscode.png", "dist/finding.png");
copyFileSync("../docs/images/graph.png", "dist/graph.png");
