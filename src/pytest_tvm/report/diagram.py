"""Laying out a small graph from top to bottom, as boxes and curves for an SVG picture."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from pytest_tvm.core.text import printable, shorten
from pytest_tvm.reproducer.record import GraphOutline

#: Past this many boxes or arrows, a picture explains nothing.
MOST_PARTS = 300

BOX_HEIGHT = 42
ROW_HEIGHT = 76
GAP = 16
MARGIN = 12
LONGEST_LABEL = 26
#: Of the monospace font that report.css sets for the picture.
CHARACTER_WIDTH = 7.3


@dataclass(eq=False)
class Box:
    """A node or a value in the picture."""

    #: A "bend" is invisible. It keeps a lane free for an arrow that skips a row.
    kind: Literal["input", "constant", "node", "culprit", "output", "bend"]
    title: str = ""
    detail: str = ""
    row: int = 0
    centre: float = 0
    #: The boxes this one feeds, each with a share of that box's width at which the arrow lands.
    feeds: list[tuple["Box", float]] = field(default_factory=list)

    @property
    def lines(self) -> list[str]:
        title = f"✕ {self.title}" if self.kind == "culprit" else self.title
        return [shorten(printable(text), LONGEST_LABEL) for text in (title, self.detail) if text]

    @property
    def width(self) -> int:
        if self.kind == "bend":
            return 0
        return round(max([6, *map(len, self.lines)]) * CHARACTER_WIDTH) + 24

    @property
    def left(self) -> int:
        return round(self.centre - self.width / 2)

    @property
    def top(self) -> int:
        return MARGIN + self.row * ROW_HEIGHT

    def landing(self, share: float) -> float:
        return self.centre + (share - 0.5) * self.width


@dataclass(frozen=True)
class Drawing:
    """The whole picture, in pixels."""

    width: int
    height: int
    boxes: list[Box]
    #: SVG path data.
    arrows: list[str]
    box_height: int = BOX_HEIGHT


def draw(graph: GraphOutline) -> Drawing | None:
    """None if the graph is empty or too large."""
    values = len(graph.inputs) + len(graph.constants) + len(graph.outputs)
    operands = sum(len(node.inputs) for node in graph.nodes)
    if max(values + len(graph.nodes), operands) > MOST_PARTS:
        return None
    boxes = _connect(graph)
    if not boxes:
        return None
    bends = [bend for box in boxes for bend in _add_bends(box)]
    _place(boxes + bends)
    return Drawing(
        width=max(box.left + box.width for box in boxes + bends) + MARGIN,
        height=max(box.top for box in boxes) + BOX_HEIGHT + MARGIN,
        boxes=boxes,
        arrows=[_arrow(box, *fed) for box in boxes for fed in box.feeds],
    )


def _connect(graph: GraphOutline) -> list[Box]:
    makers = {name: Box("input", name, type_) for name, type_ in graph.inputs.items()}
    makers |= {name: Box("constant", name, type_) for name, type_ in graph.constants.items()}
    sources = list(makers.values())
    boxes = list(sources)

    def add(box: Box, operands: list[str]) -> None:
        # An omitted optional input has an empty name.
        feeders = [makers[name] for name in operands if name and name in makers]
        for position, feeder in enumerate(feeders):
            feeder.feeds.append((box, (position + 1) / (len(feeders) + 1)))
            box.row = max(box.row, feeder.row + 1)
        boxes.append(box)

    for node in graph.nodes:
        box = Box("culprit" if node.culprit else "node", node.op, node.name)
        add(box, node.inputs)
        makers |= dict.fromkeys(node.outputs, box)
    for name, type_ in graph.outputs.items():
        add(Box("output", name, type_), [name])
    for source in sources:  # a weight belongs next to its user, not at the very top
        source.row = min((user.row - 1 for user, _ in source.feeds), default=0)
    return boxes


def _add_bends(box: Box) -> list[Box]:
    bends = []
    for position, (user, share) in enumerate(box.feeds):
        for row in range(user.row - 1, box.row, -1):
            user, share = Box("bend", row=row, feeds=[(user, share)]), 0.5
            bends.append(user)
        box.feeds[position] = (user, share)
    return bends


def _place(boxes: list[Box]) -> None:
    """From the bottom row up, put each box as nearly above those it feeds as there is room."""
    rows: dict[int, list[Box]] = defaultdict(list)
    for box in boxes:
        rows[box.row].append(box)
    for _, row in sorted(rows.items(), reverse=True):
        wanted = {box: fmean([user.landing(at) for user, at in box.feeds] or [0]) for box in row}
        free_from = float("-inf")
        for box in sorted(row, key=wanted.__getitem__):
            box.centre = max(wanted[box], free_from + box.width / 2)
            free_from = box.centre + box.width / 2 + GAP
        drift = fmean(box.centre - wanted[box] for box in row)
        for box in row:
            box.centre -= drift
    shift = MARGIN - min(box.left for box in boxes)
    for box in boxes:
        box.centre += shift


def _arrow(start: Box, user: Box, share: float) -> str:
    x = start.centre
    path = f"M{x:.0f} {start.top + BOX_HEIGHT}"
    while True:
        end = user.landing(share)
        middle = user.top - (ROW_HEIGHT - BOX_HEIGHT) // 2
        path += f"C{x:.0f} {middle} {end:.0f} {middle - 8} {end:.0f} {user.top - 6}"
        if user.kind != "bend":
            return f"{path}V{user.top - 1}"
        path += f"V{user.top + BOX_HEIGHT}"
        x, (user, share) = end, user.feeds[0]
