"""Keeps an audit out of the user's experiment tracker, by the variables that each one documents."""

from __future__ import annotations

from pathlib import Path

_OFF = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "CLEARML_OFFLINE_MODE": "1",
}
# They name a run or an experiment that only the user's own server knows.
_MLFLOW_IDS = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID")


def without_trackers(environment: dict[str, str], scratch: str) -> dict[str, str]:
    """MLflow cannot be turned off, so it writes to a scratch folder. Its registered models can still be loaded."""
    mlflow = {"MLFLOW_TRACKING_URI": Path(scratch, "mlruns").as_uri(), "MLFLOW_ALLOW_FILE_STORE": "true"}
    if server := environment.get("MLFLOW_TRACKING_URI"):
        mlflow["MLFLOW_REGISTRY_URI"] = environment.get("MLFLOW_REGISTRY_URI", server)
    return {name: value for name, value in environment.items() if name not in _MLFLOW_IDS} | _OFF | mlflow
