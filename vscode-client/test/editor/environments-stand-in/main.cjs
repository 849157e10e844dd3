const vscode = require("vscode");

exports.activate = () => ({
  onDidChangeEnvironment: (listener) =>
    vscode.workspace.onDidChangeConfiguration((event) => event.affectsConfiguration("standIn") && listener({})),
  async getEnvironment(scope) {
    const executable = vscode.workspace.getConfiguration("standIn", scope).get("python");
    return executable ? { execInfo: { run: { executable } } } : undefined;
  },
});
