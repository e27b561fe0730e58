"""The rows as a page of tables and a chart."""

from pathlib import Path
from statistics import geometric_mean

from timing import Row
from workloads import SIZES

_TITLES = {"python": "From Python", "commands": "From the command line", "ops": "Ops"}
_ABOUT = {
    "python": "*Over eager* is how many times faster ffx is than the same code running on the ops' "
    "plain PyTorch references. *Over a peer* is the same ratio against another implementation; "
    "SGBM is OpenCV's semi-global matcher, in its mode HH or 3WAY. *Error* is the share of ffx's "
    "values that differ by over 1% from the eager result. A *video frame* [holds an earlier "
    "frame's calibration](api.md#held-calibration), and is steadied. A frame of a *jumping lens* "
    "is calibrated afresh, and is not steadied.",
    "commands": "Each time is from one run, and includes starting Python. "
    "The memory is that of the whole process.",
    "ops": "*Error* is the share of values that differ by over 0.001 from the "
    "reference's. *Of the limit* is the time that the hardware's limit allows, as a share of "
    "ffx's time.",
}
#: The ops that the published page lists: those that a user's own network is likeliest to call.
#: Their kernels' names differ from the public ones where the comments say so.
_MAIN_OPS = (
    "composite",
    "cost_volume",  # concatenation_volume and group_correlation_volume
    "fused_mlp",
    "hash_encode",
    "look_up",
    "rectify",
    "sample_correlation",  # correlate_at
    "sgm",
    "softmax_blend",  # convex_upsample
    "splat_points",
    "triplet_error",
)
_ABOUT_MAIN_OPS = (
    "The table below has the ops that your own code is likeliest to call, at the usual size. "
    "`sample_correlation` is the kernel of `correlate_at`, `softmax_blend` that of "
    "`convex_upsample`, and `cost_volume` that of both kinds of cost volume. "
    "`python benchmarks/speed.py` prints every op and gradient at every size."
)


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
        "| Size | Ops | Over eager | Over compiled | Meet the goal | Miss the goal |",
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
        "Each [op](ops.md) is compared with its plain PyTorch reference, run both eagerly and "
        "under `torch.compile`. The ratios in this summary are geometric means over all ops. An op "
        "meets the goal if it is twice as fast as the faster of `torch.compile` and OpenCV (or as "
        "eager PyTorch, where neither ran), or if it reaches 70% of the hardware's limit.\n\n"
        + "\n".join(lines)
    )


def page(machine: str, rows: list[Row], chart: str | None = None) -> str:
    """With a chart this is the manual's page, which lists only the main ops. Else it lists all."""
    sizes = ", ".join(f"*{name}* is {w}×{h}" for name, (w, h) in SIZES.items())
    parts = [
        "# Speed",
        "`python benchmarks/speed.py --docs` writes this page, and "
        f"[Benchmarks](benchmarks.md#speed) gives the method. Of the image sizes, {sizes}.",
        "The machine, with its backend, measured memory bandwidth and matrix product rate, was: "
        f"{machine}.",
    ]
    for part, title in _TITLES.items():
        own = [row for row in rows if row.part == part]
        if not own:
            continue
        parts.append(f"## {title}")
        if part == "ops":
            parts.append(summary(own))
            if chart:
                parts += [f"![Each op's speed over its rivals]({chart})", _ABOUT_MAIN_OPS]
                own = [row for row in own if row.size == "usual" and row.job in _MAIN_OPS]
        parts += [_ABOUT[part], table(own)]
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
