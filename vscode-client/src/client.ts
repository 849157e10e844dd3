// How the bundled server is started, and what it is told of the user's settings.
import * as vscode from "vscode";
import {
  LanguageClient,
  RevealOutputChannelOn,
  type LanguageClientOptions,
  type StaticFeature,
} from "vscode-languageclient/node";
import type { PythonSelection } from "./python/selection";

const OWN_NOTIFICATIONS: StaticFeature = {
  fillClientCapabilities(capabilities) {
    capabilities.experimental = { leaflintStatus: true, leaflintAudit: true };
  },
  initialize() {},
  getState: () => ({ kind: "static" }),
  clear() {},
};

export interface ServerSettings {
  python: string | null;
  inlayHints: boolean;
  typingPause: unknown;
}

export async function serverSettings(selection: PythonSelection, scope?: vscode.Uri): Promise<ServerSettings> {
  const folder = scope ? vscode.workspace.getWorkspaceFolder(scope) : vscode.workspace.workspaceFolders?.[0];
  const settings = vscode.workspace.getConfiguration("leaflint", folder);
  return {
    python: await selection.environment(folder?.uri),
    inlayHints: settings.get<unknown>("inlayHints") === true,
    typingPause: settings.get<unknown>("typingPause"),
  };
}

/** For a Python that is to run one of the bundled leaflint's commands. */
export function leaflintArguments(bundle: string, command: string): string[] {
  // -I and -S leave only the bundle and the standard library on sys.path: no open folder, PYTHONPATH or .pth file.
  return ["-I", "-S", bundle, command];
}

/** The server reads `pyproject.toml` from disk. So an edit to it is saved at once, and needs a saved file to start from. */
function savingSettings<Action extends vscode.Command | vscode.CodeAction>(action: Action): Action {
  if (!(action instanceof vscode.CodeAction)) return action;
  const settings = action.edit?.entries().find(([uri]) => uri.path.endsWith("/pyproject.toml"))?.[0];
  if (!settings) return action;
  action.command = { title: "Save", command: "leaflint.save", arguments: [settings] };
  if (vscode.workspace.textDocuments.some((open) => open.isDirty && open.uri.toString() === settings.toString())) {
    action.disabled = { reason: "pyproject.toml has unsaved changes" };
  }
  return action;
}

export async function createClient(
  python: string,
  bundle: string,
  selection: PythonSelection,
  log: vscode.LogOutputChannel,
): Promise<LanguageClient> {
  const server = { command: python, args: leaflintArguments(bundle, "server"), options: { cwd: bundle } };
  const options: LanguageClientOptions = {
    documentSelector: [
      { language: "python", scheme: "file" },
      { language: "python", scheme: "untitled" },
      { language: "python", scheme: "vscode-notebook-cell" },
    ],
    outputChannel: log,
    revealOutputChannelOn: RevealOutputChannelOn.Never,
    initializationOptions: await serverSettings(selection),
    middleware: {
      provideCodeActions: async (document, range, context, token, next) =>
        (await next(document, range, context, token))?.map(savingSettings),
      workspace: {
        configuration: ({ items }) =>
          Promise.all(
            items.map(async ({ section, scopeUri }) =>
              section === "leaflint"
                ? serverSettings(selection, scopeUri ? vscode.Uri.parse(scopeUri) : undefined)
                : null,
            ),
          ),
      },
    },
  };
  const client = new LanguageClient("leaflint", "leaflint", server, options);
  client.registerFeature(OWN_NOTIFICATIONS);
  return client;
}
