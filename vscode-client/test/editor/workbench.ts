// A real VS Code (code-server, in Chromium) with the packed extension installed, and the things a user does in it.
import { execFileSync, spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import * as path from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium, type Browser, type Locator, type Page } from "playwright-core";
import { locate } from "../../src/python/search";
import { PYTHON, REPOSITORY, writeFile } from "../folders";

/** Only a failing test waits this long. After one has, the rest wait less, so that a broken build is told in minutes. */
let patienceMs = 180_000;
const PATIENCE_AFTER_FAILURE_MS = 45_000;
const EXTENSION = path.join(REPOSITORY, "vscode-client");
/** What code-server's start script and a terminal need. There is no Python on the editor's PATH until a test adds one. */
const BASIC_PROGRAMS = ["sh", "bash", "env", "dirname", "readlink", "uname"];

const QUIET_SETTINGS = {
  "workbench.startupEditor": "none",
  "workbench.tips.enabled": false,
  "workbench.colorTheme": "Default Dark Modern",
  "workbench.secondarySideBar.defaultVisibility": "hidden",
  "chat.disableAIFeatures": true,
  "editor.hover.above": false,
  "editor.minimap.enabled": false,
  "editor.occurrencesHighlight": "off",
  "extensions.ignoreRecommendations": true,
  "files.autoSave": "off",
  "git.enabled": false,
  "telemetry.telemetryLevel": "off",
  "security.workspace.trust.startupPrompt": "never",
  "terminal.integrated.gpuAcceleration": "off",
  "terminal.integrated.shellIntegration.enabled": false,
  "terminal.integrated.profiles.linux": { plain: { path: "/bin/sh" } },
  "terminal.integrated.defaultProfile.linux": "plain",
};

/** Microsoft's extension is to select the interpreter and to debug, and to ask nothing of the network. */
const PYTHON_SETTINGS = {
  "python.defaultInterpreterPath": PYTHON,
  "python.experiments.enabled": false,
  "python.languageServer": "None",
  "python.terminal.activateEnvironment": false,
};

export class Workbench {
  readonly root = realpathSync(mkdtempSync(path.join(tmpdir(), "leaflint-vscode-")));
  /** The editor's PATH. */
  readonly bin = path.join(this.root, "bin");
  page!: Page;
  private browser?: Browser;
  private server?: ChildProcess;

  /** Copies the sample project to a new folder. */
  addProject(name: string): string {
    const folder = path.join(this.root, name);
    cpSync(path.join(REPOSITORY, "tests/editors/fixtures"), folder, { recursive: true });
    return folder;
  }

  async start(options: { open: string; trusted: boolean; pythonExtension: boolean; env?: object }): Promise<void> {
    const codeServer = realpathSync(program("code-server"));
    mkdirSync(this.bin, { recursive: true });
    for (const name of BASIC_PROGRAMS) symlinkSync(program(name), path.join(this.bin, name));
    const env = {
      // conda-forge's code-server runs on the Node.js that lies beside it.
      PATH: [this.bin, path.dirname(codeServer)].join(path.delimiter),
      HOME: this.root,
      EXTENSIONS_GALLERY: "{}",
      // Keeps VS Code from taking PATH from a login shell.
      VSCODE_CLI: "1",
      TEST_PYTHON: PYTHON,
      OMP_NUM_THREADS: "1",
      ...options.env,
    };
    const folders = ["--user-data-dir", `${this.root}/data`, "--extensions-dir", `${this.root}/extensions`];
    const packages = [
      path.join(EXTENSION, "leaflint.vsix"),
      ...(options.pythonExtension
        ? [process.env.PYTHON_DEBUGGER_VSIX ?? this.packStandIn("debugger"), this.packStandIn("environments")]
        : []),
    ];
    if (options.pythonExtension) {
      // VS Code takes in what lies in this folder before anything has been installed.
      const source = process.env.PYTHON_EXTENSION;
      if (!source) throw new Error("PYTHON_EXTENSION is not set; scripts/test-editors sets it up");
      cpSync(source, `${this.root}/extensions/${path.basename(source)}`, { recursive: true });
    }
    execFileSync(codeServer, [...folders, ...packages.flatMap((file) => ["--install-extension", file])], { env });
    writeFile(`${this.root}/data/User/settings.json`, { ...QUIET_SETTINGS, ...PYTHON_SETTINGS });
    // Once the window has connected, settings of machine scope are taken from here alone.
    writeFile(`${this.root}/data/Machine/settings.json`, PYTHON_SETTINGS);

    const flags = ["--auth=none", "--bind-addr=127.0.0.1:0", "--disable-telemetry", "--disable-update-check"];
    if (options.trusted) flags.push("--disable-workspace-trust");
    const server = spawn(codeServer, [...folders, ...flags], {
      env,
      detached: true,
      stdio: ["ignore", "pipe", "ignore"],
    });
    this.server = server;
    const address = await listeningAddress(server.stdout);

    this.browser = await chromium.launch({
      executablePath: program("chromium"),
      args: ["--disable-gpu", "--disable-quic"],
    });
    const context = await this.browser.newContext({ viewport: { width: 1280, height: 760 } });
    context.setDefaultTimeout(patienceMs);
    // Webviews have a host name of their own, but a service worker answers for it.
    await context.route(/^https?:\/\/(?!127\.0\.0\.1[:/])(?![^/]*\.vscode-resource\.)/, (route) => route.abort());
    this.page = await context.newPage();
    const kind = options.open.endsWith(".code-workspace") ? "workspace" : "folder";
    await this.page.goto(`${address}?${kind}=${encodeURIComponent(options.open)}`);
    await this.page.locator(".explorer-item").first().waitFor();
  }

  async stop(): Promise<void> {
    await this.browser?.close();
    if (this.server?.pid && this.server.exitCode === null) {
      process.kill(-this.server.pid, "SIGKILL");
      await once(this.server, "exit");
    }
    rmSync(this.root, { recursive: true, force: true, maxRetries: 5 });
  }

  /** A test's body. It leaves a screenshot, most useful when it fails, and no open editor. */
  scenario(name: string, steps: () => Promise<void>): () => Promise<void> {
    return async () => {
      try {
        await steps();
      } catch (error) {
        patienceMs = PATIENCE_AFTER_FAILURE_MS;
        this.page.setDefaultTimeout(patienceMs);
        throw error;
      } finally {
        await this.screenshot(name);
        await this.closeEditors();
      }
    };
  }

  /** Saving takes a while, and closing an unsaved editor opens a dialog that swallows every key but Escape. */
  private closeEditors(): Promise<void> {
    return retry(async () => {
      await this.page.keyboard.press("Escape");
      await this.command("File: Save All Files");
      await this.seeNo(".tab.dirty", 10_000);
      await this.command("View: Close All Editor Groups");
      await this.seeNo(".tabs-container .tab", 10_000);
    });
  }

  async screenshot(name: string): Promise<void> {
    await this.page.screenshot({ path: path.join(EXTENSION, "screenshots", `${name}.png`), animations: "disabled" });
  }

  /** Waits until something that matches is on the screen. */
  async see(selector: string, text?: string | RegExp, timeout?: number): Promise<Locator> {
    const match = this.page.locator(selector, { hasText: text }).filter({ visible: true }).first();
    await match.waitFor({ timeout });
    return match;
  }

  async seeNo(selector: string, timeout?: number): Promise<void> {
    await this.page.locator(selector).filter({ visible: true }).first().waitFor({ state: "hidden", timeout });
  }

  async seeStatus(label: RegExp): Promise<void> {
    await this.page.locator(".statusbar").getByRole("button", { name: label }).waitFor();
  }

  async command(title: string): Promise<void> {
    await this.pick(`>${title}`, title);
  }

  async open(file: string): Promise<void> {
    await this.pick(file, path.basename(file));
    await this.see(".tab.active", path.basename(file));
  }

  async goTo(line: number, column: number): Promise<void> {
    await this.pick(`:${line}:${column}`, `line ${line}`);
    await this.see(".statusbar-item", `Ln ${line}, Col ${column}`);
  }

  hover(text: RegExp): Promise<Locator> {
    return this.ask(["Control+k", "Control+i"], ".monaco-hover", text);
  }

  listFixes(first: string): Promise<Locator> {
    return this.ask(["Control+."], ".action-widget .monaco-list-row.focused", first);
  }

  get graph(): Locator {
    return this.webviewOf("leaflint.leaflint");
  }

  get auditPage(): Locator {
    return this.webviewOf("leaflint.leaflint");
  }

  /** From now on, notes each mark that appears, and each text that an item has. Gives what asks for the counts. */
  async watch(marks: string, item: string): Promise<() => Promise<unknown>> {
    await this.page.evaluate(`{
      const seen = (window.seenByTest = { marks: new Set(), texts: new Set() });
      const note = () => {
        for (const mark of document.querySelectorAll(${JSON.stringify(marks)})) seen.marks.add(mark);
        const item = document.querySelector(${JSON.stringify(item)});
        seen.texts.add(item.textContent + item.getAttribute("aria-label"));
      };
      note();
      new MutationObserver(note).observe(document.body, { subtree: true, childList: true, attributes: true });
    }`);
    return () => this.page.evaluate("({ marks: seenByTest.marks.size, texts: seenByTest.texts.size })");
  }

  get extensionPage(): Locator {
    return this.page.frameLocator("iframe.webview.ready").frameLocator("#active-frame").locator("body");
  }

  get markdownPreview(): Locator {
    return this.webviewOf("vscode.markdown-language-features");
  }

  /** Presses keys that ask the server, until its answer shows: the editor does not ask again by itself. */
  private ask(keys: string[], selector: string, text: string | RegExp): Promise<Locator> {
    return retry(async () => {
      for (const key of keys) await this.page.keyboard.press(key);
      return this.see(selector, text, 10_000);
    });
  }

  private webviewOf(extension: string): Locator {
    const outer = this.page.frameLocator(`iframe.webview.ready[src*="extensionId=${extension}"]`);
    return outer.frameLocator("#active-frame").locator("body");
  }

  private async pick(query: string, row: string): Promise<void> {
    // The box closes when something else takes the focus, as an editor or a terminal does when it has loaded.
    await retry(async () => {
      await this.page.keyboard.press("F1");
      await this.page.locator(".quick-input-widget input").fill(query, { timeout: 5000 });
      const match = await this.see(".quick-input-list .monaco-list-row", row, 5000);
      // Patient, because a click that timed out may still have landed, and some commands toggle.
      await match.click({ timeout: 20_000 });
    });
  }

  private packStandIn(name: string): string {
    const file = path.join(this.root, `${name}.vsix`);
    const flags = ["--no-dependencies", "--allow-missing-repository", "--skip-license", "--out", file];
    execFileSync(path.join(EXTENSION, "node_modules/.bin/vsce"), ["package", ...flags], {
      cwd: path.join(__dirname, `${name}-stand-in`),
    });
    return file;
  }
}

export async function retry<T>(attempt: () => T | Promise<T>): Promise<T> {
  const deadline = Date.now() + patienceMs;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(200);
    }
  }
}

function program(name: string): string {
  const [found] = locate(name, process.env.PATH ?? "");
  if (!found) throw new Error(`${name} is not on PATH; scripts/test-editors sets it up`);
  return found;
}

async function listeningAddress(output: NodeJS.ReadableStream): Promise<string> {
  const lines: string[] = [];
  for await (const line of createInterface(output)) {
    const address = /listening on (http:\S+)/.exec(line)?.[1];
    if (address) {
      setImmediate(() => output.resume());
      return address;
    }
    lines.push(line);
  }
  throw new Error(`code-server did not start:\n${lines.join("\n")}`);
}
