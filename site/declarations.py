"""What the public headers declare, with the comments above it. Doxygen says where each declaration is."""

import re
import textwrap
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

COMMENT = re.compile(r"\s*(///?|/\*|\*/|\*(?= |$)) ?")
# Lines that tell a reader nothing.
PLUMBING = re.compile(
    r'#(?!define)|#define \w+_H$|namespace .*\{$|\}(  // namespace.*)?$|extern "C"|(class|struct) \w+;'
    r"|\s*(// clang-format|friend (class|struct)|TENON_MEMBERS\()"
)
INTERNAL_NAMESPACE = re.compile(r"namespace (tenon::)?(internal|detail) \{")
OWN_USE = re.compile(r"for (Tenon|the library)'s own use", re.IGNORECASE)

# A class with more lines than this is shown a few members at a time.
LONG_CLASS = 45


@dataclass
class Places:
    """Where things are in one header, by line from 0."""

    names: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    # The last line of the type or function body that begins at a line.
    type_ends: dict[int, int] = field(default_factory=dict)
    body_ends: dict[int, int] = field(default_factory=dict)


@dataclass
class Entry:
    """Declarations that share a comment, or a comment that stands alone."""

    comment: str
    names: list[str] = field(default_factory=list)
    code: str = ""
    members: list["Entry"] = field(default_factory=list)


def name_of(node: ElementTree.Element) -> str:
    name = node.findtext("compoundname") or node.findtext("qualifiedname") or node.findtext("name") or ""
    if "@" in name:  # an enum without a name goes by its first value
        name = node.findtext("enumvalue/name", "")
    return name.removeprefix("tenon::")


def read_places(xml_folder: Path) -> dict[Path, Places]:
    places: dict[Path, Places] = defaultdict(Places)
    for path in sorted(xml_folder.glob("*.xml")):
        for node in ElementTree.parse(path).iter():
            location = node.find("location")
            kind = node.get("kind")
            if location is None or kind in ("file", "dir", "namespace"):
                continue
            header = places[Path(location.attrib["file"])]
            line = int(location.attrib["line"]) - 1
            header.names[line].append(name_of(node))
            end = int(location.get("bodyend", -1)) - 1
            if end < 0:
                continue
            if kind in ("class", "struct", "enum"):
                header.type_ends[line] = end
            elif kind in ("function", "friend"):
                # It may be defined apart from its declaration.
                places[Path(location.attrib["bodyfile"])].body_ends[int(location.attrib["bodystart"]) - 1] = end
    return places


def without_body(definition: str) -> str:
    depth = 0
    for at, character in enumerate(definition):
        depth += (character == "(") - (character == ")")
        if depth == 0 and (character == "{" or definition.startswith(" : ", at)):
            return definition[:at].rstrip() + ";"
    return definition


def public_lines(path: Path, places: Places) -> dict[int, str]:
    """The header by line, without its private and internal parts, or the bodies of functions and macros."""
    source = path.read_text(encoding="utf-8").splitlines()
    lines: dict[int, str] = {}

    def next_line(pattern: str) -> int:
        return next(later for later in range(at + 1, len(source)) if re.match(pattern, source[later]))

    at = 0
    while at < len(source):
        line = source[at]
        indent = " " * (len(line) - len(line.lstrip()))
        if INTERNAL_NAMESPACE.match(line):
            at = next_line(r"\}  // namespace")
        elif line.strip() == "private:":
            at = next_line(indent + r"(\}|public:|protected:)") - 1
        elif "The rest is" in line and OWN_USE.search(line):
            at = next_line(indent[4:] + r"(\}|protected:)") - 1
        elif line.startswith("#define") and line.endswith("\\"):
            lines[at] = line.rstrip(" \\")
            at = next_line(r".*[^\\]$")
        elif at in places.body_ends:
            lines[at] = without_body("\n".join(source[at : places.body_ends[at] + 1]))
            at = places.body_ends[at]
        elif not PLUMBING.match(line):
            lines[at] = line
        at += 1
    return lines


def as_code(lines: list[str]) -> str:
    code = re.sub(r"\n\n+(?=\n|\s*\};|$)", "\n", "\n".join(lines))
    return textwrap.dedent(code.replace("{\n\n", "{\n")).strip("\n")


def type_entry(comment: str, head: list[str], lines: dict[int, str], places: Places) -> Entry:
    """`head` is what comes before the type's own first line, such as its template parameters."""
    first, *inner = lines
    entry = Entry(comment, places.names[first][:1], as_code([*head, *lines.values()]))
    has_functions = any(number in places.body_ends or lines[number].endswith(");") for number in inner)
    if len(lines) > LONG_CLASS and has_functions:
        entry.code = as_code([*head, lines[first].rstrip(" {") + ";"])
        entry.members = split_entries({number: lines[number] for number in inner[:-1]}, places)
    return entry


def split_entries(lines: dict[int, str], places: Places) -> list[Entry]:
    entries: list[Entry] = []
    comment: list[str] = []
    code: dict[int, str] = {}

    def finish() -> None:
        names = dict.fromkeys(name for number in code for name in places.names[number])
        text = as_code(list(code.values()))
        if any(COMMENT.match(line) for line in code.values()):
            # Members stand close together, and this comment is not about them all.
            entries.append(Entry("", list(names), "".join(f"/// {line}\n" for line in comment) + text))
        elif comment or code:
            entries.append(Entry("\n".join(comment), list(names), text))
        comment.clear()
        code.clear()

    type_end = -1
    for number, line in lines.items():
        if number <= type_end:
            continue
        if not line or line.strip() in ("public:", "protected:"):
            finish()
            if "protected:" in line:
                entries.append(Entry("The rest is `protected`."))
        elif (marker := COMMENT.match(line)) and not (code and line.startswith(" ")):
            if code:
                finish()
            comment.append(line[marker.end() :].removesuffix("*/").rstrip())
        elif number in places.type_ends and places.names[number] and "{" in line and not line.endswith(";"):
            head = [code.pop(number - 1)] if "template <" in code.get(number - 1, "") else []
            if code:
                finish()
            type_end = places.type_ends[number]
            inside = {later: text for later, text in lines.items() if number <= later <= type_end}
            entries.append(type_entry("\n".join(comment), head, inside, places))
            comment.clear()
        else:
            code[number] = line
    finish()
    return [entry for entry in entries if not OWN_USE.search(entry.comment)]


def read_headers(xml_folder: Path, headers: list[Path]) -> dict[Path, list[Entry]]:
    """Each header's entries, of which the first is its opening comment."""
    places = read_places(xml_folder)
    return {path: split_entries(public_lines(path, places[path]), places[path]) for path in headers}
