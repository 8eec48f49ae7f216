"""The API reference as Markdown: a page for each public header, one for each folder, and an index of names."""

import re
from collections import defaultdict
from os.path import relpath
from pathlib import Path

from declarations import Entry, read_headers

INCLUDE_FOLDERS = (Path("api/include/tenon"), Path("core/include/tenon"))
ROOT = Path("reference")
NAMES_IN_A_HEADING = 8

# Every folder of headers, in the menu's order.
FOLDERS = {
    ".": "Tensors, autograd and compiling",
    "ops": "Functions",
    "nn": "Modules and layers",
    "optim": "Optimizers and schedules",
    "data": "Data",
    "io": "Weights and checkpoints",
    "models": "ResNet and GPT-2",
    "language": "Language models",
    "text": "Tokenizers and chat formats",
    "core": "Backends, settings and ops",
    "plugin": "Plugins",
}

Menu = list["str | dict[str, str | Menu]"]


def included_as(path: Path) -> Path | None:
    """What follows `tenon/` in the include of a public header, or of those in a folder."""
    return next((path.relative_to(folder) for folder in INCLUDE_FOLDERS if path.is_relative_to(folder)), None)


def page_of(name: Path) -> Path:
    return ROOT / (f"{name}.md" if name.suffix else name / "index.md")


def prose(comment: str, page: Path) -> str:
    """A comment as Markdown, in which only backticks and indented lines have a meaning."""

    def escape(match: re.Match[str]) -> str:
        text = match[0]
        if text.startswith("docs/"):
            return f"[{text}]({relpath(text, page.parent)})"
        return {"<": "&lt;", "*": r"\*", "_": r"\_", "[": r"\["}.get(text, text)

    return re.sub(r"`[^`]*`|^    .*|docs/[\w/-]+\.md|[<*_\[]", escape, comment, flags=re.MULTILINE)


class HeaderPage:
    def __init__(self, name: Path, entries: list[Entry], is_in_umbrella: bool) -> None:
        self.name = name
        self.path = page_of(name)
        self.summary = re.split(r"(?<=[.:])\s", entries[0].comment.replace("\n", " "))[0].rstrip(".:")
        # For each name, the section that first declares it.
        self.anchors: dict[str, str] = {}
        self.sections = 0
        note = "  // or <tenon/tenon.hpp>" if is_in_umbrella else ""
        self.blocks = [f"# {name}", f"```cpp\n#include <tenon/{name}>{note}\n```"]
        for entry in entries:
            self.add(entry, "##")

    def add(self, entry: Entry, level: str) -> None:
        if entry.names:
            anchor = re.sub(r"\W+", "-", entry.names[0]).strip("-")
            self.sections += 1
            if anchor in self.anchors.values() or entry.names[0] in self.anchors:
                anchor += f"-{self.sections}"
            self.anchors = dict.fromkeys(entry.names, anchor) | self.anchors
            # A member's class is named once, and its namespace not at all.
            first, *others = ("::".join(name.split("::")[-2:]) for name in entry.names)
            names = entry.names if level == "##" else [first, *(name.split("::")[-1] for name in others)]
            shown = ", ".join(f"`{name}`" for name in names[:NAMES_IN_A_HEADING])
            more = " and more" if len(entry.names) > NAMES_IN_A_HEADING else ""
            self.blocks.append(f"{level} {shown}{more} {{#{anchor}}}")
        elif not entry.code and self.sections > 0:
            self.blocks.append("---")  # this comment is about what follows
        self.blocks.append(prose(entry.comment, self.path))
        if entry.code:
            self.blocks.append(f"```cpp\n{entry.code}\n```")
        for member in entry.members:
            self.add(member, level + "#")


def reached_from(name: Path, headers: dict[Path, Path], reached: set[Path]) -> set[Path]:
    for include in re.findall(r"^#include <tenon/(.*)>", headers[name].read_text(encoding="utf-8"), re.MULTILINE):
        if Path(include) not in reached:
            reached.add(Path(include))
            reached_from(Path(include), headers, reached)
    return reached


def folder_page(folder: str, pages: list[HeaderPage]) -> str:
    rows = [f"| [`{page.name.name}`]({page.path.name}) | {prose(page.summary, page.path)} |" for page in pages]
    return "\n".join([f"# {FOLDERS[folder]}", "", "| header | declares |", "|---|---|", *rows])


def index_of_names(pages: list[HeaderPage]) -> str:
    links: dict[str, list[str]] = defaultdict(list)
    names = [(name, page) for page in pages for name in page.anchors if "operator" not in name and "~" not in name]
    for name, page in sorted(names, key=lambda pair: (pair[0].split("::")[-1].lower(), pair[0])):
        target = f"{page.path.relative_to(ROOT)}#{page.anchors[name]}"
        links[name.split("::")[-1][0].upper()].append(f"[`{name}`]({target})")
    sections = [f"## {letter}\n\n{' '.join(row)}" for letter, row in links.items()]
    return "\n\n".join(
        ["# All names", "C++ names are in the namespace `tenon`, and sorted by their last part.", *sections]
    )


def make_reference(xml_folder: Path) -> tuple[dict[Path, str], Menu]:
    """The pages by their path, and their menu."""
    headers = {path.relative_to(top): path for top in INCLUDE_FOLDERS for path in sorted(top.rglob("*.h*"))}
    entries = read_headers(xml_folder, list(headers.values()))
    in_umbrella = reached_from(Path("tenon.hpp"), headers, set())
    folders: dict[str, list[HeaderPage]] = {folder: [] for folder in FOLDERS}
    for name, path in headers.items():
        if "Nothing here is for users" not in entries[path][0].comment.replace("\n", " "):
            folders[str(name.parent)].append(HeaderPage(name, entries[path], name in in_umbrella))

    every_page = [page for pages in folders.values() for page in pages]
    texts = {page.path: "\n\n".join(page.blocks) for page in every_page}
    texts[ROOT / "names.md"] = index_of_names(every_page)
    menu: Menu = []
    for folder, pages in folders.items():
        index = page_of(Path(folder))
        texts[index] = folder_page(folder, pages)
        headers_menu: Menu = [{page.name.name: str(page.path)} for page in pages]
        menu.append({FOLDERS[folder]: [str(index), *headers_menu]})
    return texts, [*menu, {"All names": str(ROOT / "names.md")}]
