"""Merges gcov's counts, prints the lines of src reached in each layer, and lists what was not reached.

    report.py SOURCE_DIRECTORY BUILD_DIRECTORY COUNTS_DIRECTORY

Any .gcda file below COUNTS_DIRECTORY counts whose path ends with the one that it has in the build.
"""

import functools
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# What gcov counts on such a line is the unwinding of exceptions.
NO_CODE = re.compile(r"[\s{}()\[\];,]*(else[\s{]*)?(//.*)?")


def with_coroutines(notes: bytes) -> bytes:
    """GCC 12 marks each coroutine's body as the compiler's own work, which gcov would leave out."""
    return notes.replace(b".actor\0\1\0\0\0", b".actor\0\0\0\0\0")


def read_counts(notes: Path, counts: list[Path]) -> Iterator[dict[str, Any]]:
    """Yields gcov's record of each source file of one unit, for each of its count files."""
    with tempfile.TemporaryDirectory() as directory:
        unit = Path(directory, "unit.gcda")
        unit.with_suffix(".gcno").write_bytes(with_coroutines(notes.read_bytes()))
        for data in [file.read_bytes() for file in counts] or [b""]:
            if data:
                unit.write_bytes(data)
            command = ["gcov", "--stdout", "--json-format", "--demangled-names", str(unit)]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if data and (result.returncode != 0 or result.stderr):
                sys.exit(f"gcov cannot use the counts for {notes}: {result.stderr.strip()}")
            yield from json.loads(result.stdout)["files"]


class Coverage:
    """Whether each line and function ran, in any unit, instantiation or process."""

    def __init__(self, source: Path) -> None:
        self.source = source
        self.lines: dict[Path, dict[int, bool]] = defaultdict(lambda: defaultdict(bool))
        self.functions: dict[Path, dict[int, bool]] = defaultdict(lambda: defaultdict(bool))

    def add(self, record: dict[str, Any]) -> None:
        path = Path(record["file"]).resolve()
        if not path.is_relative_to(self.source / "src"):
            return
        for line in record["lines"]:
            if not NO_CODE.fullmatch(text_of(path)[line["line_number"] - 1]):
                self.lines[path][line["line_number"]] |= line["count"] > 0
        for function in record["functions"]:
            self.functions[path][function["start_line"]] |= function["execution_count"] > 0

    def unreached(self, what: dict[Path, dict[int, bool]]) -> str:
        return "".join(
            f"{path.relative_to(self.source)}:{number}: {text_of(path)[number - 1].strip()}\n"
            for path in sorted(what)
            for number, reached in sorted(what[path].items())
            if not reached
        )

    def table(self) -> str:
        layers: dict[str, list[bool]] = defaultdict(list)
        for path in sorted(self.lines):
            layers[path.relative_to(self.source).parts[1]] += self.lines[path].values()
        layers["all of src"] = [reached for layer in layers.values() for reached in layer]
        rows = [f"{'layer':<12}{'lines':>8}{'reached':>9}{'share':>8}"]
        for name, lines in layers.items():
            rows.append(f"{name:<12}{len(lines):>8}{sum(lines):>9}{sum(lines) / len(lines):>8.1%}")
        return "\n".join(rows)


@functools.cache
def text_of(path: Path) -> list[str]:
    return path.read_text().split("\n")


def main(source: Path, build: Path, counts_directory: Path) -> None:
    counts = [file for file in counts_directory.rglob("*.gcda") if file.stat().st_size > 0]
    coverage = Coverage(source)
    for notes in build.rglob("*.gcno"):
        own = [file for file in counts if str(file).endswith(str(notes.with_suffix(".gcda")))]
        # A unit of the product that never ran has its lines all the same.
        if own or notes.is_relative_to(build / "src"):
            for record in read_counts(notes, own):
                coverage.add(record)
    (build / "unreached-lines.txt").write_text(coverage.unreached(coverage.lines))
    (build / "unreached-functions.txt").write_text(coverage.unreached(coverage.functions))
    print(coverage.table())
    print(f"What was not reached is listed in {build}/unreached-{{lines,functions}}.txt")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
