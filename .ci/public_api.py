"""Print a crate's public items with their signatures, one a line, from the folder of its rustdoc pages."""

import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
HEADER = re.compile(r'<(h[34]) class="code-header">(.*?)</\1>', re.DOTALL)
# Of the automatic traits, only these are promised. Blanket and foreign implementations are others' to change.
PROMISED = re.compile(r"impl(<.*>)? (Send|Sync) for ")
NOT_OURS = re.compile(
    r'<h2 id="(deref-methods|blanket-implementations|foreign-impls|implementors).*?(?=<h2 id=|$)', re.S
)


def text(markup: str) -> str:
    markup = re.sub(r"<summary.*?</summary>", "", markup, flags=re.DOTALL).replace("<div", " <div")
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def signatures(page: str) -> Iterator[str]:
    for declaration in DECLARATION.findall(page):
        yield from filter(None, map(text, declaration.splitlines()))
    own, _, automatic = NOT_OURS.sub("", page).partition('<h2 id="synthetic-implementations"')
    for level, header in HEADER.findall(own):
        if " for " in text(header) if level == "h3" else text(header).startswith(("pub ", "type ")):
            yield text(header)
    yield from filter(PROMISED.match, (text(header) for _, header in HEADER.findall(automatic)))


def main(folder: Path) -> None:
    for path in sorted(folder.rglob("*.*.html")):
        if lines := list(signatures(path.read_text())):
            print("::".join([*path.relative_to(folder).parent.parts, path.name.split(".")[1]]))
            print(*(f"    {line}" for line in lines), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
