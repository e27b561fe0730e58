"""The rows as a page of tables and a chart."""

from pathlib import Path
from statistics import geometric_mean

from timing import Row
from workloads import SIZES

_TITLES = {"python": "From Python", "commands": "From the command line", "ops": "Ops"}
_ABOUT = {
    "python": "*Eager* is the same code on the reference ops. "
    "*Error* is the share of values over 1% from its result.",
    "commands": "Each is one run, and its memory is the whole process's.",
    "ops": "*Eager* and *compiled* are the op's reference. "
    "*Error* is the share of values over 0.001 from its result.",
}


def number(value: float | None, unit: str = "") -> str:
    if value is None:
        return ""
    return f"{value:,.0f}{unit}" if value >= 100 else f"{value:.3g}{unit}"


def speed_up(row: Row, *contenders: str) -> float | None:
    """Over the quickest of some contenders."""
    times = [row.ms[name] for name in contenders if name in row.ms]
    return min(times) / row.ms["ffx"] if times else None


def meets_target(row: Row) -> bool:
    return (
        speed_up(row, "compiled", "OpenCV") or speed_up(row, "eager") or 0
    ) >= 2 or row.limit >= 0.7


def table(rows: list[Row]) -> str:
    def peer(row: Row) -> str:
        others = [name for name in row.ms if name not in ("ffx", "eager", "compiled")]
        return "; ".join(f"{number(speed_up(row, name), '×')} {name}" for name in others)

    columns = {
        "Job": lambda row: f"`{row.job}`" if row.part != "python" else row.job,
        "Size": lambda row: row.size,
        "ffx, ms": lambda row: number(row.ms["ffx"]),
        "Over eager": lambda row: number(speed_up(row, "eager"), "×"),
        "Over compiled": lambda row: number(speed_up(row, "compiled"), "×") or "; ".join(row.notes),
        "Over a peer": peer,
        "Peak, MB": lambda row: f"{row.peak_mb:,.0f}",
        "Error": lambda row: "" if row.error is None else f"{100 * row.error:.2g}%",
        "Of the limit": lambda row: "" if row.limit is None else f"{row.limit:.0%}",
    }
    columns = {title: cell for title, cell in columns.items() if any(map(cell, rows))}
    aligned = ["---" if title in ("Job", "Size", "Over a peer") else "--:" for title in columns]
    ordered = sorted(rows, key=lambda row: (row.job, list(SIZES).index(row.size)))
    lines = [columns, aligned, *([cell(row) for cell in columns.values()] for row in ordered)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def summary(ops: list[Row]) -> str:
    lines = [
        "| Size | Ops | Over eager | Over compiled | Meet the goal | The others |",
        "|---|--:|--:|--:|--:|---|",
    ]
    for size in SIZES:
        if rows := [row for row in ops if row.size == size]:
            ratios = (
                [r for row in rows if (r := speed_up(row, name))] for name in ("eager", "compiled")
            )
            means = " | ".join(number(geometric_mean(r), "×") if r else "" for r in ratios)
            short = [f"`{row.job}`" for row in rows if not meets_target(row)]
            met, others = len(rows) - len(short), ", ".join(sorted(short))
            lines.append(f"| {size} | {len(rows)} | {means} | {met} | {others} |")
    return (
        "Ratios are geometric means. The goal is twice the quicker of `torch.compile` and OpenCV "
        "(or of eager PyTorch, where neither ran), or 70% of the limit.\n\n" + "\n".join(lines)
    )


def page(machine: str, rows: list[Row], chart: str | None = None) -> str:
    sizes = ", ".join(f"*{name}* is {w}×{h}" for name, (w, h) in SIZES.items())
    parts = [
        "# Speed",
        f"{machine}. Written by `python benchmarks/speed.py --docs`; "
        f"[Benchmarks](benchmarks.md#speed) gives the method. Of the sizes, {sizes}.",
        *([f"![Each op's speed over its rivals]({chart})"] if chart else []),
    ]
    for part, title in _TITLES.items():
        if own := [row for row in rows if row.part == part]:
            parts += [
                f"## {title}",
                *([summary(own)] if part == "ops" else []),
                _ABOUT[part],
                table(own),
            ]
    return "\n\n".join(parts) + "\n"


def draw(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    ops = [row for row in rows if (row.part, row.size) == ("ops", "usual")]
    ops.sort(key=lambda row: speed_up(row, "eager", "compiled", "OpenCV"))
    figure = Figure((7, 1 + 0.17 * len(ops)), layout="constrained")
    axes = figure.subplots()
    for name, label, marker in (
        ("eager", "eager PyTorch", "o"),
        ("compiled", "torch.compile", "s"),
        ("OpenCV", "OpenCV", "^"),
    ):
        points = [(ratio, y) for y, row in enumerate(ops) if (ratio := speed_up(row, name))]
        if points:
            axes.scatter(*zip(*points, strict=True), 18, marker=marker, label=label, zorder=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.axvline(2, color="grey", linewidth=0.8, linestyle="--")
    axes.set(xscale="log", xlabel="Times as long as ffx, at the usual size", ylim=(-1, len(ops)))
    axes.set_yticks(range(len(ops)), [row.job for row in ops], fontsize=8)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.grid(axis="y", color="0.92")
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=90)
