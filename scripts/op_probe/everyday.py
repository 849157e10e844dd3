"""Samples for ops that torch's test database lacks, or mostly tries in ways that people do not write."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from leaflint.model.ops.optable import Variant
from scripts.op_probe.sample import Sample, call, floats, fractions, indices, mask

ARITHMETIC = "add sub mul truediv floordiv mod pow"
LOGIC = "and or xor lshift rshift"


def binary(whole_numbers: bool = False) -> list[Sample]:
    make = (lambda *shape: indices(*shape) + 1) if whole_numbers else fractions
    shapes = [((3, 4), (3, 4)), ((2, 3, 4), (4,)), ((3, 1), (2, 1, 4)), ((4,), ())]
    samples = [call(make(*left), make(*right)) for left, right in shapes]
    for number in (2,) if whole_numbers else (2, 0.3):
        for tensor in (make(3, 4), make(4)):
            samples.append(Sample((tensor, number), variants=frozenset({Variant.SCALAR})))
            samples.append(Sample((number, tensor), variants=frozenset({Variant.REFLECTED})))
    return samples


def everyday_samples() -> Iterator[tuple[str, list[Sample]]]:
    """Names as the test database spells them, separated by spaces, each group with its samples."""
    yield from _operators()
    yield from _methods()
    yield from _shape_changers()
    yield from _functional()


def _dunders(operators: str) -> str:
    return " ".join(f"__{prefix}{operator}__" for operator in operators.split() for prefix in ("", "r", "i"))


def _any_rank(*args: object, **kwargs: object) -> list[Sample]:
    return [call(floats(*shape), *args, **kwargs) for shape in ((6,), (3, 4), (2, 3, 4))]


def _operators() -> Iterator[tuple[str, list[Sample]]]:
    yield f"{_dunders(ARITHMETIC)} __lt__ __le__ __gt__ __ge__ __eq__ __ne__", binary()
    yield _dunders(LOGIC), binary(whole_numbers=True)
    yield "__neg__ __pos__ __abs__ __reversed__ T mT H mH real", _any_rank()
    yield "__invert__", [call(indices(3, 4)), call(mask(4))]
    yield "div", [*binary(), *(Sample(s.args, {"rounding_mode": "floor"}, s.variants) for s in binary())]
    shapes = [
        ((3, 4), (4, 5)),
        ((4,), (4,)),
        ((3, 4), (4,)),
        ((4,), (4, 5)),
        ((2, 3, 4), (4, 5)),
        ((2, 3, 4), (2, 4, 5)),
        ((2, 3, 5, 4), (2, 3, 4, 6)),
    ]
    yield "matmul __matmul__", [call(floats(*left), floats(*right)) for left, right in shapes]
    yield "__rmatmul__", [call(floats(*right), floats(*left)) for left, right in shapes]


def _methods() -> Iterator[tuple[str, list[Sample]]]:
    matrix, other, cube = floats(3, 4), floats(3, 4), floats(2, 3, 4)
    yield "zero_ normal_ uniform_ exponential_ cauchy_ log_normal_ random_ poisson", [call(fractions(3, 4))]
    yield "bernoulli", [call(fractions(3, 4)), call(fractions(4), 0.5)]
    yield "geometric_ fill_diagonal_", [call(matrix, 0.5)]
    yield "fill", [call(matrix, 0.5), call(cube, floats())]
    yield "copy_ type_as", [call(matrix, other), call(cube, floats(4))]
    yield "contiguous clone", [call(floats(2, 3, 4, 5)), *_any_rank()]
    yield "normal", [*binary(), call(floats(4), fractions(4))]
    yield (
        "clamp",
        [
            *_any_rank(-0.5, 0.5),
            call(matrix, min=0),
            call(matrix, None, 0.5),
            call(floats(4), other, other + 1),
            call(matrix, other, other + 1),
        ],
    )
    yield "norm", [*_any_rank(), call(matrix, 1), call(cube, 2, 1), call(cube, dim=-1, keepdim=True)]
    yield "linalg.norm linalg.vector_norm", [*_any_rank(), call(cube, 1, 1), call(cube, dim=-1, keepdim=True)]
    with_dim = [call(matrix, 1), call(cube, dim=0), call(cube, -1, True), call(floats(4), 0)]
    extremes = [*_any_rank(), *(Sample(s.args, s.kwargs, frozenset({Variant.DIM})) for s in with_dim)]
    yield "median nanmedian", extremes
    yield (
        "max min",
        [*extremes, *(Sample(s.args, variants=frozenset({Variant.OTHER})) for s in binary() if not s.variants)],
    )
    yield "std var std_mean var_mean", [*_any_rank(), call(matrix, 1), call(cube, (0, 1), False, True)]
    choices = [(matrix, other), (floats(4), cube), (cube, 0.0), (0.0, cube)]
    yield "where", [call(mask(3, 4), *pair) for pair in choices] + [call(x, mask(3, 4), y) for x, y in choices]
    yield "cat stack", [call([matrix, other]), call([cube, cube, cube], -1), call([floats(4), floats(4)], dim=0)]
    yield "trace", [call(matrix), call(floats(3, 3))]
    yield "slogdet", [call(floats(3, 3)), call(floats(2, 3, 3))]
    yield "polygamma", [call(1, fractions(3, 4)), call(fractions(3, 4), 1)]
    yield "index_put", [call(matrix, (indices(2),), floats(2, 4)), call(matrix, (mask(3, 4),), floats(), True)]
    yield "unique unique_consecutive", [*_any_rank(), *_any_rank(return_inverse=True), *_any_rank(return_counts=True)]


def _shape_changers() -> Iterator[tuple[str, list[Sample]]]:
    """The database's samples for these happen to keep a shape, a layout or a number of results that can vary."""
    matrix, cube = floats(3, 4), floats(2, 3, 4)
    products = {
        "addmm": ((3, 4), (3, 5), (5, 4)),
        "addbmm": ((3, 4), (2, 3, 5), (2, 5, 4)),
        "baddbmm": ((2, 3, 4), (2, 3, 5), (2, 5, 4)),
        "addmv": ((3,), (3, 5), (5,)),
        "addr": ((3, 4), (3,), (4,)),
        "addcmul addcdiv": ((3, 4), (3, 4), (4,)),
    }
    for names, (result, left, right) in products.items():
        yield names, [call(floats(*shape), floats(*left), fractions(*right)) for shape in (result, (1,))]
    yield "matrix_power linalg.matrix_power", [call(floats(2, 3, 3), power) for power in (-1, 0, 1, 2, 3)]
    yield "rot90 pinverse linalg.matrix_norm", [call(matrix), call(cube)]
    yield "atleast_1d atleast_2d atleast_3d", [call(floats()), *_any_rank()]
    yield "logaddexp2", [sample for sample in binary() if not sample.variants]
    yield "inner", [call(floats(4), floats(4)), call(matrix, cube)]
    yield "expand_as", [call(matrix, cube), call(matrix, floats(3, 4))]
    yield "movedim", [call(cube, 0, -1), call(cube, 1, 1)]
    yield "permute", [call(cube, (2, 0, 1)), call(floats(1, 4), (1, 0))]
    yield "index_select", [call(matrix, 0, indices(5)), call(cube, 1, indices(2))]
    yield "index_copy", [call(matrix, 0, torch.tensor([2, 0]), floats(2, 4))]
    yield "unbind unbind_copy", [*_any_rank(), call(cube, -1)]
    yield "split_with_sizes split_with_sizes_copy", [call(matrix, [1, 2]), call(cube, [1, 1, 2], -1)]
    yield "broadcast_tensors", [call(matrix, cube), call(cube, matrix, floats(4))]
    yield "nn.utils.rnn.pad_sequence", [call([matrix, floats(2, 4)]), call([floats(3), floats(5)], True)]
    yield "cartesian_prod", [call(floats(3), floats(4))]
    yield "einsum", [call("ij,kj->ik", matrix, floats(5, 4)), call("bij,ij->b", cube, matrix), call("ij->ji", matrix)]


def _functional() -> Iterator[tuple[str, list[Sample]]]:
    def named(names: str) -> str:
        return " ".join(f"nn.functional.{name}" for name in names.split())

    logits, labels, image = floats(4, 3), indices(4), floats(2, 4, 6, 6)
    yield (
        named("linear"),
        [call(floats(*batch, 4), floats(5, 4), bias) for batch in ((), (3,), (2, 3)) for bias in (floats(5), None)],
    )
    yield named("embedding"), [call(indices(4), floats(5, 2)), call(indices(2, 4), floats(5, 2), padding_idx=0)]
    classes = [call(logits, labels), call(logits, labels, fractions(3)), call(floats(2, 3, 5), indices(2, 5))]
    yield named("nll_loss"), classes
    yield named("cross_entropy"), [*classes, call(logits, fractions(4, 3)), call(logits, labels, label_smoothing=0.1)]
    yield named("mse_loss l1_loss smooth_l1_loss huber_loss"), [call(logits, floats(4, 3)), call(floats(4), floats(4))]
    yield named("gumbel_softmax"), [call(logits), call(image, hard=True)]
    yield named("normalize"), [call(logits), call(image, dim=-1), call(logits, 1)]
    yield named("affine_grid"), [call(floats(2, 2, 3), (2, 1, 4, 4), False)]
    yield named("fold"), [call(floats(2, 8, 9), (4, 4), 2)]
    yield named("embedding_bag"), [call(indices(2, 4), floats(5, 2)), call(labels, floats(5, 2), torch.tensor([0, 2]))]
    yield named("grid_sample"), [call(image, floats(2, 3, 5, 2), align_corners=False)]
    yield named("upsample"), [call(image, None, 2.0), call(image, (8, 8), mode="bilinear")]
    statistics = (floats(4), fractions(4))
    yield (
        named("batch_norm"),
        [
            call(tensor, *statistics, *affine, training)
            for tensor in (floats(3, 4), image)
            for affine in ((floats(4), floats(4)), (None, None))
            for training in (True, False)
        ],
    )
    for rank in (1, 2, 3):
        sizes, kernel = (6,) * rank, (3,) * rank
        batch = floats(2, 4, *sizes)
        yield named(f"adaptive_avg_pool{rank}d"), [call(batch, 2), call(batch[0], 1)]
        yield named(f"lp_pool{rank}d"), [call(batch.abs(), 2, 2)]
        yield (
            named(f"conv{rank}d conv_transpose{rank}d"),
            [
                call(batch, floats(4, 4, *kernel), floats(4)),
                call(batch, floats(4, 4, *kernel), None, 2, 1),
                call(floats(4, *sizes), floats(4, 2, *kernel), floats(4), groups=2),
            ],
        )
        yield named(f"dropout{rank}d"), _dropouts(batch)
    yield named("dropout alpha_dropout feature_alpha_dropout"), _dropouts(floats(8, 6)) + _dropouts(image)


def _dropouts(tensor: torch.Tensor) -> list[Sample]:
    return [call(tensor, 0.5, training) for training in (True, False)]
