"""What `traits.py` says of the methods that are outside the op table is what torch does."""

import numpy as np
import pytest
import torch

from leaflint.model.ops import traits
from leaflint.model.ops.opdata import tensor_attributes


def computed():
    return torch.tensor([1.5], requires_grad=True) * 2


@pytest.mark.parametrize("name", sorted(traits.VALUES_WITHOUT_GRAPH))
def test_these_give_the_values_without_the_graph(name):
    found = getattr(computed(), name)
    result = found if name == "data" else found(force=True) if name == "numpy" else found()
    assert not getattr(result, "requires_grad", False)
    assert np.ravel(np.asarray(result)).tolist() == [3.0]


@pytest.mark.parametrize("name", sorted(traits.SAME_VALUES - {"cuda"}))
def test_these_keep_the_values_and_the_graph(name):
    result = getattr(computed(), name)(*[torch.float64] * (name in ("to", "type")))
    assert result.grad_fn is not None
    assert result.item() == 3.0


def test_no_method_that_an_array_has_too_shows_an_object_to_be_a_tensor():
    shared = tensor_attributes() & {name for kind in (np.ndarray, list, dict, set, str) for name in dir(kind)}
    assert [name for name in sorted(shared) if traits.is_only_on_tensors(name) and not name.startswith("__")] == []
    assert traits.is_only_on_tensors("unsqueeze")


def test_the_losses_are_those_that_derive_from_torchs_base_class():
    classes = {name: found for name, found in vars(torch.nn).items() if isinstance(found, type)}
    losses = {name for name, found in classes.items() if issubclass(found, torch.nn.modules.loss._Loss)}
    assert {name for name in classes if traits.is_loss(f"torch.nn.{name}")} == losses
