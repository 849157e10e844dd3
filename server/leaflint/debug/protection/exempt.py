"""The places whose new files are no part of a job's results."""

from __future__ import annotations

import os
import re
from pathlib import Path

from leaflint.project.types.store import cache_folder

# `~/.cache` as a whole will not do: some projects keep their checkpoints there.
_IN_CACHE_HOME = ("huggingface", "torch", "torch_extensions", "pip", "uv", "matplotlib", "fontconfig", "wandb")
_IN_HOME = (".triton", ".nv", ".ipython", ".jupyter", ".config/matplotlib", ".local/share/jupyter")
_BY_VARIABLE = {
    "HF_HOME": ("hub", "datasets", "modules", "xet"),
    "TORCH_HOME": ("hub",),
    **dict.fromkeys(("HF_HUB_CACHE", "HF_DATASETS_CACHE", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), ("",)),
    **dict.fromkeys(("TORCH_EXTENSIONS_DIR", "PYTHONPYCACHEPREFIX", "IPYTHONDIR"), ("",)),
}
_CACHE_BY_NAME = re.compile(r"[/\\](__pycache__|\.pytest_cache|torchinductor_[^/\\]*)([/\\]|$)")
_SCRATCH = re.compile(r"^/dev/shm/[^/]*$|/(pymp-|torchelastic_|torch-shm-dir-)[^/]*(/|$)")
_NO_FILES = re.compile(r"/(proc|sys|dev(?!/shm/))/")


def cache_folders() -> list[str]:
    home = Path(os.path.expanduser("~"))
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    folders = [cache_folder(), *(cache_home / name for name in _IN_CACHE_HOME), *(home / name for name in _IN_HOME)]
    for variable, names in _BY_VARIABLE.items():
        folders += [Path(os.environ[variable], name) for name in names if os.environ.get(variable)]
    return [str(folder) for folder in map(Path.resolve, folders) if not Path.cwd().is_relative_to(folder)]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + os.sep)


def is_cached(path: str, caches: list[str]) -> bool:
    return bool(_CACHE_BY_NAME.search(path)) or any(is_within(path, folder) for folder in caches)


def is_scratch(path: str) -> bool:
    """Shared memory and the like, which processes would have removed if they had been left to end by themselves."""
    return bool(_SCRATCH.search(path))


def is_device(path: str) -> bool:
    return bool(_NO_FILES.match(path))
