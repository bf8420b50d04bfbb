"""Get the lessons into Colab: as self-contained notebooks, or from a GitHub repository.

It needs only the standard library, so `make colab` installs nothing.
"""

import argparse
import base64
import io
import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
_BADGE = re.compile(r"\[!\[Open in Colab\].*")
_UNPACK = """\
# @title tutorial_lib, packed into this notebook. Run this cell first.
import base64, io, sys, tempfile, zipfile

PACKED = "{packed}"
if "tutorial_lib" not in sys.modules:
    sys.path.insert(0, tempfile.mkdtemp())
    zipfile.ZipFile(io.BytesIO(base64.b64decode(PACKED))).extractall(sys.path[0])"""


def write_self_contained(out: Path, root: Path = ROOT) -> None:
    hidden = {"cellView": "form", "jupyter": {"source_hidden": True}}
    cell: dict[str, Any] = {"cell_type": "code", "execution_count": None, "id": "library"}
    cell |= {"metadata": hidden, "outputs": []}
    out.mkdir(parents=True, exist_ok=True)
    for lesson in lessons(root):
        notebook = json.loads(text := lesson.read_text(encoding="utf-8"))
        del notebook["metadata"]["jupytext"]  # these copies have no .py twin
        if "bootstrap.setup(" in text:  # the lesson on JAX needs no library
            files = [f for f in library(root) if f.suffix != ".png" or f.name in text]
            code = _unpacker(files, root)
            notebook["cells"].insert(1, cell | {"source": code})
        _write(notebook, out / lesson.name)


def _unpacker(files: list[Path], root: Path) -> str:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed:
        for path in files:
            packed.write(path, path.relative_to(root))
    return _UNPACK.format(packed=base64.b64encode(archive.getvalue()).decode())


def write_address(repo: str, branch: str, root: Path = ROOT) -> None:
    """Rewrite the lessons and the README in place. Running it again replaces the address."""
    if not re.fullmatch(r"[A-Za-z0-9-]+/[\w.-]+", repo, re.ASCII) or repo.endswith(".git"):
        raise SystemExit(f"REPO={repo!r} is not a GitHub repository; use REPO=owner/name.")
    if not re.fullmatch(r"[\w./-]+", branch, re.ASCII):
        raise SystemExit(f"BRANCH={branch!r} is not a plain branch name; use one like main.")

    def badge(lesson: Path) -> str:
        page = (
            f"https://colab.research.google.com/github/{repo}/blob/{branch}/notebooks/{lesson.name}"
        )
        return (
            f"[![Open in Colab](https://colab.research.google.com/assets/colab-badge.svg)]({page})"
        )

    def with_address(text: str) -> str:
        return re.sub(
            r'(?m)^LIBRARY = ".*"', f'LIBRARY = "git+https://github.com/{repo}@{branch}"', text
        )

    for lesson in lessons(root):
        notebook = json.loads(lesson.read_bytes())
        for number, cell in enumerate(notebook["cells"]):
            text = with_address("".join(cell["source"]))
            cell["source"] = (text if number else _with_badge(text, badge(lesson))).splitlines(True)
        _write(notebook, lesson)
        twin = lesson.with_suffix(".py")
        text = _with_badge(twin.read_text(encoding="utf-8"), badge(lesson), prefix="# ")
        twin.write_text(with_address(text), encoding="utf-8")
    readme = root / "README.md"
    readme.write_text(
        _with_badge(readme.read_text(encoding="utf-8"), badge(lessons(root)[0])), encoding="utf-8"
    )
    print(f"The lessons and the README now point to {repo}. Commit them and push to {branch}.")


def _with_badge(text: str, badge: str, prefix: str = "") -> str:
    """Put the badge under the title, or in place of the one that is there."""
    if _BADGE.search(text):
        return _BADGE.sub(badge, text)
    return re.sub(
        rf"(?m)^{prefix}# .*", rf"\g<0>\n{prefix.strip()}\n{prefix}{badge}", text, count=1
    )


def _write(notebook: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps(notebook, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def library(root: Path = ROOT) -> list[Path]:
    kinds = ("**/*.py", "pictures/*", "serves/*")
    return sorted(file for kind in kinds for file in (root / "tutorial_lib").glob(kind))


def lessons(root: Path = ROOT) -> list[Path]:
    return sorted((root / "notebooks").glob("[0-9][0-9]_*.ipynb"))


def main() -> None:
    argparse.ArgumentParser(
        description=f"{__doc__} Reads REPO and BRANCH from the environment."
    ).parse_args()
    # From the environment, where make puts them, so that no shell ever reads the text.
    if repo := os.environ.get("REPO"):
        write_address(repo, os.environ.get("BRANCH") or "main")
    else:
        write_self_contained(Path("build/colab"))
        print("Wrote build/colab. In Colab, choose File > Upload notebook and pick one.")


if __name__ == "__main__":
    main()
