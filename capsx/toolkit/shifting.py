"""Hiding a shape where it lies and at other places, to learn whether its place matters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from capsx.core.batch import Batch
from capsx.core.domains import INPUT_GRID, Domain
from capsx.core.heatmaps import heatmap, is_constant
from capsx.core.metric import pixel_ranks
from capsx.core.options import in_range
from capsx.core.seeds import derive_seed
from capsx.core.tasks.single_label import MULTICLASS
from capsx.core.tasks.task import Task

#: The share of a map's pixels, highest first, that makes its shape.
SHARE_HIDDEN = 0.05
#: A map passes with a p-value of at most this, which takes at least `SHIFTS` moved shapes.
PASSING_LEVEL, SHIFTS = 0.05, 19
#: Many more places could not all lie a tenth of a side apart.
MOST_SHIFTS = 39
_CANDIDATE_PLACES = 512
#: Margins are tied if they differ by no more than this share of the image's largest score.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class ShiftTestResult:
    """What `shift_test` finds for each map."""

    values: Tensor  #: (B,), the mean margin under the moved shapes, less that under the true one
    p_values: Tensor  #: (B,)

    @property
    def passed(self) -> Tensor:
        """(B,) bool: the p-value is at most 0.05."""
        return self.p_values <= PASSING_LEVEL


def margins(scores: Tensor, targets: Tensor, task: Task = MULTICLASS) -> Tensor:
    """Return (B,): from (B, J) `scores`, each target's score less its strongest rival's.

    Give the model's `task`. With several labels, the margin is over the class's threshold.

    Examples:
        >>> margins(torch.tensor([[0.75, 0.25, 0.5]]), torch.tensor([0]))
        tensor([0.2500])
    """
    return task.margins(scores, targets)


def margins_when_shifted(
    model: nn.Module, batch: Batch, shapes: Tensor, count: int, domain: Domain = INPUT_GRID
) -> Tensor:
    """Return (B, 1 + count) margins, with each shape hidden where it is and at `count` moved places.

    `shapes` are (B, *S) booleans, and hidden pixels turn to the baseline. A moved shape wraps
    round the edges. The places depend only on the batch's seed and the image's own pixels. There
    are at most 39, and they lie at least a tenth of a side apart if the image has room for that.
    """
    in_range("count", count, 1, MOST_SHIFTS)
    axes = tuple(range(shapes.ndim - 1))
    moves = [_moves(shapes.shape[1:], count, each) for each in _generators(batch, "places")]

    def hidden(part: slice) -> Tensor:
        moved = [
            torch.stack([shape.roll(move, dims=axes) for move in own_moves[part]])
            for shape, own_moves in zip(shapes, moves, strict=True)
        ]
        return domain.hidden(batch.images, torch.stack(moved), batch.baseline)

    return batch.sweep(model, 1 + count, hidden, _task_of(model).margins)


def shift_test(
    model: nn.Module, batch: Batch, raw: Tensor, count: int = SHIFTS, domain: Domain = INPUT_GRID
) -> ShiftTestResult:
    """Test whether the top 5% of signed (B, *S) maps matter more than that shape does elsewhere.

    The p-value is `(1 + moved shapes with a margin at most the true one's) / (count + 1)`, where
    rounding noise is a tie. It is 1 for a constant heatmap, and where hiding changes nothing.
    """
    found = margins_when_shifted(model, batch, _top_pixels(raw, batch), count, domain)
    in_place, moved = found[:, 0], found[:, 1:]
    rounding = _ROUNDING * batch.scores.abs().amax(dim=1)
    as_low = count - (moved > (in_place + rounding)[:, None]).sum(dim=1)  # so that NaN is a tie
    unchanged = margins(batch.scores, batch.targets, _task_of(model))
    changes_nothing = (in_place - unchanged).abs() <= rounding
    as_low = as_low.masked_fill(is_constant(heatmap(raw)) | changes_nothing, count)
    return ShiftTestResult((moved - in_place[:, None]).mean(dim=1), (1 + as_low) / (1 + count))


def _task_of(model: nn.Module) -> Task:
    return getattr(model, "task", MULTICLASS)


def _top_pixels(raw: Tensor, batch: Batch) -> Tensor:
    pixels = raw[0].numel()
    shuffles = [torch.randperm(pixels, generator=each) for each in _generators(batch, "ties")]
    ranks = pixel_ranks(raw, torch.stack(shuffles).to(raw.device))
    return ranks < max(1, round(SHARE_HIDDEN * pixels))


def _moves(size: Sequence[int], count: int, generator: torch.Generator) -> list[list[int]]:
    """Steps along each axis: none at first, and then one to each of `count` other places.

    The places are spread out, each as far as can be from the earlier ones, and only then is one
    drawn to be the shape's own. So that one is like any other, and the p-value is exact. If they
    kept away from the shape's place alone, it would stand out, and too many maps would pass.
    """
    sides = torch.tensor(size)
    pixels = torch.randperm(math.prod(size), generator=generator)[:_CANDIDATE_PLACES]
    candidates = torch.stack(torch.unravel_index(pixels, tuple(size)), dim=1)
    shares = candidates / sides
    chosen, room = [0], torch.full((len(candidates),), torch.inf)
    for _ in range(max(count, SHIFTS)):  # a lone moved place would always be the opposite one
        gaps = (shares - shares[chosen[-1]]).abs()
        room = room.minimum(gaps.minimum(1 - gaps).norm(dim=1))
        chosen.append(int(room.argmax()))
    places = candidates[chosen][torch.randperm(len(chosen), generator=generator)[: 1 + count]]
    return (places - places[0]).tolist()


def _generators(batch: Batch, purpose: str) -> list[torch.Generator]:
    """Fresh ones, which are the same for a metric's batch as for an explainer's."""
    return Batch(
        images=batch.images,
        targets=batch.targets,
        scores=batch.scores,
        baseline=batch.baseline,
        seed=derive_seed("shift test", purpose, batch.seed),
        batch_size=batch.batch_size,
    ).generators
