"""Draws docs/benchmarks.svg from the tables of full loads in docs/benchmarks.md."""

import re
from collections.abc import Iterator
from pathlib import Path

PAGE = Path("docs/benchmarks.md")
READS = (("Page read, which needs a superuser's set-up", "#1f6feb"), ("COPY", "#d4891a"))
LEFT, TOP, ROW, UNIT, GOAL = 200, 56, 30, 150, 2


def loads() -> Iterator[tuple[str, list[float]]]:
    for section in PAGE.read_text().split("\n## Into ")[1:]:
        target, *lines = section.split("\n## ")[0].splitlines()
        for line in lines:
            ratios = [float(ratio) for ratio in re.findall(r"\*\*([\d.]+)x\*\*", line)]
            if len(ratios) == len(READS):
                table, *form = re.findall(r"\| ([a-z_]+)(?= \|)", line)
                yield f"{' '.join([target, *form])}: {table}", ratios


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="11" fill="{colour}"/>'


def main() -> None:
    rows = list(loads())
    width, bottom = LEFT + UNIT * max(GOAL, *(max(ratios) for _, ratios in rows)) + 50, TOP + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{bottom + 24}" font-family="sans-serif"'
        ' font-size="12"><rect width="100%" height="100%" fill="white"/>'
    ]
    for number, (name, colour) in enumerate(READS):
        parts += [bar(LEFT, 10 + 16 * number, 11, colour), text(LEFT + 16, 20 + 16 * number, name)]
    for multiple, name in ((1, "The fastest peer"), (GOAL, "The goal")):
        x = LEFT + UNIT * multiple
        parts += [f'<path d="M{x} {TOP - 4}V{bottom}" stroke="#bbb"/>', text(x, bottom + 14, name, "middle")]
    for row, (name, ratios) in enumerate(rows):
        parts.append(text(LEFT - 8, TOP + ROW * row + 16, name, "end"))
        for number, (ratio, (_, colour)) in enumerate(zip(ratios, READS, strict=True)):
            y = TOP + ROW * row + 12 * number
            parts += [bar(LEFT, y, UNIT * ratio, colour), text(LEFT + UNIT * ratio + 4, y + 10, f"{ratio:.2f}x")]
    PAGE.with_suffix(".svg").write_text("\n".join([*parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
