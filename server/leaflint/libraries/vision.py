"""The models of torchvision, timm and `torch.hub`. They are made in training mode, pretrained or not."""

from __future__ import annotations

from typing import Final

from leaflint.interpreter.evaluation import calls
from leaflint.interpreter.objects.containers import parts_of
from leaflint.interpreter.state.frames import Call
from leaflint.interpreter.state.values import MISSING, Library, Value
from leaflint.libraries import ready_made
from leaflint.model.descriptions import Base, Body, Description, Inherited
from leaflint.model.unknown.notes import notes_of
from leaflint.model.world import World

_CLASSIFIER: Final = "torchvision.models.Classifier"
_OTHER: Final = "torchvision.models.Model"
"""These two names stand for the classes that give one tensor, and those that may give a list or a dict."""
_CLASSIFIERS: Final = (
    *("alexnet", "convnext", "densenet", "efficientnet", "maxvit", "mnasnet", "mobilenet", "regnet", "resnet"),
    *("resnext", "shufflenet", "squeezenet", "swin", "vgg", "vit_", "wide_resnet"),
)
_OTHERS: Final = (
    *("inception_v3", "googlenet", "fasterrcnn", "maskrcnn", "keypointrcnn", "retinanet", "fcos", "ssd"),
    *("fcn_", "deeplabv3", "lraspp", "r3d", "mc3", "r2plus1d", "raft"),
)
_BLOCKS: Final = ("PatchEmbed", "Mlp", "GluMlp", "SwiGLU", "Attention", "Block")
"""The layers of timm that programs build their own transformers from."""
_DIFFERENTIABLE: Final = (
    *("Normalize", "Resize", "Pad", "GaussianBlur", "Grayscale", "ColorJitter", "CenterCrop", "RandomCrop"),
    *("RandomResizedCrop", "RandomHorizontalFlip", "RandomVerticalFlip"),
)
_HUB_BACKBONES: Final = frozenset(
    f"facebookresearch/{name}" for name in ("dino", "dinov2", "deit", "swav", "barlowtwins", "vicreg", "pytorchvideo")
)


def _torchvision(name: str, w: World, call: Call) -> Value:
    builder = name.rpartition(".")[2]
    if builder.startswith(_CLASSIFIERS) and ".detection." not in name:
        return ready_made.build(w, _CLASSIFIER, call.node, name)
    is_model = builder.startswith(_OTHERS) or builder == "get_model"
    return ready_made.build(w, _OTHER, call.node, name) if is_model else MISSING


def _timm(w: World, call: Call) -> Value:
    gives_one = w.flag(call.get(None, "features_only", False)) is False
    return ready_made.build(w, _CLASSIFIER if gives_one else _OTHER, call.node, "timm.create_model")


def _block(name: str, w: World, call: Call) -> Value:
    return ready_made.build(w, _CLASSIFIER, call.node, name)


def _transform(name: str, w: World, call: Call) -> Value:
    """It has no parameters."""
    kind, parts = name.rpartition(".")[2], parts_of(call.get(0, "transforms"))
    if not kind[:1].isupper():
        return MISSING
    transform = Body("call", "", (Library(name), *call.values()), w.m.site(call.node))
    all_keep_graphs = all(isinstance(each, Body) and notes_of(each).keeps_graphs for each in parts)
    notes_of(transform).keeps_graphs = kind in _DIFFERENTIABLE or (kind == "Compose" and all_keep_graphs)
    transform.holds = calls.opaque(w.m, Library(name), call).holds
    return transform


def _from_hub(w: World, call: Call) -> Value:
    """An entry point may give anything, such as a transform or a pair, so only those of some repositories are known."""
    repository, name = w.m.likely(call.get(0, "repo_or_dir")), w.m.likely(call.get(1, "model"))
    repository = repository.partition(":")[0] if isinstance(repository, str) else ""
    made: Value = MISSING
    if repository == "pytorch/vision" and isinstance(name, str):
        made = _torchvision(f"torchvision.models.{name}", w, call)
    elif repository in _HUB_BACKBONES:
        made = ready_made.build(w, _OTHER, call.node, "torch.hub.load")
    return calls.opaque(w.m, Library("torch.hub.load"), call) if made is MISSING else made


_METHODS: Final[dict[str, Inherited]] = {
    **ready_made.METHODS,
    **dict.fromkeys(("forward_features", "get_intermediate_layers"), ready_made.features),
    "forward_head": ready_made.forward,
    "get_classifier": ready_made.gives_a_part("get_classifier()"),
}
DESCRIPTION: Final = Description(
    dict.fromkeys(("timm.create_model", "timm.models.create_model"), _timm) | {"torch.hub.load": _from_hub},
    families={
        **{f"timm.*.{name}": _block for name in _BLOCKS},
        "timm.*.DropPath": _transform,
        "torchvision.models.*": _torchvision,
        "torchvision.transforms.*": _transform,
    },
    bases=tuple(
        Base(name, is_module=True, methods=_METHODS | {"forward": forward}, attribute=ready_made.attribute)
        for name, forward in ((_CLASSIFIER, ready_made.forward_to_tensor), (_OTHER, ready_made.forward))
    ),
)
