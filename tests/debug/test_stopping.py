"""`--steps` ends the whole program, and nothing that follows the training runs."""

import pytest

from tests.debug.audits import TRAIN_BY_HAND, audit, copy_input

ENDINGS = {
    "caught": "try: train()\nexcept BaseException: pass\nprint('went on')\n",
    "caught and kept": "while True:\n    try: train()\n    except BaseException as error: kept = error\n",
    "executor": (
        "from concurrent.futures import ProcessPoolExecutor, wait\n"
        "if __name__ == '__main__':\n"
        "    wait([ProcessPoolExecutor(1).submit(train)])\n"
        "    print('went on', flush=True)\n"
    ),
    "spawned": (
        "if __name__ == '__main__':\n    torch.multiprocessing.spawn(worker, nprocs=1)\n    print('went on')\n"
    ),
    "forked": "import os\nif os.fork(): os.wait()\nelse: train()\nprint('went on')\n",
    "feeding process": (
        "import multiprocessing, time\nmultiprocessing.Process(target=time.sleep, args=(600,)).start()\ntrain()\n"
    ),
}
IN_A_THREAD = """\
import torch
from concurrent.futures import ThreadPoolExecutor
def train():
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
    while True:
        optimizer.step()
        print("step", flush=True)
print(ThreadPoolExecutor().submit(train).exception())
"""


@pytest.mark.parametrize("script", ["pool.py", "feeder.py", "parent.py"])
def test_pools_threads_and_parents(script, tmp_path):
    copy_input("steps-hangs-with-workers", tmp_path)
    done = audit(tmp_path, "--steps", "3", "--strict", script)
    assert (done.status, done.stdout, done.summary["steps"]) == (0, "", 3)
    assert done.stderr.startswith("leaflint: no finding") and done.stderr.endswith("verdict: pass\n")


@pytest.mark.parametrize("kind", ENDINGS)
def test_no_way_around_the_end(kind, tmp_path):
    (tmp_path / "train.py").write_text(TRAIN_BY_HAND + "def worker(rank): train()\n" + ENDINGS[kind])
    done = audit(tmp_path, "--steps", "3", "train.py")
    assert (done.status, done.stdout, done.summary["verdict"], done.summary["steps"]) == (0, "", "pass", 3)


def test_with_kept_writes_the_program_cleans_up_as_at_an_exit(tmp_path):
    log = "import atexit\nlog = open('log', 'w')\natexit.register(log.write, 'at exit')\n"
    (tmp_path / "train.py").write_text(TRAIN_BY_HAND + log + "try: train()\nfinally: log.write('finally, ')\n")
    assert audit(tmp_path, "--steps", "1", "--keep-writes", "train.py").status == 0
    assert (tmp_path / "log").read_text() == "finally, at exit"


def test_a_compiled_step_is_counted_but_does_not_pass(tmp_path):
    copy_input("probe-compiled-step-never-stops", tmp_path)
    done = audit(tmp_path, "--steps", "3", "--strict", "train.py")
    assert (done.status, done.stdout, done.summary["steps"]) == (3, "", 3)
    assert "`torch.compile`" in done.summary["reason"] and "Warning" not in done.stderr


def test_so_is_a_step_in_another_thread(tmp_path):
    (tmp_path / "train.py").write_text(IN_A_THREAD)
    done = audit(tmp_path, "--steps", "3", "--strict", "train.py")
    assert (done.status, done.stdout) == (3, "step\n" * 3) and "outside the main thread" in done.summary["reason"]
