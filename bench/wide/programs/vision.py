"""Image preprocessing and detection post-processing."""

import torch
import torch.nn.functional as F
from torch import Tensor, rand, randint, randn

from bench.wide.programs.registry import program, weight


def _boxes(count: int) -> Tensor:
    corners = rand(count, 2) * 500
    return torch.cat([corners, corners + rand(count, 2) * 100 + 5], 1)


@program(lambda: [randint(256, (480, 640, 3), dtype=torch.uint8)], free_axes=(0, 1))
def imagenet_preprocessing(photo: Tensor) -> Tensor:
    x = photo.permute(2, 0, 1)[None].float() / 255
    x = F.interpolate(x, (256, 341), mode="bilinear", antialias=True)[..., 16:240, 58:282]
    mean, deviation = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    return (x - mean[:, None, None]) / deviation[:, None, None]


@program(lambda: [rand(2, 3, 384, 512)], free_axes=(0, 2, 3))
def gaussian_blur(x: Tensor) -> Tensor:
    taps = torch.exp(-(torch.arange(-4.0, 5.0) ** 2) / 8)
    taps = (taps / taps.sum()).expand(3, 1, 1, 9)
    x = F.conv2d(F.pad(x, (4, 4, 4, 4), "reflect"), taps, groups=3)
    return F.conv2d(x, taps.transpose(2, 3), groups=3)


@program(lambda: [rand(1, 1, 720, 960)], free_axes=(2, 3), outliers=1e-4)
def sobel_edges(x: Tensor) -> tuple[Tensor, ...]:
    kernel = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    dx, dy = F.conv2d(x, torch.stack([kernel, kernel.T])[:, None], padding=1).unbind(1)
    return torch.hypot(dx, dy), torch.atan2(dy, dx)


@program(lambda: [rand(8, 3, 224, 224), rand(8, 3, 1, 1, 1) + 0.5])
def color_jitter(x: Tensor, factors: Tensor) -> Tensor:
    brightness, contrast, saturation = factors.unbind(1)
    x = (x * brightness).clamp(0, 1)
    gray = 0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]
    x = torch.lerp(gray, x, saturation)
    return torch.lerp(gray.mean((2, 3), keepdim=True), x, contrast).clamp(0, 1) ** (1 / 2.2)


@program(lambda: [randint(200, (720, 960), dtype=torch.uint8)], free_axes=(0, 1))
def histogram_equalization(image: Tensor) -> Tensor:
    levels = image.long()
    cumulative = torch.bincount(levels.flatten(), minlength=256).cumsum(0)
    return (cumulative * 255 // levels.numel()).to(torch.uint8)[levels]


@program(lambda: [rand(2, 3, 256, 256), rand(2, 3, 256, 256)])
def structural_similarity(a: Tensor, b: Tensor) -> Tensor:
    mean_a, mean_b, aa, bb, ab = (F.avg_pool2d(x, 7, 1) for x in (a, b, a * a, b * b, a * b))
    squares, product = mean_a**2 + mean_b**2, mean_a * mean_b
    similarity = (2 * product + 1e-4) * (2 * (ab - product) + 9e-4)
    return (similarity / ((squares + 1e-4) * (aa + bb - squares + 9e-4))).mean(1)


@program(lambda: [_boxes(1000), _boxes(600)])
def box_iou(a: Tensor, b: Tensor) -> Tensor:
    sides = torch.min(a[:, None, 2:], b[:, 2:]) - torch.max(a[:, None, :2], b[:, :2])
    overlap = sides.clamp(min=0).prod(-1)
    area_a, area_b = ((x[:, 2] - x[:, 0]) * (x[:, 3] - x[:, 1]) for x in (a, b))
    return overlap / (area_a[:, None] + area_b - overlap)


@program(lambda: [_boxes(2000), torch.randperm(2000) / 2000], outliers=5e-3)
def fast_nms(boxes: Tensor, scores: Tensor) -> tuple[Tensor, ...]:
    order = scores.topk(500).indices
    return order, box_iou(boxes[order], boxes[order]).triu(1).amax(0) < 0.5


@program(lambda: [randn(1, 84, 8400), rand(8400, 2) * 640], outliers=0.02)
def detection_decoding(head: Tensor, anchors: Tensor) -> tuple[Tensor, ...]:
    predictions = head[0].T
    centers, sizes = anchors + predictions[:, :2].sigmoid() * 8, predictions[:, 2:4].exp() * 16
    scores, classes = predictions[:, 4:].sigmoid().max(1)
    best, kept = scores.topk(300)
    return torch.cat([centers - sizes / 2, centers + sizes / 2], 1)[kept], best, classes[kept]


@program(lambda: [randn(2, 21, 64, 64)], outliers=1e-4)
def segmentation_labels(logits: Tensor) -> Tensor:
    return F.interpolate(logits, scale_factor=4, mode="bilinear").argmax(1)


@program(lambda: [randn(2, 17, 128, 96)])
def heatmap_peaks(heat: Tensor) -> Tensor:
    peaks = heat * (F.max_pool2d(heat, 3, 1, 1) == heat)
    return peaks.flatten(2).topk(20).values


@program(lambda: [randn(2, 32, 56, 56), *(weight(*s) for s in [(192, 32), (192, 9), (32, 192)])])
def inverted_residual(x: Tensor, expand: Tensor, depthwise: Tensor, project: Tensor) -> Tensor:
    y = F.relu6(F.conv2d(x, expand[..., None, None]))
    y = F.relu6(F.conv2d(y, depthwise.view(-1, 1, 3, 3), padding=1, groups=192))
    return x + F.conv2d(y, project[..., None, None])
