"""Gathers what MkDocs needs in FOLDER, which has Doxygen's `xml`: python3 site/pages.py FOLDER

The manual keeps its layout. A link to a public header leads to its reference, and one to any other source file or
folder to a page that shows it.
"""

import json
import re
import shutil
import sys
from os.path import normpath, relpath
from pathlib import Path

from reference import Menu, included_as, make_reference, page_of

# Code is matched too, so that a link is never found inside it.
LINK = re.compile(r"^ *```(?s:.*?)^ *```|\[(?:`[^`]*`|[^\]`])+\]\((?P<path>[\w./-]+)(?=[#)])|`[^`]*`", re.MULTILINE)
LANGUAGES = {".txt": "cmake", ".cmake": "cmake", ".py": "python", ".c": "c", ".h": "c", ".cl": "c", "": "text"}


class Manual:
    def __init__(self) -> None:
        self.pages: dict[Path, str] = {}
        for path in [*Path().glob("*.md"), *Path("docs").rglob("*.md")]:
            self.pages[path] = self.relinked(path)

    def relinked(self, page: Path) -> str:
        def relink(match: re.Match[str]) -> str:
            if match["path"] is None:
                return match[0].replace("\\|", "|") if "\n" not in match[0] else match[0]  # GitHub's escape in a table
            target = self.page_for(Path(normpath(page.parent / match["path"])))
            return match[0].removesuffix(match["path"]) + relpath(target, page.parent)

        return LINK.sub(relink, page.read_text(encoding="utf-8"))

    def page_for(self, path: Path) -> Path:
        if path.suffix in (".md", ".svg"):
            return path
        if (name := included_as(path)) is not None:
            return page_of(name)
        page = Path("source") / f"{path}.md"
        if page not in self.pages:
            self.pages[page] = f"# {path}\n\n{self.show(path, page)}"
        return page

    def show(self, path: Path, page: Path) -> str:
        if path.is_file():
            return f"````{LANGUAGES.get(path.suffix, 'cpp')}\n{path.read_text(encoding='utf-8')}````"
        entries = [entry for entry in sorted(path.iterdir()) if not entry.name.startswith((".", "build"))]
        return "\n".join(f"- [`{entry.name}`]({relpath(self.page_for(entry), page.parent)})" for entry in entries)


def manual_menu() -> Menu:
    """The README's tables of pages, which must list them all."""
    tables = Path("README.md").read_text(encoding="utf-8").partition("\n## Documentation\n")[2]
    menu: Menu = [{"Home": "README.md"}]
    unlisted = set(Path("docs").rglob("*.md"))
    for title, rows in re.findall(r"^\| (.+) \| \|\n((?:\|.*\n)+)", tables, re.MULTILINE):
        links = re.findall(r"^\| \[(.+?)\]\((.+?)\)", rows, re.MULTILINE)
        menu.append({title: [{text.replace("`", ""): path} for text, path in links]})
        unlisted -= {Path(path) for _, path in links}
    if unlisted:
        sys.exit(f"README.md does not list {', '.join(map(str, sorted(unlisted)))}")
    return menu


def main() -> None:
    folder = Path(sys.argv[1])
    reference, reference_menu = make_reference(folder / "xml")
    shutil.copytree("docs", folder / "pages/docs")
    shutil.copy("site/style.css", folder / "pages")
    for path, text in (Manual().pages | reference).items():
        target = folder / "pages" / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text + "\n", encoding="utf-8")

    menu = json.dumps([*manual_menu(), {"API reference": reference_menu}])
    settings = Path("site/mkdocs.yml").read_text(encoding="utf-8")
    (folder / "mkdocs.yml").write_text(f"{settings}\nnav: {menu}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
