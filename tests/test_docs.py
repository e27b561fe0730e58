"""The manual's examples run, and what the manual names exists."""

import ast
import pkgutil
import re
from glob import glob

import numpy as np
import pytest
import typer
from docs_examples import INPUTS, PAGES, ROOT, Block, blocks_in

from ffx.cli import app

#: The examples ask for realistic amounts of work. These replacements make them quick.
SHORTENED = {
    "--minutes 10": "--steps 16",
    "minutes=10": "steps=16",
    "runs/* -o labels": "runs/* -o labels --baselines 0.1 --megapixels 0.005",
    "LabelOptions()": "LabelOptions((0.1,), megapixels=0.005)",
    "count=50": "count=2",
    '"steps=500"': '"steps=1", "examples=1", "pool=1", "batch=1", "crop=[96, 64]"',
}


def ffx_arguments(words):
    """What follows `ffx` in a command, which a launcher may precede. None for other programs."""
    if words[:1] == ["ffx"] or (words[:1] == ["torchrun"] and "ffx" in words):
        return words[words.index("ffx") + 1 :]
    return None


def parse(arguments):
    """Gives a command line to the real parser, without running the command."""
    command, arguments = typer.main.get_command(app), list(arguments)
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    command.make_context("ffx", arguments)


def run_blocks(blocks, ffx):
    """Runs Python blocks and plain `ffx` commands in order. Returns the Python variables."""
    variables = {}
    for block in blocks:
        code = block.code
        for long, short in SHORTENED.items():
            code = code.replace(long, short)
        if block.language == "python":
            exec(compile(code, block.place, "exec"), variables)
        for program, *words in Block(block.place, block.language, code, True).commands():
            if program == "ffx":
                arguments = [path for word in words for path in sorted(glob(word)) or [word]]  # noqa: PTH207
                exit_code, _, errors = ffx(*arguments)
                assert exit_code == int(block.shows_an_error), f"{block.place}: {errors}"
                if block.shows_an_error:
                    assert re.search(r"error: .*?(?=\.\.\.|$)", code)[0].strip() in errors
    return variables


@pytest.fixture
def follow(request, ffx):
    """Runs a page's examples in an empty folder, with the input files that the page assumes."""

    def run(page):
        if page.stem in INPUTS:
            INPUTS[page.stem](request)
        return run_blocks([block for block in blocks_in(page) if block.runs], ffx)

    return run


@pytest.mark.parametrize("page", [p for p in PAGES if p.stem != "tutorial"], ids=lambda p: p.name)
def test_a_pages_examples_run(page, follow):
    follow(page)


def test_the_tutorial_ends_with_the_scenes_true_shape(follow):
    depth = follow(ROOT / "docs/tutorial.md")["points"][..., 2].numpy()
    error = np.abs(depth / np.load("true_depth.npy") - 1)
    assert np.isfinite(depth).mean() > 0.85
    assert np.nanmedian(error) < 0.02


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example_parses_even_if_it_is_not_run(page):
    for block in blocks_in(page):
        if block.language == "python":
            compile(block.code, block.place, "exec")
        for words in block.commands():
            if arguments := ffx_arguments(words):
                parse(arguments)
        # A block without a language would escape both tests.
        assert block.language or not re.search(r"^(\$ )?ffx |^import ", block.code, re.MULTILINE)


@pytest.mark.parametrize("line", ["fuse desk -o out --plyy", "fuse desk", "nerf fitt a -o b"])
def test_a_wrong_command_line_does_not_parse(line):
    with pytest.raises(Exception, match=r"plyy|out|fitt"):
        parse(line.split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_that_a_page_names_exists(page):
    text = page.read_text()
    for name in re.findall(r"`(ffx(?:\.\w+)+)[`(]", text):
        pkgutil.resolve_name(name)
    for path in re.findall(r"`(?:python )?((?:ffx|csrc|benchmarks|scripts)/[\w./-]+)", text):
        assert (ROOT / path).exists(), path


def test_what_the_benchmarks_import_from_ffx_exists():
    for script in ROOT.glob("benchmarks/*.py"):
        for node in ast.walk(ast.parse(script.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "ffx":
                for alias in node.names:
                    pkgutil.resolve_name(f"{node.module}.{alias.name}")
