"""How soon the server answers an edit, beside the released commit. It reads /proc, so it needs Linux.

Usage: python -m scripts.bench_editor [--edits 20]     keystrokes in a script of 1,000 lines, all at top level
       python -m scripts.bench_editor --clones FOLDER  new faults and comments in real scripts
       python -m scripts.bench_editor --clones FOLDER --grad  a new `print(loss.grad)` after a real backward
"""

from __future__ import annotations

import argparse
import ast
import asyncio
import gc
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

from scripts import beside_release
from scripts.bench_session import FAULT, HEADER
from scripts.yardstick.seeding import planted_in

# An experiment, as in a notebook that was saved as a script.
RELEASE = "015e7bd"
"""The last that had no quick answer."""
EXPERIMENT = """
model{n} = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 10))
optimizer{n} = torch.optim.Adam(model{n}.parameters(), lr=1e-3)
data{n} = torch.utils.data.TensorDataset(torch.randn(256, 20), torch.randint(10, (256,)))
loader{n} = torch.utils.data.DataLoader(data{n}, batch_size=32, shuffle=True)
history{n} = []
for epoch in range(30):
    model{n}.train()
    total = 0.0
    for inputs, labels in loader{n}:
        optimizer{n}.zero_grad()
        logits = model{n}(inputs * 0.5)
        loss = F.cross_entropy(logits, labels) + 0.01 * logits.pow(2).mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model{n}.parameters(), 1.0)
        optimizer{n}.step()
        total += loss.item()
    model{n}.eval()
    with torch.no_grad():
        hits = 0
        for inputs, labels in loader{n}:
            hits += (model{n}(inputs).argmax(1) == labels).sum().item()
    history{n}.append((total / 8, hits / 256))
print(history{n}[-1])
"""
# Longer than the pause after which the server starts its background work.
_IDLE = 0.25
# The release works on in the background for minutes on some scripts. It gets so many seconds of processor time.
_PATIENCE = 10
_FAULTS_IN_A_SCRIPT = 4
# As in `loss.backward()`, `scaler.scale(loss).backward()` and `accelerator.backward(loss)`.
_BACKWARD = re.compile(
    r"^(?P<indent>[ \t]*)(?:[\w.]+\.(?:scale|backward)\()?(?P<loss>\w*loss\w*)(?:\)?\.backward\(\)|\))\n", re.MULTILINE
)

Diagnostics = Sequence[types.Diagnostic]


@dataclass(frozen=True)
class Moment:
    """Seconds on the clock, and of the server's processor time."""

    wall: float
    processor: float

    def __sub__(self, other: Moment) -> Moment:
        return Moment(self.wall - other.wall, self.processor - other.processor)


@dataclass(frozen=True)
class Answer:
    publications: list[tuple[Moment, Diagnostics]]
    """For the version that an edit made, each with the time since the edit."""
    cost: float
    """Processor seconds until the server was idle again."""

    def first(self, holds: Callable[[Diagnostics], bool] = lambda _: True) -> Moment | None:
        return next((moment for moment, found in self.publications if holds(found)), None)


class Editor:
    """One server, with one open file."""

    def __init__(self, path: Path) -> None:
        self._client, self._uri, self._version = LanguageClient("bench", "1"), path.as_uri(), 0
        self._published: list[tuple[Moment, Diagnostics]] = []
        self._client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: self._receive(params))
        for method in (types.WINDOW_LOG_MESSAGE, types.CLIENT_REGISTER_CAPABILITY):
            self._client.feature(method)(lambda params: None)

    async def open(self, root: Path, text: str, environment: Mapping[str, str]) -> Answer:
        await self._client.start_io(sys.executable, "-m", "leaflint", "server", env=environment)
        watches = types.DidChangeWatchedFilesClientCapabilities(dynamic_registration=True)
        capabilities = types.ClientCapabilities(types.WorkspaceClientCapabilities(did_change_watched_files=watches))
        await self._client.initialize_async(types.InitializeParams(capabilities, root_uri=root.as_uri()))
        self._client.initialized(types.InitializedParams())
        opened = types.DidOpenTextDocumentParams(types.TextDocumentItem(self._uri, "python", 0, text))
        return await self._answer_to(lambda: self._client.text_document_did_open(opened))

    async def edit(self, text: str) -> Answer:
        self._version += 1
        document = types.VersionedTextDocumentIdentifier(self._version, self._uri)
        change = types.DidChangeTextDocumentParams(document, [types.TextDocumentContentChangeWholeDocument(text)])
        return await self._answer_to(lambda: self._client.text_document_did_change(change))

    async def close(self) -> None:
        await self._client.shutdown_async(None)
        self._client.exit(None)
        await self._client.stop()  # type: ignore[no-untyped-call]

    def _receive(self, params: types.PublishDiagnosticsParams) -> None:
        if (params.uri, params.version) == (self._uri, self._version):
            self._published.append((self._now(), params.diagnostics))

    async def _answer_to(self, send: Callable[[], None]) -> Answer:
        self._published, start = [], self._now()
        send()
        busy = start
        while not self._published or (time.perf_counter() - busy.wall < _IDLE and (busy - start).processor < _PATIENCE):
            await asyncio.sleep(0.02)
            is_running = any(line.rpartition(")")[2].split()[0] == "R" for line in self._of_threads("stat"))
            if (now := self._now()).processor - busy.processor > 0.001 or is_running:
                busy = now
        return Answer([(moment - start, found) for moment, found in self._published], (self._now() - start).processor)

    def _now(self) -> Moment:
        return Moment(time.perf_counter(), sum(int(line.split()[0]) for line in self._of_threads("schedstat")) / 1e9)

    def _of_threads(self, name: str) -> list[str]:
        assert self._client._server is not None
        return [path.read_text() for path in Path(f"/proc/{self._client._server.pid}/task").glob(f"*/{name}")]


def top_level_script(lines: int) -> str:
    return HEADER + "".join(EXPERIMENT.format(n=n) for n in range(-(-lines // EXPERIMENT.count("\n")))) + FAULT


def parse_seconds(text: str) -> float:
    """The median of several, in processor time and with the collector off."""
    samples = []
    gc.disable()
    for _ in range(9):
        started = time.process_time()
        ast.parse(text)
        samples.append(time.process_time() - started)
    gc.enable()
    return statistics.median(samples)


async def keystrokes(root: Path, environments: Mapping[str, Mapping[str, str]], edits: int) -> None:
    """Each keystroke adds a digit to a number, so it changes the tree."""
    text, path = top_level_script(1000), root / "script.py"
    path.write_text(text, encoding="utf-8")
    editors = {name: Editor(path) for name in environments}
    answers: dict[str, list[Answer]] = {name: [] for name in editors}
    for name, editor in editors.items():
        await editor.open(root, text, environments[name])
    numbers = [node for node in ast.walk(ast.parse(text)) if isinstance(getattr(node, "value", None), float)]
    lines, parses = text.split("\n"), []
    for number in random.Random(0).sample([node for node in numbers if isinstance(node, ast.Constant)], edits):
        line, end = lines[number.lineno - 1], number.end_col_offset
        lines[number.lineno - 1] = f"{line[:end]}1{line[end:]}"
        parses.append(parse_seconds(text))
        for name, editor in editors.items():
            answers[name].append(await editor.edit("\n".join(lines)))
    parse = statistics.median(parses)
    print(f"{len(lines)} lines, ast.parse {parse * 1000:.1f} ms. From a keystroke, as a multiple of that:")
    print("| median, p95, worst | first diagnostics | in processor time | processor time until idle |")
    print("|---|---|---|---|")
    for name, editor in editors.items():
        await editor.close()
        firsts = [answer.publications[0][0] for answer in answers[name]]
        columns = [m.wall for m in firsts], [m.processor for m in firsts], [answer.cost for answer in answers[name]]
        print(f"| {name} | {' | '.join(spread([each / parse for each in column]) for column in columns)} |")


def spread(samples: list[float]) -> str:
    p95 = statistics.quantiles(samples, n=20, method="inclusive")[-1]
    return f"{statistics.median(samples):.1f}, {p95:.1f}, {max(samples):.1f}"


@dataclass
class Session:
    """What one server made of one real script."""

    comment: float
    faults: list[Moment | None]
    taken_back: int
    """Codes of a first publication that the last one for the same version did not have."""


@dataclass(frozen=True)
class Script:
    tree: Path
    path: str
    faulty_texts: list[str]


def with_planted_mistakes(options: argparse.Namespace) -> Iterator[Script]:
    """In each project, the file that takes most of the yardstick's mistakes."""
    for tree in beside_release.projects(options):
        if planted := planted_in(beside_release.store_of(options), tree, 1):
            name = statistics.mode(seed.path for seed in planted)
            yield Script(tree, name, [seed.text for seed in planted if seed.path == name][:_FAULTS_IN_A_SCRIPT])


def with_a_grad_read(options: argparse.Namespace) -> Iterator[Script]:
    """In each project of the wild corpus, the longest file with a `loss.backward()`."""
    for tree in beside_release.projects(options, "wild"):
        texts = {path: path.read_text(encoding="utf-8-sig", errors="replace") for path in sorted(tree.rglob("*.py"))}
        if training := [path for path, text in texts.items() if _BACKWARD.search(text)]:
            path = max(training, key=lambda each: len(texts[each]))
            faulty = _BACKWARD.sub(r"\g<0>\g<indent>print(\g<loss>.grad)\n", texts[path], count=1)
            yield Script(tree, path.relative_to(tree).as_posix(), [faulty])


async def session(script: Script, environment: Mapping[str, str]) -> Session:
    path = script.tree / script.path
    text, editor = path.read_text(encoding="utf-8-sig", errors="replace"), Editor(path)
    usual = {found.code for found in (await editor.open(script.tree, text, environment)).publications[-1][1]}

    def has_new_fault(diagnostics: Diagnostics) -> bool:
        return any(each.code not in usual and each.severity != types.DiagnosticSeverity.Hint for each in diagnostics)

    result = Session((await editor.edit(f"# A comment.\n{text}")).cost, [], 0)
    for faulty in script.faulty_texts:
        for version in (text, faulty):
            answer = await editor.edit(version)
            first, last = ({each.code for each in answer.publications[at][1]} for at in (0, -1))
            result.taken_back += len(first - last)
        result.faults.append(answer.first(has_new_fault) if has_new_fault(answer.publications[-1][1]) else None)
    await editor.close()
    return result


async def real_scripts(scripts: Iterable[Script], environments: Mapping[str, Mapping[str, str]]) -> None:
    comments, taken_back = [], 0
    faults: list[tuple[Moment | None, Moment | None]] = []
    print(f"| script | a comment, ms: {RELEASE} | now | new faults, ms: {RELEASE} | now |\n|---|---|---|---|---|")
    for script in scripts:
        old, new = [await session(script, environment) for environment in environments.values()]
        comments.append(new.comment / old.comment)
        faults += zip(old.faults, new.faults, strict=True)
        taken_back += new.taken_back
        shown = (" ".join(f"{m.processor * 1000:.0f}" if m else "-" for m in own.faults) for own in (old, new))
        name = f"{script.tree.name.partition('@')[0]} {script.path}"
        print(f"| {' | '.join([name, *(f'{own.comment * 1000:.0f}' for own in (old, new)), *shown])} |", flush=True)
    both = [(was.processor, now.processor) for was, now in faults if was and now]
    if not both:
        raise SystemExit("no script has a fault that both versions show")
    sooner = [was / now for was, now in both]
    waits = [now.processor * 1000 for _, now in faults if now]
    print("\n| in processor time | median | worst |\n|---|---|---|")
    print(f"| A comment, as a share of {RELEASE}'s time | {statistics.median(comments):.3f} | {max(comments):.3f} |")
    print(f"| A fault that both show, times sooner | {statistics.median(sooner):.1f} | {min(sooner):.1f} |")
    print(f"| Until a fault shows now, ms | {statistics.median(waits):.0f} | {max(waits):.0f} |")
    lost, gained = sum(bool(was and not now) for was, now in faults), len(waits) - len(both)
    print(f"\nOf {len(faults)} faults, both show {len(both)}, only {RELEASE} {lost}, and only this tree {gained}.")
    print(f"{taken_back} quick diagnostics were taken back.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--edits", type=int, default=20, help="keystrokes in the generated script")
    parser.add_argument("--grad", action="store_true", help="with --clones: the fault is `print(loss.grad)`")
    beside_release.add_options(parser)
    options = parser.parse_args()
    if not 2 <= options.edits <= 200 or options.every < 1:
        parser.error("it needs 2 to 200 edits, and --every 1 or more")
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as root:
        environments = beside_release.environments(Path(scratch), RELEASE)
        if options.clones:
            scripts = with_a_grad_read(options) if options.grad else with_planted_mistakes(options)
            asyncio.run(real_scripts(scripts, environments))
        else:
            asyncio.run(keystrokes(Path(root), environments, options.edits))


if __name__ == "__main__":
    main()
