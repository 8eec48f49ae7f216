"""Keeps source files out of a built site's search, and fails on a dead link: python3 site/finish.py SITE"""

import json
import re
import sys
from os.path import dirname, exists, join, normpath
from pathlib import Path
from urllib.parse import unquote, urlsplit


def trim_search(index_path: Path) -> None:
    index = json.loads(index_path.read_text(encoding="utf-8"))
    hidden = ("source/", "reference/names.html")
    index["docs"] = [section for section in index["docs"] if not section["location"].startswith(hidden)]
    index_path.write_text(json.dumps(index), encoding="utf-8")


def check_links(site: Path) -> None:
    # The page for a missing address has no place of its own, from which its links could be followed.
    pages = {str(path): path.read_text(encoding="utf-8") for path in site.rglob("*.html") if path.name != "404.html"}
    anchors = {page: {"", *re.findall(r' id="([^"]*)"', html)} for page, html in pages.items()}
    count = 0
    dead = []
    for page, html in pages.items():
        for link in set(re.findall(r' (?:href|src)="([^"]*)"', html)):
            url = urlsplit(link)
            if url.scheme:
                continue
            target = normpath(join(dirname(page), unquote(url.path))) if url.path else page
            count += 1
            if not exists(target) or unquote(url.fragment) not in anchors.get(target, {""}):
                dead.append(f"{page}: {link} is dead")
    if dead or count == 0:
        sys.exit("\n".join(sorted(dead)) or "no links were found")
    print(f"site: {len(pages)} pages in {site}, and none of their {count} links is dead")


if __name__ == "__main__":
    trim_search(Path(sys.argv[1]) / "search/search_index.json")
    check_links(Path(sys.argv[1]))
