"""`msed_jax.encoders.similarity` in PyTorch, with the same savings, so that both sides do the same work."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

_STEP, _SIDE, _REACH = 7, 8, 14


@torch.no_grad()
def self_similarity(images: Tensor, layers: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """From NHWC pixels and [n, cells, width] tokens to [n, cells, features] and each cell's twin."""
    grid = images.shape[1] // (2 * _STEP)
    cells = torch.cartesian_prod(*[torch.arange(grid, device=images.device)] * 2)
    distance = (cells[:, None] - cells).abs().amax(-1)
    features, agreement = [], 0
    for tokens in layers:
        alone, with_neighbours = (cosines.masked_fill(distance < 3, -1) for cosines in _cosines(tokens, grid))
        best, patch = (cosines.topk(8).values.unbind(-1) for cosines in (alone, with_neighbours))
        features += [4 * best[0] - 2, 4 * patch[0] - 1.5, 8 * (best[0] - best[-1]) - 1]
        features += [12 * (patch[0] - patch[rank]) - 1 for rank in (3, -1)]
        agreement = agreement + with_neighbours
    top, left = (_STEP * cells).unbind(-1)
    lines, mirrored, y, x = _search(_detail(images), top, left)
    shifts = (y - top, x + (2 * mirrored - 1) * left, 9 * mirrored)
    dy, dx, flipped = ((shift[..., None] - shift[:, None]).abs() for shift in map(Tensor.float, shifts))
    gaps = dy.maximum(dx).maximum(flipped)
    local_votes = ((gaps <= 3) & (distance <= 1)).sum(-1)
    features += [6 * lines[..., 0] - 3.5, 10 * (lines[..., 0] - lines[..., -1]) - 1]
    features += [(gaps <= 1).sum(-1).log(), (local_votes - 1) / 2]
    features += [((gaps <= 5) & (distance <= 2)).sum(-1) / 5 - 0.5]
    row, column = (((value + _STEP // 2) // _STEP).clamp(max=grid - 1) for value in (y, x))
    return torch.stack(features, -1), torch.where(local_votes >= 4, row * grid + column, agreement.argmax(-1))


def _cosines(tokens: Tensor, grid: int) -> tuple[Tensor, Tensor]:
    flat = tokens - tokens.mean(1, keepdim=True)
    flat = flat * (flat.square().sum(-1, keepdim=True) + 1e-6).rsqrt()
    cosines = flat @ flat.mT
    padded = functional.pad(cosines.view(-1, *[grid] * 4), [1] * 8)
    rows = sum(padded[:, y : y + grid, :, y : y + grid] for y in range(3))
    straight, mirrored = (
        sum(rows[:, :, x : x + grid, :, other : other + grid] for x, other in enumerate(columns))
        for columns in ((0, 1, 2), (2, 1, 0))
    )
    return cosines, straight.maximum(mirrored).reshape(cosines.shape) / 9


def _detail(images: Tensor) -> Tensor:
    grey = images.float().mean(-1)[:, None]
    grey = functional.interpolate(grey, scale_factor=0.5, mode="bilinear", antialias=True)
    return (grey - functional.avg_pool2d(functional.pad(grey, [2] * 4, "replicate"), 5, 1))[:, 0]


def _search(detail: Tensor, top: Tensor, left: Tensor) -> tuple[Tensor, ...]:
    """The best lines' correlations, and the best match's mirroring, y and x."""
    n, side, _ = detail.shape
    padded = functional.pad(detail, (0, _SIDE - 1) * 2)
    squares = padded.unfold(1, _SIDE, 1).unfold(2, _SIDE, 1)
    scales = (functional.avg_pool2d(padded.square(), _SIDE, 1, divisor_override=1) + 4).rsqrt()
    near, far = squares[..., : _SIDE // 2], squares[..., _SIDE // 2 :].flip(-1)
    halves = [half.flatten(-2) * (scales[..., None] * 0.5**0.5) for half in (near + far, near - far)]
    queries = [half[:, ::_STEP, ::_STEP].flatten(1, 2).mT for half in halves]
    first = (top - _REACH).clamp(0, side - 2 * _REACH)
    beside = (torch.arange(side, device=detail.device)[:, None] - left).abs() < _REACH

    def barred(y: Tensor | int) -> Tensor:
        return -2.0 * ((first <= y) & (y < first + 2 * _REACH) & beside)

    strips = []
    for y in range(0, side, _STEP):
        kept, negated = (
            (half[:, y : y + _STEP].flatten(1, 2) @ own).view(n, _STEP, side, -1)
            for half, own in zip(halves, queries, strict=True)
        )
        straight = kept.add_(barred(y)).add_(negated).amax(2)
        strips.append(torch.stack([straight, kept.sub_(negated, alpha=2).amax(2)], 2))
    best, lines = torch.cat(strips, 1).flatten(1, 2).mT.topk(8)
    y, mirrored, each = lines[..., 0] // 2, lines[..., 0] % 2, torch.arange(n, device=detail.device)[:, None]
    own = (squares[:, ::_STEP, ::_STEP] * scales[:, ::_STEP, ::_STEP, None, None]).flatten(1, 2)
    own = torch.where(mirrored[..., None, None] > 0, own.flip(-1), own)
    by_column = own.mT @ padded.unfold(1, _SIDE, 1).mT[each, y]
    along = sum(by_column[:, :, x, x : x + side] for x in range(_SIDE)) * scales[each, y]
    return best, mirrored, y, (along + barred(y[:, None]).mT).argmax(-1)
