"""check_manual.py COMMAND PAGE...: checks the examples and links of Markdown pages.

C and C++ must be quoted from a source that CI builds, or be a whole program that compiles. YAML
must plan. Shell must run, unless a comment before it says why it cannot; then it must parse and use
only flags that the command has. A console transcript must be true. Local links must resolve.
"""

import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
COMMAND_LINE = re.compile(r"(?:\bcqrt|tools/run) (bench|plan|doctor|sim|soak|top)\b((?:(?! -- )[^#\n])*)")
NOT_RUN = re.compile(r"<!-- not run: [^\n]+ -->\n\Z")
TOPOLOGY = "package:2 numa:1 l3:1 core:8 pu:2"


def squeezed(code: str) -> str:
    """Without white space, which a quotation may lay out anew."""
    return "".join(code.split())


def failure_of(command: list[str], text: str) -> Iterator[str]:
    result = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        yield result.stderr.strip() or f"{command[0]} failed"


def check_code(language: str, code: str, sources: list[str]) -> Iterator[str]:
    quotation = squeezed(code)
    if any(quotation in source for source in sources):
        return
    if "int main(" not in code:
        yield "no source under examples/ or tests/docs/ has this code"
        return
    dialect = ["-xc", "-std=c11"] if language == "c" else ["-xc++", "-std=c++20"]
    flags = ["-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-Iruntime/include"]
    yield from failure_of(["gcc", *dialect, *flags, "-"], code)


def check_shell(code: str, cqrt: str) -> Iterator[str]:
    yield from failure_of(["bash", "-n"], code)
    for subcommand, arguments in COMMAND_LINE.findall(code.replace("\\\n", " ")):
        usage = subprocess.check_output([cqrt, subcommand, "--help"], text=True)
        for flag in re.findall(r"(?<= )--?[A-Za-z][\w-]*", arguments):
            if not re.search(rf"(?<![\w-]){flag}(?![\w-])", usage):
                yield f"cqrt {subcommand} has no {flag}"


def run_shell(code: str, folder: str) -> Iterator[str]:
    yield from failure_of(["tests/docs/run_block.sh", folder], code)


def check_transcript(code: str, cqrt: str, folder: str) -> Iterator[str]:
    """A line `$ cqrt ...` and its output. cqrt.yaml is the page's first YAML block."""
    command, expected = code.split("\n", 1)
    words = [str(Path(cqrt).resolve()), *shlex.split(command)[2:]]
    result = subprocess.run(
        words, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    if result.stdout != expected:
        yield f"it prints:\n{result.stdout}"


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)$", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def check_links(page: Path) -> Iterator[str]:
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield f"{page}: the link to {path}#{anchor} leads nowhere"


def check_page(page: Path, cqrt: str, sources: list[str], folder: str) -> Iterator[str]:
    text = page.read_text()
    config = Path(folder, "cqrt.yaml")
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language in ("c", "cpp"):
            faults = check_code(language, code, sources)
        elif language == "yaml":
            if not config.exists():
                config.write_text(code)
            faults = failure_of([cqrt, "plan", "--config", "/dev/stdin", "--topology", TOPOLOGY], code)
        elif language in ("sh", "bash"):
            excused = NOT_RUN.search(text, 0, block.start())
            faults = check_shell(code, cqrt) if excused else run_shell(code, folder)
        elif language == "console":
            faults = check_transcript(code, cqrt, folder)
        else:
            continue
        line = text.count("\n", 0, block.start()) + 1
        yield from (f"{page}:{line}: {fault}" for fault in faults)
    yield from check_links(page)


def main(cqrt: str, pages: list[str]) -> int:
    sources = [
        squeezed(path.read_text())
        for folder in ("examples", "tests/docs")
        for path in Path(folder).rglob("*")
        if path.suffix in (".c", ".cc", ".h")
    ]
    faults: list[str] = []
    for page in pages:
        with tempfile.TemporaryDirectory() as folder:
            faults += check_page(Path(page), cqrt, sources, folder)
    print("\n".join(faults) if faults else f"the examples and links of {len(pages)} pages hold")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
