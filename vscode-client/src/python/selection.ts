// What the user chose, in our settings and in Microsoft's Python extensions, as far as the workspace's trust allows.
import type { PythonExtension } from "@vscode/python-extension";
import type { PythonEnvironmentApi } from "@vscode/python-environments";
import * as vscode from "vscode";
import { isBareName, isInside, resolveSetting } from "./paths";
import { locate, type Candidate, type Search } from "./search";

/** The Python extension can take long over a first scan, or wait for the user. Checking need not wait with it. */
const PATIENCE_MS = 5000;

export class PythonSelection implements vscode.Disposable {
  private readonly changed = new vscode.EventEmitter<void>();
  /** Fires when the Python extension's choice may have changed. */
  readonly onDidChange = this.changed.event;
  private slow = false;
  private readonly subscriptions: { environments?: vscode.Disposable; python?: vscode.Disposable } = {};

  constructor(private readonly log: vscode.LogOutputChannel) {}

  /** Where to look for the Python that runs the server. */
  async search(): Promise<Search> {
    const folders = vscode.workspace.workspaceFolders?.map((folder) => folder.uri) ?? [undefined];
    const preferred: Candidate[] = [];
    const configured = setting("interpreter", folders[0]);
    if (configured) preferred.push({ command: configured, origin: "the leaflint.interpreter setting" });
    for (const command of new Set(await Promise.all(folders.map((folder) => this.selected(folder))))) {
      if (command) preferred.push({ command, origin: "the Python extension" });
    }
    return { preferred, searchPath: process.env.PATH ?? "", untrustedFolders: untrustedFolders() };
  }

  /** The Python whose packages the code in `folder` imports. Null leaves the choice to the server. */
  async environment(folder: vscode.Uri | undefined): Promise<string | null> {
    const named = setting("python", folder) ?? (await this.selected(folder));
    const python = named && isBareName(named) ? (locate(named, process.env.PATH ?? "")[0] ?? named) : named;
    return python && !isInside(python, untrustedFolders()) ? python : null;
  }

  dispose(): void {
    this.subscriptions.environments?.dispose();
    this.subscriptions.python?.dispose();
    this.changed.dispose();
  }

  private async selected(folder: vscode.Uri | undefined): Promise<string | undefined> {
    // The workspace's settings and files steer that extension's choice.
    if (!vscode.workspace.isTrusted) return undefined;
    const unanswered = (error: unknown) => {
      this.log.warn(`A Python extension named no interpreter: ${String(error)}`);
      return undefined;
    };
    const answer = this.askEnvironmentsExtension(folder)
      .catch(unanswered)
      .then((python) => python ?? this.askPythonExtension(folder))
      .catch(unanswered);
    // Only once: giving up on every slow answer, and asking again when it comes, would never end.
    if (this.slow) return answer;
    return new Promise((resolve) => {
      const timer = setTimeout(() => {
        this.slow = true;
        resolve(undefined);
        void answer.then(() => this.changed.fire());
      }, PATIENCE_MS);
      void answer.then(resolve).finally(() => clearTimeout(timer));
    });
  }

  /** It has no API while `python.useEnvironmentsExtension` turns it off. */
  private async askEnvironmentsExtension(folder: vscode.Uri | undefined): Promise<string | undefined> {
    const extension = vscode.extensions.getExtension<PythonEnvironmentApi | undefined>("ms-python.vscode-python-envs");
    const api = await extension?.activate();
    if (!api) return undefined;
    this.subscriptions.environments ??= api.onDidChangeEnvironment(() => this.changed.fire());
    return (await api.getEnvironment(folder))?.execInfo.run.executable;
  }

  private async askPythonExtension(folder: vscode.Uri | undefined): Promise<string | undefined> {
    const extension = vscode.extensions.getExtension<PythonExtension | undefined>("ms-python.python");
    if (!extension) return undefined;
    const environments = (await extension.activate())?.environments;
    if (!environments) return undefined;
    this.subscriptions.python ??= environments.onDidChangeActiveEnvironmentPath(() => this.changed.fire());
    const environment = await environments.resolveEnvironment(environments.getActiveEnvironmentPath(folder));
    return environment?.executable.uri?.fsPath;
  }
}

/** In an untrusted workspace VS Code gives only the user's own value: see restrictedConfigurations in package.json. */
function setting(name: "interpreter" | "python", folder: vscode.Uri | undefined): string | undefined {
  const value = vscode.workspace.getConfiguration("leaflint", folder).get<unknown>(name);
  return typeof value === "string" ? resolveSetting(value, folder?.fsPath) : undefined;
}

function untrustedFolders(): string[] {
  return vscode.workspace.isTrusted ? [] : (vscode.workspace.workspaceFolders ?? []).map((folder) => folder.uri.fsPath);
}
