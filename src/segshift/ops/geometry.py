"""Scaling, flipping and turning crops, all in one resampling."""

import torch
from torch import Tensor
from torch.nn import functional as F

from segshift.ops.draws import coin


def sampling_grid(
    extents: Tensor, canvas: tuple[int, ...], crop: tuple[int, int], *, flip: bool, turns: bool
) -> Tensor:
    """A grid that stretches the top left `extents` (N×2: height, width) of a canvas to a crop."""
    rows, columns = ((torch.arange(side, device=extents.device) + 0.5) / side for side in crop)
    y, x = rows.view(1, -1, 1, 1), columns.view(1, 1, -1, 1)
    if turns:
        # A transpose and a half turn, each by chance, make the four rotations.
        quarter, half = coin(extents, 0.5), coin(extents, 0.5)
        y, x = torch.where(quarter, x, y), torch.where(quarter, 1 - y, x)
        y, x = torch.where(half, 1 - y, y), torch.where(half, 1 - x, x)
    if flip:
        x = torch.where(coin(extents, 0.5), 1 - x, x)

    def to_canvas(fraction: Tensor, axis: int) -> Tensor:
        extent = extents[:, axis].view(-1, 1, 1, 1)
        # Staying inside the outer pixels' centres keeps the rest of the canvas from bleeding in.
        position = torch.minimum((fraction * extent).clamp(min=0.5), extent - 0.5)
        return (2 * position / canvas[axis] - 1).expand(-1, *crop, 1)

    return torch.cat([to_canvas(x, 1), to_canvas(y, 0)], 3)


def sample_images(images: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(images, grid, align_corners=False)


def sample_bytes(planes: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(planes.float(), grid, mode="nearest", align_corners=False).long()
