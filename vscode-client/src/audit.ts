// "Audit a run of this file": runs the first training steps under the probe, and has the server learn from the summary.
import { existsSync } from "node:fs";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import * as path from "node:path";
import * as vscode from "vscode";
import { ExecuteCommandRequest } from "vscode-languageclient/node";
import { leaflintArguments } from "./client";
import { executableOf } from "./python/paths";
import type { PythonSelection } from "./python/selection";
import type { Server } from "./server";

interface Summary {
  verdict: "pass" | "fail" | "inconclusive";
  steps: number;
  exit_status: number | null;
}

export class Audits implements vscode.Disposable {
  private page?: vscode.WebviewPanel;

  constructor(
    private readonly bundle: string,
    private readonly server: Server,
    private readonly selection: PythonSelection,
  ) {}

  /** A menu names the script by its URI, and so does a lens that knows it. Otherwise it is the file in front. */
  async run(named?: unknown): Promise<void> {
    const script = named === "ask" ? await pickScript() : scriptFrom(named);
    if (named === "ask" && !script) return;
    const obstacle = await this.attempt(script);
    if (obstacle) void vscode.window.showWarningMessage(obstacle);
  }

  async clear(): Promise<void> {
    this.page?.dispose();
    await this.load();
  }

  dispose(): void {
    this.page?.dispose();
  }

  /** Gives what kept it from showing a result, unless the user has been told. */
  private async attempt(script: vscode.Uri | undefined): Promise<string | undefined> {
    if (!vscode.workspace.isTrusted) return "An audit runs your code, so the workspace must be trusted.";
    if (script?.scheme !== "file") return "Open the saved Python script or notebook to audit.";
    // The files that it imports run as they are saved, too.
    if (!(await vscode.workspace.saveAll(false))) return "An audit runs the saved code, and a file could not be saved.";
    const running = await this.server.required();
    if (!running) return;

    const folder = vscode.workspace.getWorkspaceFolder(script);
    const cwd = folder?.uri.fsPath ?? path.dirname(script.fsPath);
    if ([cwd, script.fsPath].some((name) => name.includes("${"))) {
      return "VS Code would read the `${` in this path as a variable. Rename the file or folder to audit it.";
    }
    const settings = vscode.workspace.getConfiguration("leaflint.audit", script);
    const python = await this.selection.environment(folder?.uri);
    const scratch = await mkdtemp(path.join(tmpdir(), "leaflint-"));
    const [summary, page] = [path.join(scratch, "summary.json"), path.join(scratch, "audit.html")];
    const args = [
      ...leaflintArguments(this.bundle, "run"),
      ...(python ? ["--python", executableOf(python) ?? python] : []),
      ...["--steps", String(settings.get("steps")), "--summary", summary, "--html", page],
      script.fsPath,
      ...(script.path.endsWith(".ipynb") ? [] : settings.get<unknown[]>("arguments", []).map(String)),
    ];
    try {
      const title = `Audit of ${path.basename(script.fsPath)}`;
      await runTask(title, folder, new vscode.ProcessExecution(running.interpreter.executable, args, { cwd }));
      if (!existsSync(summary)) return "The run left no summary. The terminal shows what happened.";
      const outcome = JSON.parse(await readFile(summary, "utf8")) as Summary;
      void tell(outcome, await this.load(summary, cwd));
      if (outcome.steps > 0 && existsSync(page)) this.showPage(title, await readFile(page, "utf8"));
    } finally {
      await rm(scratch, { recursive: true, force: true });
    }
  }

  private async load(...summaryAndFolder: string[]): Promise<Loaded> {
    const client = (await this.server.required())?.client;
    const request = { command: "leaflint.loadReport", arguments: summaryAndFolder };
    const answer: unknown = await client?.sendRequest(ExecuteCommandRequest.type, request);
    return { shown: 0, outdated: 0, ...(answer as object | undefined) };
  }

  /** The page quotes the program's text, so it gets no scripts and no files. */
  private showPage(title: string, html: string): void {
    const beside = { viewColumn: this.page?.viewColumn ?? vscode.ViewColumn.Beside, preserveFocus: true };
    this.page?.dispose();
    const page = vscode.window.createWebviewPanel("leaflint.audit", title, beside, { localResourceRoots: [] });
    page.onDidDispose(() => (this.page = this.page === page ? undefined : this.page));
    page.webview.html = inEditorTheme(html);
    this.page = page;
  }
}

/** A webview's colour scheme may be the browser's, not the theme's, and VS Code gives `code` colours of its own. */
function inEditorTheme(html: string): string {
  const { Dark, HighContrast } = vscode.ColorThemeKind;
  const isDark = [Dark, HighContrast].includes(vscode.window.activeColorTheme.kind);
  const own = `:root { color-scheme: ${isDark ? "dark" : "light"}; } code { color: inherit; background: none; padding: 0; }`;
  return html
    .replace("@media (prefers-color-scheme: dark)", isDark ? "@media all" : "@media not all")
    .replace("</style>", `${own}</style>`);
}

interface Loaded {
  shown: number;
  outdated: number;
}

/** Scripts mostly lie near the top of a project, so those come first. */
async function pickScript(): Promise<vscode.Uri | undefined> {
  const files = await vscode.workspace.findFiles("**/*.{py,ipynb}", "**/{.*,site-packages,node_modules}/**");
  const items = files
    .map((uri) => ({ label: vscode.workspace.asRelativePath(uri), uri, depth: uri.path.split("/").length }))
    .sort((one, other) => one.depth - other.depth || one.label.localeCompare(other.label));
  return (await vscode.window.showQuickPick(items, { placeHolder: "The script that trains this" }))?.uri;
}

function scriptFrom(named: unknown): vscode.Uri | undefined {
  if (typeof named === "string") return vscode.Uri.parse(named);
  if (named instanceof vscode.Uri) return named;
  const document = vscode.window.activeTextEditor?.document;
  return (
    vscode.window.activeNotebookEditor?.notebook.uri ?? (document?.languageId === "python" ? document.uri : undefined)
  );
}

/** The server says why an audit is inconclusive. */
async function tell({ verdict, steps, exit_status }: Summary, { shown, outdated }: Loaded): Promise<void> {
  if (steps === 0 && exit_status !== 0) {
    const message = "The program ended before it trained: see the terminal. Does it need arguments?";
    if (await vscode.window.showWarningMessage(message, "Set arguments")) {
      await vscode.commands.executeCommand("workbench.action.openSettings", "leaflint.audit.arguments");
    }
  } else if (verdict !== "inconclusive" || shown > 0) {
    const parts = [
      `leaflint observed ${shown} finding${shown === 1 ? "" : "s"} in ${steps} training step${steps === 1 ? "" : "s"}.`,
      outdated > 0 ? `It leaves out ${outdated} in code that has changed since.` : "",
      exit_status === 0 ? "" : "The program failed or was stopped: see the terminal.",
    ];
    await vscode.window.showInformationMessage(parts.filter(Boolean).join(" "));
  }
}

/** As a task the program has a terminal, with its input and Ctrl+C, and no shell reads its arguments. */
function runTask(
  name: string,
  folder: vscode.WorkspaceFolder | undefined,
  execution: vscode.ProcessExecution,
): Promise<void> {
  const task = new vscode.Task({ type: "process" }, folder ?? vscode.TaskScope.Workspace, name, "leaflint", execution);
  task.presentationOptions = { clear: true, showReuseMessage: false };
  const isOurs = ({ task: other }: vscode.TaskExecution) => other.source === task.source && other.name === name;
  return new Promise((resolve, reject) => {
    const listener = vscode.tasks.onDidEndTask((event) => {
      if (!isOurs(event.execution)) return;
      listener.dispose();
      resolve();
    });
    vscode.tasks.executeTask(task).then(undefined, (error: unknown) => {
      listener.dispose();
      reject(new Error(`The audit could not start: ${String(error)}`));
    });
  });
}
