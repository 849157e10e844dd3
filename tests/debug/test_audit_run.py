"""The options of `leaflint run`, and the audit in each host, as real processes."""

import functools
import json
import os
import signal
import subprocess
import sys

import pytest
from jupyter_client.manager import KernelManager

from tests.debug.client import Editor
from tests.debug.test_run import execute, run

TRAIN = """\
import torch
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
def train(steps, clear=True):
    for step in range(steps):
        if clear: optimizer.zero_grad()
        model(torch.ones(2)).sum().backward()
        optimizer.step()
        print("step", step, flush=True)
"""
UNCLEARED = TRAIN.replace("        if clear: optimizer.zero_grad()\n", "        pass\n")
BACKWARD = 7
COUNTS_SIGNALS = """\
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
signal.alarm(60)
print("ready", flush=True)
while signal.sigwait([signal.SIGINT, signal.SIGUSR1]) == signal.SIGINT:
    print("interrupted", flush=True)
sys.exit(5)
"""


def start(folder, *arguments):
    command = [sys.executable, "-m", "leaflint", "run", *arguments]
    # A test run in the background ignores SIGINT, and its children would too.
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(
        command, cwd=folder, stdout=-1, stderr=-1, text=True, start_new_session=True, preexec_fn=heed
    )


def test_steps_end_a_sound_run_with_its_verdict(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN + "try: train(10**9)\nfinally: print('cleaned up')\n")
    code, stdout, stderr = run(tmp_path, "--steps", "2", "--strict", "train.py")
    assert (code, stdout) == (0, "step 0\nstep 1\ncleaned up\n")
    assert stderr.startswith("leaflint: no finding in 2 training steps with 1 optimizer; 2 of 2 parameters changed\n")
    assert stderr.endswith("  verdict: pass\n")


def test_a_finding_fails_a_strict_run_and_is_reported_as_check_reports_it(tmp_path):
    (tmp_path / "train.py").write_text(UNCLEARED + "import os; os.chdir('/')\ntrain(9)\n")
    code, _, stderr = run(tmp_path, "--strict", "--report", "report.json", "train.py")
    assert code == 1 and stderr.count("= more: ") == 1 and stderr.endswith("  verdict: fail\n")
    assert "+         optimizer.zero_grad()" in stderr
    (observed,) = json.loads((tmp_path / "report.json").read_text())
    (checked,) = json.loads(execute(tmp_path, "-m", "leaflint", "check", "--output-format", "json")[1])
    assert list(observed) == list(checked) and list(observed["related"][0]) == list(checked["related"][0])
    for field in ("code", "severity", "path", "line", "column", "end_line", "end_column", "fixes"):
        assert observed[field] == checked[field]


def test_an_error_is_reported_and_keeps_its_status_while_a_comment_silences_an_audit(tmp_path):
    text = UNCLEARED.replace("backward()", "backward()  # leaflint: ignore[missing-zero-grad]")
    (tmp_path / "train.py").write_text(text + "train(4)\ntorch.ones(1).backward()\n")
    code, _, stderr = run(tmp_path, "--report", "report.json", "train.py")
    assert code == 1 and "missing-zero-grad" not in stderr
    (finding,) = json.loads((tmp_path / "report.json").read_text())
    assert (finding["code"], finding["severity"], finding["line"]) == ("no-graph", "error", 11)


def test_a_killed_program_still_gets_its_report(tmp_path):
    spare = "optimizer.add_param_group({'params': torch.nn.Parameter(torch.ones(1))})\n"
    (tmp_path / "train.py").write_text(TRAIN + spare + "train(5)\nimport os; os.kill(os.getpid(), 9)\n")
    code, _, stderr = run(tmp_path, "--report", "report.json", "train.py")
    assert code == -signal.SIGKILL and stderr.startswith("leaflint: stale-optimizer")
    assert [finding["code"] for finding in json.loads((tmp_path / "report.json").read_text())] == ["stale-optimizer"]


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_a_supervised_program_once(send, tmp_path):
    (tmp_path / "wait.py").write_text(COUNTS_SIGNALS)
    with start(tmp_path, "--strict", "wait.py") as process:
        assert process.stdout.readline() == "ready\n"
        send(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        process.send_signal(signal.SIGUSR1)
        stdout, stderr = process.communicate()
    assert (process.returncode, stdout) == (5, "")
    assert "made no training step" in stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--steps", "0"], "1 or more"),
        (["--steps", "many"], "1 or more"),
        (["--report", "no/such/report.json"], "No such file"),
        (["--report", "."], "folder"),
        (["--report", "train.py"], "it is a program"),
    ],
)
def test_a_bad_value_is_refused_before_the_program_starts(arguments, complaint, tmp_path):
    (tmp_path / "train.py").write_text("print('started')\n")
    code, stdout, stderr = run(tmp_path, *arguments, "train.py")
    assert (code, stdout) == (2, "") and complaint in stderr
    assert (tmp_path / "train.py").read_text() == "print('started')\n"


def test_two_ranks_give_one_finding(tmp_path):
    (tmp_path / "train.py").write_text(UNCLEARED + "train(9)\n")
    launcher = ["torchrun", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    address = ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    code, stdout, stderr = run(tmp_path, "--steps", "3", *launcher, *address, "train.py")
    assert code == 0 and stdout.count("step") == 6
    assert stderr.count("= more: ") == 1 and "leaflint: missing-zero-grad" in stderr


def test_under_pytest_a_finding_names_its_test(tmp_path):
    tests = "def test_sound(): train(3)\ndef test_faulty(): train(3, clear=False)\ndef test_after(): train(3)\n"
    (tmp_path / "test_model.py").write_text(TRAIN + tests)
    code, stdout, stderr = run(tmp_path, "-m", "pytest", "-p", "no:asyncio", "-p", "no:cacheprovider")
    assert code == 0 and "3 passed" in stdout
    assert stderr.count("= more: ") == 1 and "= test: test_model.py::test_faulty" in stderr


def test_in_the_debugger(tmp_path):
    program = tmp_path / "train.py"
    # Making an optimizer imports much more of torch, which is slow under a debugger.
    by_hand = UNCLEARED.replace("torch.optim.SGD(model.parameters(), lr=0.1)", "None")
    program.write_text(by_hand.replace("optimizer.step()", "model.bias.data -= model.bias.grad") + "train(5)\n")
    with Editor([sys.executable, "-m", "leaflint", "dap"]) as editor:
        editor.launch(program, console="internalConsole")
        assert f"{program}:{BACKWARD}: " in editor.wait_for_output("leaflint explain missing-zero-grad")


@pytest.mark.parametrize("is_installed", [True, False])
def test_in_a_real_kernel(is_installed, tmp_path):
    line = run(tmp_path, "--notebook-line")[1]
    first = "%load_ext leaflint" if is_installed else f"import sys; sys.modules['leaflint'] = None\n{line}"
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "kernel"), connection_file=str(tmp_path / "kernel.json"))
    manager.start_kernel(cwd=tmp_path, env={**os.environ, "IPYTHONDIR": str(tmp_path)})
    client = manager.blocking_client()
    client.start_channels()

    def cell(code):
        messages = []
        client.execute_interactive(code, output_hook=lambda message: messages.append(message["content"]), timeout=300)
        return "".join(one["text"] if one.get("name") == "stderr" else one.get("ename", "") for one in messages)

    try:
        client.wait_for_ready(120)
        assert cell(first) == cell(TRAIN) == cell("train(3)") == ""
        said = cell("train(3, clear=False)")
        assert said.startswith("leaflint: missing-zero-grad") and f"Cell In[2]:{BACKWARD}: " in said
        said = cell("gate = model.bias.sigmoid()\ngate += 1\ngate.backward()")
        assert "RuntimeError" in said and "Cell In[5]:2: `add_` changes it here" in said
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
