import * as vscode from "vscode";
import type { Location } from "vscode-languageclient";
import { Audits } from "./audit";
import { registerDebugHook } from "./debug/provider";
import { Graphs } from "./graph/command";
import { PythonSelection } from "./python/selection";
import { explainRule } from "./rules";
import { Server } from "./server";
import { Status } from "./status";

let stopServer: (() => Promise<void>) | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const bundle = context.asAbsolutePath("bundled");
  const log = vscode.window.createOutputChannel("leaflint", { log: true });
  const selection = new PythonSelection(log);
  const status = new Status();
  const server = new Server(bundle, selection, status, log);
  const assets = vscode.Uri.joinPath(context.extensionUri, "dist");
  const graphs = new Graphs(server, assets);
  const audits = new Audits(bundle, server, selection);
  const update = () => void server.update();

  context.subscriptions.push(
    log,
    selection,
    status,
    graphs,
    audits,
    registerDebugHook(bundle, server),
    vscode.commands.registerCommand("leaflint.showGraph", () => graphs.showAtCursor()),
    vscode.commands.registerCommand("leaflint.audit", (script?: unknown) => audits.run(script)),
    vscode.commands.registerCommand("leaflint.clearAudit", () => audits.clear()),
    vscode.commands.registerCommand("leaflint.firstSteps", () =>
      vscode.commands.executeCommand("markdown.showPreview", vscode.Uri.joinPath(assets, "first-steps.md")),
    ),
    vscode.commands.registerCommand("leaflint.save", async (uri: vscode.Uri) =>
      (await vscode.workspace.openTextDocument(uri)).save(),
    ),
    vscode.commands.registerCommand("leaflint.reveal", reveal),
    vscode.commands.registerCommand("leaflint.explainRule", () => explainRule(bundle)),
    vscode.commands.registerCommand("leaflint.restart", () => server.restart()),
    vscode.commands.registerCommand("leaflint.showLog", () => log.show()),
    selection.onDidChange(update),
    vscode.workspace.onDidGrantWorkspaceTrust(update),
    vscode.workspace.onDidChangeWorkspaceFolders(update),
    vscode.workspace.onDidChangeConfiguration((event) => {
      if (event.affectsConfiguration("leaflint")) update();
    }),
  );
  stopServer = () => server.stop();
  update();
}

async function reveal({ uri, range: { start } }: Location): Promise<void> {
  const position = new vscode.Position(start.line, start.character);
  await vscode.window.showTextDocument(vscode.Uri.parse(uri), { selection: new vscode.Range(position, position) });
}

export async function deactivate(): Promise<void> {
  await stopServer?.();
}
