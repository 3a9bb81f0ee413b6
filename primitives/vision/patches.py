"""This module cuts a surface into patches, and joins those that meet smoothly or convexly.

The first cut is made at every hint of a boundary, so it makes too many patches. Each boundary is then judged along its
whole length, the weakest first, which neither noise nor a gap in a crease can easily sway. The idea of joining patches
by their convexity is that of Stein, Schoeler, Papon and Wörgötter's locally convex connected patches.

Colour counts only where it is plain. A printed surface, such as a carton's, has changes of colour everywhere.
"""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from capgym.primitives.vision.colors import color_features, is_same_color, is_same_tint
from capgym.primitives.vision.depth_cleaning import CleanDepth, bend_reach
from capgym.primitives.vision.regions import MIN_REGION_PIXELS, ImageRegion, find_blobs, region_at
from capgym.primitives.vision.surfaces import NEIGHBOURS, Surface, measure_surface
from capgym.robots.pose import Array

CREASE = math.radians(22)
"""A boundary is a crease if the surface bends inwards by more than this along it, plus `CREASE_SIGMAS` of the noise."""
CREASE_SIGMAS = 1.0
HINT_SHARE = 0.6
"""The first cut is made wherever the surface bends by more than this share of a crease."""
FLOOD_LEVELS = (1.0, 1.5, 2.2, 3.0, math.inf)
"""The patches grow over the cut pixels in these stages, in units of a crease, so that they meet where it is deepest."""
MIN_SEED_PIXELS = 6
PRINT_WINDOW = 11
"""Print is looked for in square windows of this many pixels a side."""
PRINT_LINES = 3.0
"""A window shows print if its colour edges add up to more than this many lines across it."""
JUMP_STRENGTH = 2.5
"""A jump in depth counts as this many creases, and no bend counts as more."""
COLOR_STRENGTH = 1.2
"""A change of plain colour counts as this many creases."""
CRUMB_WIDTH = 0.008
"""A patch is a crumb if it covers less than a square of this many metres a side."""
CRUMB_GAP = 0.012
"""A crumb is given to a patch beside it in the picture only if they are within about this many metres."""
MIN_CLOSENESS = 0.02
CRUMB_ROUNDS = 3


def find_patches(clean: CleanDepth, mask: Array) -> Iterator[ImageRegion]:
    """Yield the patches that the pixels of `mask` fall into, leaving out any of under `MIN_REGION_PIXELS`.

    Each connected blob of the mask is handled in a small window of the picture, which is what keeps this fast.
    """
    for blob, window in find_blobs(mask):
        surface = measure_surface(clean, blob, window)
        labels = _label_patches(clean, surface)
        all_rows, all_columns = np.nonzero(labels)
        numbers = labels[all_rows, all_columns]
        order = np.argsort(numbers, kind="stable")
        for chosen in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            if len(chosen) >= MIN_REGION_PIXELS:
                rows = all_rows[chosen]
                columns = all_columns[chosen]
                region = region_at(clean.frame, columns + window[1].start, rows + window[0].start, clean.noise)
                yield replace(region, normals=surface.normals[:, rows, columns].T)


def _label_patches(clean: CleanDepth, surface: Surface) -> Array:
    """Return the number of each pixel's patch, from 1 up, or 0 outside the surface's mask."""
    crease = CREASE + CREASE_SIGMAS * clean.false_bend * surface.depth
    bends = surface.concavity / crease
    color_edges = _plain_color_edges(clean.frame.rgb[surface.window], surface)
    labels = _seeds(surface, bends, color_edges)
    seed_count = int(labels.max())
    pairs, strengths, is_linked, is_color_edge = _open_pairs(surface, labels, bends, color_edges)

    flat_labels = labels.ravel()
    # A change of plain colour marks a boundary more exactly than a bend does, so it is crossed last.
    steps = 2 * bend_reach(clean.blur)
    is_passable = is_linked & ~is_color_edge
    _flood(flat_labels, pairs[:, is_passable], strengths[is_passable], steps)
    is_left = surface.mask & (labels == 0)
    if is_left.any():
        across, down = (links & ~edges for links, edges in zip(surface.links, color_edges, strict=True))
        labels[is_left] = seed_count + connected_pixels(is_left, (across, down))[is_left]
    if labels.max() == 1:
        return labels

    strengths = np.where(is_linked, strengths.clip(max=JUMP_STRENGTH), JUMP_STRENGTH)
    numbers = _join_across_weak_boundaries(flat_labels[pairs], strengths, int(labels.max()) + 1)
    labels = numbers[labels]
    return _without_crumbs(clean, surface, labels, pairs[:, ~is_color_edge], strengths[~is_color_edge])


def connected_pixels(mask: Array, links: tuple[Array, Array]) -> Array:
    """Number the sets of the mask's pixels that are connected by links, from 1 up. Other pixels get 0."""
    # On a grid of twice the size, each cell between two pixels says whether they are linked.
    grid = np.zeros((2 * mask.shape[0] - 1, 2 * mask.shape[1] - 1), np.uint8)
    grid[::2, ::2] = mask
    for cells, is_linked, (first, second) in zip((grid[::2, 1::2], grid[1::2, ::2]), links, NEIGHBOURS, strict=True):
        cells[:] = is_linked & mask[first] & mask[second]
    _, labels = cv2.connectedComponents(grid, connectivity=4)
    return np.ascontiguousarray(labels[::2, ::2])


def _plain_color_edges(rgb: Array, surface: Surface) -> list[Array]:
    """Return, for each direction of `NEIGHBOURS`, the pairs of pixels whose plain colours differ."""
    colors = color_features(rgb)
    all_edges = [~is_same_color(colors[first], colors[second]) for first, second in NEIGHBOURS]
    tint_edges = [~is_same_tint(colors[first], colors[second]) for first, second in NEIGHBOURS]
    # The shading of a small block's faces makes many edges too, and must not hide a change of tint among them.
    plain_edges = _unprinted(all_edges, surface)
    plain_tint_edges = _unprinted(tint_edges, surface)
    return [edges | tints for edges, tints in zip(plain_edges, plain_tint_edges, strict=True)]


def _unprinted(edges: list[Array], surface: Surface) -> list[Array]:
    """Return those of the edges that are not in print. Two plain objects meet in a line or two, and print has many."""
    counts: Array = np.zeros(surface.mask.shape, np.float32)
    for is_edge, is_linked, (first, _) in zip(edges, surface.links, NEIGHBOURS, strict=True):
        counts[first] += is_edge & is_linked
    window_size = (PRINT_WINDOW, PRINT_WINDOW)
    counts = cv2.boxFilter(counts, -1, window_size, normalize=False, borderType=cv2.BORDER_CONSTANT)
    has_many_edges = counts > PRINT_LINES * PRINT_WINDOW
    is_plain = ~cv2.dilate(has_many_edges.view(np.uint8), np.ones(window_size, np.uint8)).view(bool)
    return [is_edge & is_plain[first] for is_edge, (first, _) in zip(edges, NEIGHBOURS, strict=True)]


def _seeds(surface: Surface, bends: Array, color_edges: list[Array]) -> Array:
    """Number the cores of the patches, which keep clear of every hint of a boundary. Other pixels get 0."""
    is_hint = bends > HINT_SHARE
    for is_linked, is_color_edge, (first, second) in zip(surface.links, color_edges, NEIGHBOURS, strict=True):
        is_hint[first] |= (~is_linked | is_color_edge) & surface.mask[second]
    is_core = cv2.erode((surface.mask & ~is_hint).view(np.uint8), np.ones((3, 3), np.uint8))
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(is_core, connectivity=4)
    is_large = statistics[:, cv2.CC_STAT_AREA] >= MIN_SEED_PIXELS
    return np.where(is_large.take(np.asarray(labels, np.intp)), labels, 0)


def _open_pairs(surface: Surface, labels: Array, bends: Array, color_edges: list[Array]) -> tuple[Array, ...]:
    """Return the pairs of neighbouring pixels that are not within one seed.

    Returns:
        Two rows with the flat indices of their pixels, how many creases lie between those, whether they are linked,
        and whether their plain colours differ.
    """
    indices = np.arange(labels.size).reshape(labels.shape)
    pairs = []
    strengths = []
    are_linked = []
    are_color_edges = []
    for is_linked, is_color_edge, (first, second) in zip(surface.links, color_edges, NEIGHBOURS, strict=True):
        is_open = surface.mask[first] & surface.mask[second] & ((labels[first] == 0) | (labels[second] == 0))
        pairs.append(np.stack([indices[first][is_open], indices[second][is_open]]))
        bend = np.maximum(bends[first][is_open], bends[second][is_open])
        strengths.append(bend + COLOR_STRENGTH * is_color_edge[is_open])
        are_linked.append(is_linked[is_open])
        are_color_edges.append(is_color_edge[is_open])
    return np.concatenate(pairs, axis=1), *map(np.concatenate, (strengths, are_linked, are_color_edges))


def _flood(labels: Array, pairs: Array, strengths: Array, steps: int) -> None:
    """Spread the flat `labels`, in place, over the pixels that have 0, by up to `steps` pairs at each level."""
    for level in FLOOD_LEVELS:
        firsts, seconds = pairs[:, strengths < level]
        for _ in range(steps):
            first_labels = labels[firsts]
            second_labels = labels[seconds]
            spreads_forward = (first_labels > 0) & (second_labels == 0)
            spreads_back = (second_labels > 0) & (first_labels == 0)
            if not (spreads_forward.any() or spreads_back.any()):
                break
            labels[seconds[spreads_forward]] = first_labels[spreads_forward]
            labels[firsts[spreads_back]] = second_labels[spreads_back]
            is_open = (first_labels == 0) & (second_labels == 0)
            firsts = firsts[is_open]
            seconds = seconds[is_open]


@dataclass
class _Boundary:
    """This is the boundary between two patches: how many pairs of pixels it has, and the sum of their strengths."""

    length: int
    total: float

    @property
    def strength(self) -> float:
        return self.total / self.length


def _join_across_weak_boundaries(pair_labels: Array, strengths: Array, label_count: int) -> Array:
    """Return each label's new number, once all boundaries that are weaker than a crease are gone, weakest first."""
    is_boundary = pair_labels[0] != pair_labels[1]
    low, high = np.sort(pair_labels[:, is_boundary], axis=0).astype(np.int64)
    keys, boundary_of_pair, lengths = np.unique(low * label_count + high, return_inverse=True, return_counts=True)
    totals = np.bincount(boundary_of_pair, strengths[is_boundary])
    boundaries: list[dict[int, _Boundary]] = [{} for _ in range(label_count)]
    queue = []
    for key, length, total in zip(keys.tolist(), lengths.tolist(), totals.tolist(), strict=True):
        first, second = divmod(key, label_count)
        boundary = _Boundary(length, total)
        boundaries[first][second] = boundary
        boundaries[second][first] = boundary
        queue.append((boundary.strength, first, second))
    heapq.heapify(queue)

    numbers = np.arange(label_count)
    while queue and queue[0][0] < 1:
        strength, kept, absorbed = heapq.heappop(queue)
        is_outdated = absorbed not in boundaries[kept] or boundaries[kept][absorbed].strength != strength
        if is_outdated:
            continue
        numbers[numbers == absorbed] = kept
        for neighbour, boundary in boundaries[absorbed].items():
            del boundaries[neighbour][absorbed]
            if neighbour != kept:
                joined = boundaries[kept].setdefault(neighbour, _Boundary(0, 0.0))
                joined.length += boundary.length
                joined.total += boundary.total
                boundaries[neighbour][kept] = joined
                heapq.heappush(queue, (joined.strength, kept, neighbour))
        boundaries[absorbed] = {}
    return numbers


def _without_crumbs(clean: CleanDepth, surface: Surface, labels: Array, pairs: Array, strengths: Array) -> Array:
    """Return the labels once each crumb belongs to the larger patch that it borders on most closely, at these pairs."""
    spacing = surface.depth / clean.frame.intrinsics.fx
    flat_labels = labels.ravel()
    is_crumb = np.bincount(flat_labels) < max((CRUMB_WIDTH / spacing) ** 2, MIN_REGION_PIXELS)
    points = surface.points.reshape(3, -1)
    gaps = np.linalg.norm(points[:, pairs[0]] - points[:, pairs[1]], axis=0)
    weights = np.tile(np.exp(-((gaps / (CRUMB_GAP + 2 * spacing)) ** 2)) / (1 + strengths), 2)
    crumbs, neighbours = flat_labels[np.concatenate([pairs, pairs[::-1]], axis=1)]
    # A crumb that rises above a patch is more likely the side of what stands on that.
    tops = np.full(len(is_crumb), -np.inf, np.float32)
    np.maximum.at(tops, flat_labels, points[2])
    weights[tops[crumbs] > tops[neighbours] + CRUMB_WIDTH] = 0.0

    numbers = np.arange(len(is_crumb))
    for _ in range(CRUMB_ROUNDS):
        is_offer = is_crumb[numbers[crumbs]] & ~is_crumb[numbers[neighbours]] & (weights > MIN_CLOSENESS)
        if not is_offer.any():
            break
        keys, offer_of_pair = np.unique(
            crumbs[is_offer] * len(numbers) + numbers[neighbours[is_offer]], return_inverse=True
        )
        # The best offer is written last, and so stays.
        best_last = keys[np.argsort(np.bincount(offer_of_pair, weights[is_offer]), kind="stable")]
        numbers[best_last // len(numbers)] = best_last % len(numbers)
    return np.asarray(numbers[labels])
