"""YAML, JSON, XML and key=value files as nested keys, with errors that say where."""

import re
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from ffx.files import PathLike, naming, read_json, read_text
from ffx.geometry.numbers import Matrix, finite_array

LARGEST_FILE = 2**20
_LONGEST_LIST = 16


class Document:
    """Keys match whatever their case and underscores, which tools and their versions vary."""

    def __init__(self, entries: Any, place: str) -> None:
        if not isinstance(entries, dict):
            raise ValueError(f"{place}: expected keys with values")
        self.entries, self.place = entries, place
        self._keys = {_plain(key): key for key in entries}

    @classmethod
    def read(cls, path: PathLike) -> "Document":
        text = (
            "{" if Path(path).suffix.lower() == ".json" else read_text(path, LARGEST_FILE).strip()
        )
        if text.startswith("{"):
            return cls(read_json(path, LARGEST_FILE), str(path))
        try:
            return cls(_parse("\n".join(text.splitlines())), str(path))
        except (yaml.YAMLError, ElementTree.ParseError, RecursionError) as error:
            raise ValueError(f"{path}: truncated, or not valid YAML or XML: {error}") from None

    def find(self, *names: str) -> str | None:
        """The file's own spelling of the first of these keys that it has."""
        return next(
            (self._keys[_plain(name)] for name in names if _plain(name) in self._keys), None
        )

    def key(self, *names: str) -> str:
        """The same, for a key that must be there."""
        if key := self.find(*names):
            return key
        self.refuse_misspelling(*names)
        raise ValueError(f"{self.place}: the key {names[0]!r} is missing")

    def refuse_misspelling(self, *names: str) -> None:
        """For keys that are absent. Other unknown keys are the tool's own business."""
        for name in names:
            for plain, key in self._keys.items():
                if _is_slip(plain, _plain(name)):
                    raise ValueError(
                        f"{self.place}: the key {name!r} is missing, but there is {key!r}"
                    )

    def child(self, name: str) -> "Document":
        key = self.key(name)
        return Document(self.entries[key], f"{self.place}: {key}")

    def children(self, name: str) -> list["Document"]:
        key = self.key(name)
        if not isinstance(self.entries[key], list):
            raise ValueError(f"{self.place}: {key} must be a list")
        return [Document(item, f"{self.place}: {key}") for item in self.entries[key]]

    def text(self, *names: str) -> str:
        key = self.key(*names)
        if isinstance(self.entries[key], dict | list):
            raise ValueError(f"{self.place}: {key} must be a single value")
        return str(self.entries[key]).strip().strip('"').lower()

    def numbers(self, *names: str, shape: tuple[int, ...] | None = None) -> Matrix:
        """From a list, a list of rows, a matrix with `data`, or text. Flat unless given a shape."""
        key = self.key(*names)
        value = self.entries[key]
        if isinstance(value, dict):
            matrix = self.child(key)
            value = value[matrix.key("data")]
        if isinstance(value, str):
            value = re.findall(r"[^\s;\[\]]+", value)
        with naming(self.place):
            _check_small(key, value)
            values = finite_array(key, value)
            if shape and len(values) != np.prod(shape):
                raise ValueError(f"{key} must have {np.prod(shape)} numbers, got {len(values)}")
        return values.reshape(shape or -1)

    def number(self, *names: str) -> float:
        return float(self.numbers(*names, shape=(1,))[0])


def _plain(key: str) -> str:
    return key.replace("_", "").lower()


def _is_slip(found: str, wanted: str) -> bool:
    """Keys that differ only in their numbers are each other's fellows."""
    if abs(len(found) - len(wanted)) > 3 or re.sub(r"\d", "", found) == re.sub(r"\d", "", wanted):
        return False
    return sorted(found) == sorted(wanted) or SequenceMatcher(None, found, wanted).ratio() >= 0.8


def _parse(text: str) -> Any:
    if text.startswith("<"):
        return _from_xml(ElementTree.fromstring(text))
    if re.match(r"\w+ *=", text):
        return dict(re.findall(r"^(\w+) *=(.*)", text, re.MULTILINE))
    # OpenCV's header is not valid YAML. The base loader builds only text, lists and dictionaries.
    text = re.sub(r"^%YAML.*", "", text, flags=re.MULTILINE)
    return next(yaml.load_all(text, yaml.BaseLoader), None)


def _from_xml(element: ElementTree.Element) -> Any:
    return {child.tag: _from_xml(child) for child in element} or element.text or ""


def _check_small(key: str, value: Any, depth: int = 0) -> None:
    """A few lines of YAML aliases can stand for any number of values."""
    if isinstance(value, list):
        if depth > 2 or len(value) > _LONGEST_LIST:
            raise ValueError(f"{key} has too many numbers")
        for item in value:
            _check_small(key, item, depth + 1)
