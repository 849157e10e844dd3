"""After `--steps`, every file is as it was. Most of these programs need no torch to show that."""

import os
import random
import shutil
import signal
import sqlite3
import sys
import tempfile
from pathlib import Path

import pytest

from leaflint.debug import processes
from leaflint.debug.protection.vault import vaults_folder
from tests.debug.audits import TRAIN_BY_HAND, audit, contents, copy_input, finish, start, wait_until

WITHOUT_THE_KERNEL = [
    sys.executable,
    "-c",
    "from leaflint.debug.protection import syscalls; syscalls.MACHINES.clear(); "
    "from leaflint.cli.main import main; raise SystemExit(main())",
]
SHELL = {
    "redirect": "echo new > best.pt; test $(cat best.pt) = new",
    "append": "echo more >> best.pt; test $(wc -l < best.pt) = 2",
    "write in place": "printf X | dd of=best.pt conv=notrunc status=none; grep -q '^X' best.pt",
    "truncate": "truncate -s 1 best.pt; : > empty; echo filled > empty",
    "copy over": "cp -p last.pt best.pt; cp -r runs copy",
    "edit by renaming": "sed -i s/best/worst/ best.pt",
    "rotate": "mv best.pt last.pt; echo new > best.pt; echo more >> last.pt",
    "swap": "mv best.pt x; mv last.pt best.pt; mv x last.pt",
    "remove": "rm -r runs best.pt latest; mkdir -p runs/1; echo new > runs/1/model.pt",
    "through a link": "echo new > latest/model.pt; echo new > link.pt; ln -sfn 2 latest",
    "through a hard link": "echo new >> twin.pt; ln last.pt third.pt; echo new > third.pt",
    "through a new hard link": "echo 1 > best.pt; ln best.pt new.pt; sleep 1; echo 2 >> new.pt",
    "through a dangling link": "ln -s made.pt dangling; echo new > dangling",
    "outside": "echo new > ../outside/far.pt; cd ../outside; rm far.pt; echo new > near.pt",
    "rename a folder": "mv runs old; mkdir -p runs/1; echo new | tee runs/1/model.pt old/1/model.pt; rm -r old/2",
    "replace a folder": "mkdir next; echo new > next/model.pt; rm -r runs/1; mv next runs/1; echo 1 >> runs/1/model.pt",
    "fail to rename a folder": "! mv -T runs/1 runs/2; rm -r runs/1",
    "file for folder": "rm -r runs; echo new > runs; rm best.pt; mkdir best.pt; echo new > best.pt/part",
    "link for folder": "mkdir next; echo new > next/model.pt; rm -r next; ln -s runs/1 next",
    "detached": "env -i setsid sh -c ': > best.pt; sleep 600' & while [ -s best.pt ]; do sleep .1; done; exit 4",
    "killed": "echo new > best.pt; kill -9 $$",
    "odd names": "echo new > \"$(printf 'a\\n\\033[2J\\377')\"; echo new > $(printf %0250d 0)",
}
PYTHON = """\
import mmap, os, pathlib, shutil, sqlite3
open("best.pt", "a").write("more")
assert open("best.pt").read() == "best.pt\\nmore"
with open("last.pt", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    mapped[:1] = b"X"
pathlib.Path("next").write_text("new")
os.replace("next", "twin.pt")
shutil.copytree("runs", "copy")
os.rename("runs/2", "runs/3")
shutil.rmtree("runs")
database = sqlite3.connect("study.db")
database.execute("insert into trials values (2)")
database.commit()
"""
NATIVE = """\
import h5py, numpy, safetensors.torch
try:
    train()
finally:
    torch.save(torch.ones(1), "best.pt")
    assert torch.load("best.pt") == 1
    safetensors.torch.save_file({"w": torch.ones(1)}, "last.pt")
    h5py.File("runs/1/model.pt", "w").close()
    numpy.ones(1).tofile("runs/2/model.pt")
    torch.save(torch.ones(1), "runs/step-3.pt")
    print("saved")
"""
WAITING = "echo new > best.pt; rm -r runs; echo new > step-3.pt; echo ready; read line"


@pytest.fixture(autouse=True)
def own_vaults(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture
def job(tmp_path):
    """A folder with the files of an earlier run."""
    folder = tmp_path / "tree" / "job"
    for name in ("best.pt", "last.pt", "runs/1/model.pt", "runs/2/model.pt", "../outside/far.pt"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name + "\n")
    (folder / "empty").touch()
    (folder / "latest").symlink_to("runs/1")
    (folder / "link.pt").symlink_to("last.pt")
    (folder / "twin.pt").hardlink_to(folder / "best.pt")
    (folder / "runs" / "2").chmod(0o750)
    with sqlite3.connect(folder / "study.db") as database:
        database.execute("create table trials (number)")
    return folder


def everything(job):
    return contents(job), contents(job.parent / "outside")


def shell(job, script, *options):
    return start(job, "--steps", "3", *options, "sh", "-ec", script)


def waiting(job, script=WAITING):
    process = shell(job, script)
    assert process.stdout.readline() == "ready\n"
    return process


def go_on(job, process):
    process.stdin.write("\n")
    return finish(job, process)


@pytest.mark.parametrize("kind", SHELL)
def test_what_other_programs_do_is_undone(kind, job):
    before = everything(job)
    done = finish(job, shell(job, SHELL[kind]))
    assert done.status == {"detached": 4, "killed": -signal.SIGKILL}.get(kind, 0), done.stderr
    assert everything(job) == before and (job / "twin.pt").samefile(job / "best.pt")
    assert done.summary["files"]["protected"] or done.summary["files"]["created"] or kind == "link for folder"
    assert done.summary["notes"] == [] and "\033" not in done.stderr


@pytest.mark.parametrize("seed", range(4))
def test_random_changes_are_undone(seed, job):
    choose = random.Random(seed).choice
    names = ["best.pt", "last.pt", "twin.pt", "link.pt", "empty", "latest", "runs", "runs/1", "runs/2", "new", "new/1"]
    names += [f"{name}/model.pt" for name in ("runs/1", "runs/2", "new", "new/1", "latest")]
    verbs = ["echo 1 > {}", "echo 2 >> {}", "rm -r {}", "mkdir -p {}", "mv -T {} {}", "mv {} {}", "ln -f {} {}"]
    verbs += ["ln -sfn $PWD/{} {}", "cp -r {} {}"]
    script = "; ".join(choose(verbs).format(choose(names), choose(names)) for _ in range(80))
    before = everything(job)
    finish(job, shell(job, f"set +e; {script}"))
    assert everything(job) == before


@pytest.mark.parametrize("options", [{}, {"leaflint": WITHOUT_THE_KERNEL}], ids=["kernel", "announced"])
def test_what_python_and_its_native_writers_do_is_undone(options, job):
    (job / "plain.py").write_text(PYTHON)
    (job / "native.py").write_text(TRAIN_BY_HAND + NATIVE)
    before = everything(job)
    plain = audit(job, "--steps", "3", "plain.py", **options)
    assert plain.status == 0 and everything(job) == before
    assert {"best.pt", "last.pt", "twin.pt", "runs/1/model.pt", "study.db"} < set(plain.summary["files"]["protected"])
    native = audit(job, "--steps", "3", "native.py", **options)
    assert (native.status, native.stdout) == (0, "saved\n") and everything(job) == before
    assert native.summary["files"]["created"] == ["runs/step-3.pt"]
    assert "  protected: best.pt, last.pt, runs/1/model.pt, runs/2/model.pt\n  created: runs/step-3.pt" in native.stderr
    assert len(list(Path(native.summary["files"]["kept_in"]).iterdir())) == 5
    assert ("only from Python code" in native.stderr) == bool(options)


@pytest.mark.parametrize(("script", "checkpoint"), [("final.py", "model.pt"), ("best.py", "best.pt")])
def test_a_trained_checkpoint_outlives_an_audit(script, checkpoint, job):
    copy_input("steps-overwrites-checkpoint", job)
    (job / checkpoint).write_text("trained")
    done = audit(job, "--steps", "3", script)
    assert (done.status, done.summary["verdict"], done.summary["files"]["protected"]) == (0, "pass", [checkpoint])
    assert (job / checkpoint).read_text() == "trained"


def test_kept_writes_stand_and_trackers_stay_on(job, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://tracker.invalid")
    script = "echo $WANDB_MODE $MLFLOW_TRACKING_URI | tee best.pt"
    assert finish(job, shell(job, script)).stdout.startswith("disabled file://")
    assert finish(job, shell(job, script, "--keep-writes")).stdout == "online https://tracker.invalid\n"
    assert (job / "best.pt").read_text() == "online https://tracker.invalid\n"


def test_an_original_is_never_copied_to_be_replaced_and_keeps_its_inode(job):
    with (job / "best.pt").open("r+b") as file:
        file.truncate(2**43)
    inode = (job / "best.pt").stat().st_ino
    assert finish(job, shell(job, "echo new > best.pt")).status == 0
    assert "no room for the copy" in finish(job, shell(job, "echo more >> best.pt")).stderr
    status = (job / "best.pt").stat()
    assert (status.st_ino, status.st_size) == (inode, 2**43)


def test_caches_stay_but_lose_nothing(job, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(job / "hf"))
    (job / "hf" / "hub").mkdir(parents=True)
    (job / "hf" / "hub" / "old").write_text("old")
    done = finish(job, shell(job, "cd hf/hub; echo 1 > part; echo 2 >> part; mv part whole; rm old"))
    assert {path.name: path.read_text() for path in (job / "hf" / "hub").iterdir()} == {"old": "old", "whole": "1\n2\n"}
    assert done.summary["files"]["created"] == []


def test_on_another_file_system():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as top:
        job = Path(top, "job")
        (job / "runs").mkdir(parents=True)
        (job / "best.pt").write_text("trained")
        before = contents(job)
        done = finish(job, shell(job, "echo new > best.pt; rm -r runs; echo new > step-3.pt"))
        kept = Path(done.summary["files"]["kept_in"])
        assert contents(job) == before and kept.stat().st_dev == job.stat().st_dev
        shutil.rmtree(kept.parent)


def test_without_privileges(job):
    """As root, the child gives up all capabilities: it then needs the permissions that any user needs."""
    drop = "import ctypes, os, sys; [ctypes.CDLL(None).prctl(24, one, 0, 0, 0) for one in range(64)]; "
    leaflint = [
        sys.executable,
        "-c",
        drop + "os.execv(sys.executable, [sys.executable, '-m', 'leaflint', *sys.argv[1:]])",
    ]
    (job / "runs" / "1").chmod(0o555)
    (job / "last.pt").chmod(0o444)
    before = everything(job)
    script = "echo new > runs/1/model.pt; ! (echo new > last.pt); rm -f last.pt; grep NoNewPrivs /proc/self/status"
    done = audit(job, "--steps", "3", "sh", "-ec", script, leaflint=leaflint)
    assert (done.status, done.stdout.split()) == (0, ["NoNewPrivs:", "1"]) and everything(job) == before


def test_another_job_is_left_alone(job):
    with (job / "last.pt").open("a", buffering=1) as open_log:
        process = waiting(job, "mkdir made; echo new | tee best.pt last.pt > made/a; echo ready; read line")
        open_log.write("theirs\n")
    for name in ("theirs.pt", "made/theirs.pt", "runs/1/model.pt"):
        (job / name).write_text("theirs")
    (job / "runs" / "2" / "model.pt").unlink()
    wait_until(lambda: sum('"left"' in line for log in vaults_folder().glob("*/*.jsonl") for line in log.open()) == 4)
    (job / "best.pt").write_text("theirs")
    done = go_on(job, process)
    assert {(job / name).read_text() for name in ("theirs.pt", "made/theirs.pt", "runs/1/model.pt", "best.pt")} == {
        "theirs"
    }
    assert (job / "last.pt").read_text() == "last.pt\ntheirs\n"
    assert not (job / "made" / "a").exists() and not (job / "runs" / "2" / "model.pt").exists()
    (note,) = done.summary["notes"]
    assert Path(note.partition("its original is ")[2]).read_text() == "best.pt\n"


def test_two_audits_of_one_folder_end_in_the_wrong_order(job):
    before = everything(job)
    first, second = waiting(job), waiting(job, "echo second | tee best.pt step-3.pt >&2; echo ready; read line")
    first.stdin.write("\n")
    first.stdin.flush()
    wait_until(lambda: len(processes.descendants([first.pid])) <= 3)  # Itself, its witness and its watchdog.
    assert go_on(job, second).status == finish(job, first).status == 0
    assert everything(job) == before


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGKILL)]
)
def test_a_signal_to_leaflint_loses_nothing(send, number, job):
    before = everything(job)
    process = waiting(job, f"setsid sleep 600 & {WAITING}")
    family = processes.descendants([process.pid])
    send(process.pid, number)
    process.wait()
    done = finish(job, process)
    assert (done.status, done.summary["verdict"]) == (-number, "inconclusive")
    assert everything(job) == before and "protected: best.pt" in done.stderr
    wait_until(lambda: not processes.descendants(family))


def test_the_next_run_undoes_an_audit_that_was_killed_with_its_watchdog(job):
    before = contents(job)
    process = waiting(job, f"echo new > last.pt; {WAITING}")
    processes.end_all([process.pid])
    finish(job, process)
    assert (job / "best.pt").read_text() == "new\n"
    (job / "last.pt").write_text("trained since")
    os.utime(job / "last.pt", (0, (job / "last.pt").stat().st_mtime + 60))
    before["last.pt"] = contents(job)["last.pt"]
    assert "an earlier audit was killed" in audit(job, "true").stderr
    assert contents(job) == before


@pytest.mark.parametrize("script", ['rm best.pt; rm -rf "$XDG_STATE_HOME"', "exec 3< best.pt; echo new > /dev/fd/3"])
def test_a_change_that_cannot_be_undone_is_refused(script, job):
    done = finish(job, shell(job, script))
    assert done.status != 0 and (job / "best.pt").read_text() == "best.pt\n"
    assert "the program was kept from changing" in done.stderr


def test_only_the_programs_old_writes_are_cleaned_up(job):
    kept = Path(finish(job, shell(job, "echo new > step-3.pt")).summary["files"]["kept_in"])
    audit(job, "true")
    assert [path.read_text() for path in kept.iterdir()] == ["new\n"]
    os.utime(kept.parent / "undone.jsonl", (0, 0))
    audit(job, "true")
    assert list(vaults_folder().iterdir()) == []
