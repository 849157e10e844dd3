import pytest

from leaflint.interpreter.state.faults import LOG_VARIABLE


@pytest.fixture(scope="session", autouse=True)
def fault_log(tmp_path_factory):
    """leaflint survives its own faults. This is where it records them, in this process and in those that it starts."""
    path = tmp_path_factory.mktemp("faults") / "log"
    path.touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(LOG_VARIABLE, str(path))
        yield path


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """No test reads or fills the user's cache, or the folder of audits' originals."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LEAFLINT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def take_faults(fault_log):
    """Fails any test that leaves an internal fault. One that provokes a fault calls this to take it off the log."""

    def take():
        text = fault_log.read_text(encoding="utf-8")
        if text:
            fault_log.write_text("")
        return text

    yield take
    if faults := take():
        pytest.fail(f"leaflint had an internal fault:\n{faults}", pytrace=False)
