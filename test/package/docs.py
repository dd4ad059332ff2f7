"""Compiles the C++ and Java blocks of the docs against an installation, and follows their links.

usage: docs.py SOURCE_FOLDER PREFIX
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path


def blocks(pages: list[Path], language: str) -> Iterator[tuple[str, str]]:
    """Yields each block's place, in the form that `#line` takes, and its code."""
    for page in pages:
        text = page.read_text()
        for block in re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, block.start(1)) + 1
            yield f'{line} "{page}"', block[1]


def cpp_unit(pages: list[Path]) -> str:
    """Wraps each whole program in a namespace, and each fragment in a coroutine."""
    includes, bodies = ['#include "docs_prelude.hpp"'], []
    for number, (place, code) in enumerate(blocks(pages, "cpp")):
        includes += re.findall(r"^#include.*", code, re.MULTILINE)
        code = f"\n#line {place}\n" + re.sub(r"^#include.*", "", code, flags=re.MULTILINE)
        if "int main(" in code:
            code = code.replace("int main(", "void main(")
            bodies.append(f"namespace program_{number} {{{code}}}")
        else:
            bodies.append(f"Task fragment_{number}() {{{code}co_return;}}")
    return "\n".join(includes + bodies)


def java_unit(pages: list[Path], package: str) -> str:
    """The blocks that mention a Node use the Node API, and the others the thin layer."""
    chosen = [code for _, code in blocks(pages, "java")
              if ("Node" in code) == (package == "io.farpoint")]
    methods = [f"void fragment{number}() throws Exception {{\n{code}}}"
               for number, code in enumerate(chosen)]
    return (f"import {package}.*; import java.nio.*; import java.nio.charset.*;\n"
            f"class {package.replace('.', '_')} {{ {' '.join(methods)} }}")


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> Iterator[str]:
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for link in re.findall(r"\]\(([^):]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield f"{page}: {link} leads nowhere"


def main() -> int:
    source, prefix = map(Path, sys.argv[1:])
    pages = [source / "README.md", source / "CHANGELOG.md", *sorted((source / "docs").glob("*.md"))]
    broken = [message for page in pages for message in broken_links(page)]
    print(*broken, sep="\n", end="\n" if broken else "")
    Path("docs.cpp").write_text(cpp_unit(pages))
    for package in ("io.farpoint", "io.farpoint.ucp"):
        Path(package + ".java").write_text(java_unit(pages, package))
    commands = [
        ["c++", "-std=c++20", "-fsyntax-only", f"-I{prefix}/include", f"-I{Path(__file__).parent}",
         "docs.cpp"],
        ["javac", "-cp", f"{prefix}/share/java/farpoint.jar", "io.farpoint.java",
         "io.farpoint.ucp.java"],
    ]
    return any([subprocess.call(command) for command in commands]) or bool(broken)


if __name__ == "__main__":
    sys.exit(main())
