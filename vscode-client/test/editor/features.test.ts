// A window with two folders, and Microsoft's Python extension, which has selected an interpreter.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, readFileSync, rmSync } from "node:fs";
import { after, before, test } from "node:test";
import { PYTHON, REPOSITORY, writeFile } from "../folders";
import { retry, Workbench } from "./workbench";

const editor = new Workbench();
const project = editor.addProject("gates");
const second = `${editor.root}/second`;
const faultyGate = readFileSync(`${project}/gate.py`, "utf8");
const FOLDER_SETTINGS = `${project}/.vscode/settings.json`;

function scenario(name: string, screenshot: string, steps: () => Promise<void>): void {
  test(name, editor.scenario(screenshot, steps));
}

/** `python` is the type of the debugger in the Python extension, and `debugpy` that of its successor. */
function useDebugger(type: "python" | "debugpy"): void {
  const launch = { name: "Current file", type, request: "launch", program: "${file}", env: { DEBUGGER: type } };
  writeFile(`${project}/.vscode/launch.json`, { configurations: [launch] });
}

before(async () => {
  writeFile(`${second}/other_gate.py`, faultyGate);
  writeFile(`${second}/pyproject.toml`, "");
  writeFile(`${project}/to_fix.py`, faultyGate);
  writeFile(`${project}/unseen.py`, "def train(actor, batch):\n    actor(batch).sum().backward()\n");
  cpSync(`${REPOSITORY}/fixtures/configured`, second, { recursive: true });
  writeFile(
    `${project}/typed.py`,
    "import torch\n\nmodel = torch.nn.Linear(4, 1)\nopt = torch.optim.SGD(model.parameters(), lr=0.1)\nlosses = []\n",
  );
  writeFile(`${project}/.env`, "PYTHONPATH=/from-env-file\n");
  writeFile(
    `${project}/environment.py`,
    `import json, os\nwith open("${project}/environment.json", "w") as file:\n    json.dump(dict(os.environ), file)\n`,
  );
  writeFile(FOLDER_SETTINGS, {});
  useDebugger("python");
  const folders = [{ path: project }, { path: second }];
  const workspace = writeFile(`${editor.root}/demo.code-workspace`, { folders });
  await editor.start({ open: workspace, trusted: true, pythonExtension: true });
});
after(() => editor.stop());

scenario("a finding is underlined, tells its story, and links to its rule's page", "rule-page", async () => {
  await editor.open("gate.py");
  await editor.see(".squiggly-error");
  await editor.seeStatus(/leaflint running.*from the Python extension/);
  await editor.goTo(12, 10);
  const hover = await editor.hover(/changed in place[^]*sigmoid/);
  await editor.screenshot("finding");
  await hover.getByText("inplace-saved").click();
  await editor.markdownPreview.getByRole("heading", { name: "What happens" }).waitFor();
});

scenario("the lens on a backward leads to the reason, and the status owns up to it", "lens", async () => {
  await editor.open("unseen.py");
  await editor.seeStatus(/partly checked.*1 partly followed/);
  await (await editor.see(".codelens-decoration a", /partly.seen:.the.class.of..actor/)).click();
  await editor.see(".notification-toast", /leaflint: Audit a run of[^]*annotate .actor. with its class/);
  await editor.see(".statusbar-item", "Ln 1,");
  await editor.command("Notifications: Clear All Notifications");
  // Nothing imports this file, so the button asks which script to run.
  await (await editor.see(".codelens-decoration a", /Audit.a.script/)).click();
  await editor.see(".quick-input-list .monaco-list-row", "gates/classify.py");
});

scenario("a hover describes a tensor", "hover", async () => {
  await editor.open("tangle.py");
  await editor.goTo(6, 2);
  await editor.hover(/non-leaf[^]*exp/i);
});

scenario("the first quick fix repairs the file", "fixed", async () => {
  await editor.open("to_fix.py");
  await editor.see(".squiggly-error");
  await editor.goTo(12, 10);
  await editor.listFixes(".clone()");
  await editor.screenshot("quick-fix");
  await editor.page.keyboard.press("Enter");
  await editor.seeNo(".squiggly-error");
  await editor.command("File: Save All Files");
  const repaired = faultyGate.replace("(features))", "(features)).clone()");
  await retry(() => assert.equal(readFileSync(`${project}/to_fix.py`, "utf8"), repaired));
});

scenario("the graph marks its broken edges, and a node leads to its line", "graph", async () => {
  await editor.open("tangle.py");
  await editor.see(".squiggly-error");
  await editor.goTo(14, 8);
  await editor.command("leaflint: Show autograd graph");
  for (const state of ["cut", "freed", "overwritten"]) {
    await editor.graph.locator(`main .edge.${state}`).first().waitFor();
    await editor.graph.locator("footer", { hasText: state }).waitFor();
  }
  await editor.graph
    .getByRole("link", { name: /sigmoid/i })
    .first()
    .click();
  await editor.see(".statusbar-item", "Ln 9,");
});

scenario("a network's graph opens at the fault, unfolds, moves, and says when it is stale", "graph-stale", async () => {
  await editor.open("classify.py");
  await editor.see(".squiggly-info");
  await editor.see(".codelens-decoration", /fails:.inplace-saved/);
  await editor.goTo(11, 12);
  await editor.command("leaflint: Show autograd graph");
  const { graph } = editor;
  await graph.getByText("The fault lies in model.layer3.1").waitFor();
  const fault = graph.locator("main .fault", { hasText: "out = relu" });
  const [before, window] = [await fault.boundingBox(), await graph.locator("main").boundingBox()];
  assert.ok(before && window && before.y > window.y && before.y + before.height < window.y + window.height);
  await editor.screenshot("graph-resnet");

  await editor.page.mouse.move(window.x + 10, window.y + 100);
  await editor.page.mouse.down();
  await editor.page.mouse.move(window.x + 10, window.y + 160, { steps: 3 });
  await editor.page.mouse.up();
  await retry(async () => assert.equal(Math.round(((await fault.boundingBox())?.y ?? 0) - before.y), 60));
  await graph.getByRole("button", { name: "Zoom in" }).click();
  await retry(async () => assert.ok(((await fault.boundingBox())?.width ?? 0) > before.width));
  await graph.getByRole("button", { name: /bn2/ }).click();
  await graph.getByRole("link", { name: /layer3\.1\.bn2\.weight/ }).waitFor();

  await (await editor.see(".view-line", /import.torch/)).click();
  await editor.goTo(1, 1);
  await editor.page.keyboard.press("Enter");
  await graph.getByRole("button", { name: "Draw again" }).click();
  await graph.getByRole("link", { name: /classify\.py:12/ }).waitFor();
  await graph.getByText("The code has changed").waitFor({ state: "hidden" });
});

scenario("in a notebook, a finding that spans cells is underlined, drawn and repaired", "notebook-fixed", async () => {
  await editor.open("cells.ipynb");
  await editor.see(".notebook-editor .squiggly-error");
  await (await editor.see(".view-line", "opening.sum()")).click({ position: { x: 20, y: 8 } });
  await editor.command("leaflint: Show autograd graph");
  const sigmoid = editor.graph.getByRole("link", { name: /sigmoid/i }).first();
  assert.match((await sigmoid.textContent()) ?? "", /cell 2, line 5/);
  await sigmoid.click();
  await editor.see(".cell-list-container .focused .monaco-editor.focused", "torch.sigmoid");
  await editor.screenshot("notebook");

  await (await editor.see(".view-line", "opening[0]")).click({ position: { x: 20, y: 8 } });
  await editor.listFixes(".clone()");
  await editor.page.keyboard.press("Enter");
  await editor.see(".view-line", "torch.sigmoid(weight).clone()");
  await editor.seeNo(".squiggly-error");
});

scenario("a folder's settings apply as soon as they change", "inlay-hints", async () => {
  await editor.open("other_gate.py");
  await editor.see(".squiggly-error");
  writeFile(`${second}/pyproject.toml`, '[tool.leaflint]\nignore = ["inplace-saved"]\n');
  await editor.seeNo(".squiggly-error");
  writeFile(`${second}/pyproject.toml`, '[tool.leaflint]\nexclude = ["other_gate.py"]\n');
  await editor.seeStatus(/This file: excluded/);

  await editor.open("tangle.py");
  await editor.see(".squiggly-error");
  assert.equal(await editor.page.locator(".view-line", { hasText: "leaf" }).count(), 0);
  writeFile(FOLDER_SETTINGS, { "leaflint.inlayHints": true });
  await editor.see(".view-line", /weight.*leaf/);
});

scenario("a mistake in the settings leads to its place, and goes when it is mended", "settings", async () => {
  await editor.open("other_gate.py");
  writeFile(`${second}/pyproject.toml`, "[tool.leaflint]\nignore = nothing\n");
  await (await editor.see(".notification-toast", /pyproject\.toml/)).getByText("Open file").click();
  await editor.see(".tab.active", "pyproject.toml");
  await editor.see(".statusbar-item", "Ln 2,");
  writeFile(`${second}/pyproject.toml`, "");
  await editor.seeNo(".notification-toast");

  writeFile(FOLDER_SETTINGS, { "leaflint.python": "/gone/python" });
  await editor.see(".notification-toast", /\/gone\/python, which does not exist/);
  writeFile(FOLDER_SETTINGS, {});
  await editor.seeNo(".notification-toast");
});

scenario("the server follows the Python extension's choice of interpreter", "interpreter", async () => {
  execFileSync(PYTHON, ["-m", "venv", "--without-pip", `${editor.root}/chosen`]);
  await editor.open("gate.py");
  writeFile(FOLDER_SETTINGS, { "python.defaultInterpreterPath": `${editor.root}/chosen/bin/python` });
  await editor.seeStatus(/checked.*chosen\/bin\/python, from the Python extension/);
  writeFile(FOLDER_SETTINGS, {});
  await editor.seeStatus(/checked(?!.*chosen).*from the Python extension/);

  // The choice of the Python Environments extension comes first.
  writeFile(FOLDER_SETTINGS, { "standIn.python": `${editor.root}/chosen/bin/python` });
  await editor.seeStatus(/checked.*chosen\/bin\/python/);
  writeFile(FOLDER_SETTINGS, {});
  await editor.seeStatus(/checked(?!.*chosen).*from the Python extension/);
});

scenario("an audit shows what a run observed, and says when the code has moved on", "audited", async () => {
  await editor.open("forgetful.py");
  // Only a mistake shows when the editor has read a changed settings file.
  writeFile(FOLDER_SETTINGS, { "leaflint.audit.arguments": ['"head"'], "leaflint.python": "/gone/python" });
  await editor.see(".notification-toast", /gone/);
  writeFile(FOLDER_SETTINGS, { "leaflint.audit.arguments": ['"head"'] });
  await editor.seeNo(".notification-toast");
  await editor.command("leaflint: Audit a run of this file");
  await editor.see(".notification-toast", /observed 1 finding in 3 training steps\.(?! The program)/);
  await editor.command("Notifications: Clear All Notifications");
  await editor.see(".squiggly-warning");
  await (await editor.see(".view-line", /import.json/)).click();
  await editor.goTo(8, 20);
  await editor.hover(/observed in a run[^]*unoptimized-parameter/);
  await editor.screenshot("audit");
  await editor.page.keyboard.press("Escape");
  await editor.page.keyboard.press("End");
  await editor.page.keyboard.type("  # a comment");
  await editor.goTo(8, 20);
  await editor.hover(/observed in a run/);
  await editor.page.keyboard.press("Escape");
  await editor.goTo(9, 1);
  await editor.page.keyboard.insertText("optimizer = torch.optim.SGD(model.parameters(), lr=0.1)\n");
  await editor.seeNo(".squiggly-warning");
  // VS Code marks only the first two characters of a hint.
  await editor.goTo(8, 2);
  await editor.hover(/out of date/);
  await editor.command("Terminal: Kill All Terminals");
});

scenario(
  "the lens's button audits the script, which makes the step followed and a mistake found",
  "taught",
  async () => {
    writeFile(`${second}/pyproject.toml`, "");
    await editor.open("engine.py");
    await editor.see(".codelens-decoration a", /partly.seen/);
    await (await editor.see(".codelens-decoration a", /Audit.train\.py.to.follow/)).click();
    await editor.see(".notification-toast", /observed 0 findings in 3 training steps/);
    await editor.auditPage.getByText("stem").first().waitFor();
    await editor.see(".codelens-decoration a", /followed:.reaches/);
    await editor.command("Notifications: Clear All Notifications");
    await editor.command("Terminal: Kill All Terminals");
    await (await editor.see(".view-line", /def.train/)).click();
    await editor.goTo(3, 10);
    await editor.hover(/shape.\[16,.3\].*gradient.norm/);
    await editor.screenshot("audit-page");

    await editor.open("networks.py");
    await editor.goTo(30, 37);
    await editor.page.keyboard.type(".mul_(2)");
    await editor.see(".squiggly-warning");
    await editor.goTo(30, 39);
    await editor.hover(/inplace-saved/);
  },
);

scenario("a loop is typed in silence, and what it lacks is told on saving", "typing", async () => {
  // No pause ever ends, so the speed of the machine does not matter. Only a mistake shows that a setting was read.
  const patient = { "leaflint.typingPause": 3600, "editor.quickSuggestions": { other: false } };
  writeFile(FOLDER_SETTINGS, { ...patient, "leaflint.python": "/gone/python" });
  await editor.open("typed.py");
  await editor.see(".notification-toast", /gone/);
  writeFile(FOLDER_SETTINGS, patient);
  await editor.seeNo(".notification-toast");
  await editor.seeStatus(/This file: checked/);
  await editor.goTo(6, 1);
  const changes = await editor.watch(
    ".squiggly-warning, .squiggly-error, .squiggly-hint",
    "#leaflint\\.leaflint\\.server",
  );
  const lines = ["for x in torch.randn(9, 4):", "loss = model(x).sum()", "loss.backward()", "opt.step()"];
  await editor.page.keyboard.type([...lines, "losses.append(loss.item())"].join("\n"), { delay: 30 });
  await editor.see(".codelens-decoration a", /reaches.2.of.2/);
  assert.deepEqual(await changes(), { marks: 0, texts: 1 });

  await editor.page.keyboard.press("Control+s");
  await editor.see(".squiggly-warning");
  await editor.goTo(8, 8);
  await editor.listFixes("zero_grad");
  await (await editor.see(".action-widget .monaco-list-row", "in the project")).click({ force: true });
  await retry(() =>
    assert.match(readFileSync(`${project}/pyproject.toml`, "utf8"), /ignore = \["missing-zero-grad"\]/),
  );
  await editor.seeNo(".squiggly-warning");
  rmSync(`${project}/pyproject.toml`);
  writeFile(FOLDER_SETTINGS, {});
});

scenario("the first steps have their pictures", "first-steps", async () => {
  await editor.command("leaflint: First steps");
  const picture = editor.markdownPreview.getByRole("img", { name: /ResNet/ });
  await retry(async () => assert.ok(await picture.evaluate((image: { naturalWidth: number }) => image.naturalWidth)));
});

scenario("the extension's own page has no picture that VS Code refuses to load", "own-page", async () => {
  await editor.command("Extensions: Show Installed Extensions");
  await (await editor.see(".extension-list-item", "borrow checker")).click();
  await editor.extensionPage.getByRole("heading", { name: "First steps" }).waitFor();
  assert.equal(await editor.extensionPage.locator("img:not([src])").count(), 0);
  await editor.command("View: Show Explorer");
});

scenario("after a restart the findings come back, and the log shows both starts", "log", async () => {
  await editor.command("leaflint: Restart server");
  await editor.open("gate.py");
  await editor.see(".squiggly-error");
  await editor.command("leaflint: Show log");
  await editor.see(".output-view .view-lines", /(Starting\sthe\sserver[^]*){2}/);
});

scenario("any rule's page can be looked up", "explain", async () => {
  await editor.command("leaflint: Explain a rule");
  await editor.see(".quick-input-list", "custom-function");
  await editor.page.keyboard.type("second-backward");
  await (await editor.see(".quick-input-list .monaco-list-row", "second-backward")).click();
  await editor.markdownPreview.getByRole("heading", { name: "second-backward" }).waitFor();
});

scenario("at a breakpoint a tensor has an autograd row, and the terminal an explanation", "debugged", async () => {
  await editor.open("paused.py");
  await editor.goTo(7, 1);
  await editor.command("Debug: Toggle Breakpoint");
  await editor.command("Debug: Start Debugging");
  await editor.see(".debug-top-stack-frame-line");
  await (await editor.see(".debug-variables .monaco-list-row", /^\s*doubled/)).locator(".monaco-tl-twistie").click();
  await editor.see(".debug-variables .monaco-list-row", /autograd.*non-leaf.*paused\.py:4/);
  await editor.screenshot("debugger");
  await editor.command("View: Toggle Maximized Panel");
  await editor.see(".xterm-rows", /leaflint:\snonleaf-grad.*paused\.py:4.*retain_grad/);
  await editor.screenshot("debugger-terminal");
  await editor.command("View: Toggle Maximized Panel");
  await editor.command("Debug: Continue");
  await editor.seeNo(".debug-toolbar");
});

scenario("a debugged program keeps its own PYTHONPATH, and settings turn the probe down", "environment", async () => {
  const environmentWith = async (settings: object): Promise<Record<string, string | undefined>> => {
    writeFile(FOLDER_SETTINGS, settings);
    rmSync(`${project}/environment.json`, { force: true });
    await editor.open("environment.py");
    await editor.command("Debug: Start Debugging");
    const written = await retry(() => JSON.parse(readFileSync(`${project}/environment.json`, "utf8")) as object);
    await editor.seeNo(".debug-toolbar");
    return { ...written };
  };
  // Nothing shows when the editor has read a changed settings file, so a run may still see the old one.
  for (const type of ["python", "debugpy"] as const) {
    useDebugger(type);
    await retry(async () => {
      const { PYTHONPATH, LEAFLINT_RECORD, DEBUGGER } = await environmentWith({ "leaflint.debug.record": false });
      assert.match(PYTHONPATH ?? "", /^[^:]*\/probe\/boot:\/from-env-file$/);
      assert.deepEqual([LEAFLINT_RECORD, DEBUGGER], ["0", type]);
    });
  }
  await retry(async () => {
    assert.equal((await environmentWith({ "leaflint.debug.enable": false })).PYTHONPATH, "/from-env-file");
  });
});
