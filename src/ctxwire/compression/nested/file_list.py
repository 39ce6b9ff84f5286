"""Names all the files of a diff or a search on one line."""

from collections import defaultdict
from collections.abc import Iterator, Mapping


def whole_lists(files: Mapping[str, str]) -> Iterator[str]:
    """Yields ever shorter lines: with a remark on each file, with names alone, and by folder."""
    title = f"computed: {len(files)} files"
    yield f"{title}: {', '.join(f'{name} ({remark})' if remark else name for name, remark in files.items())}"
    names = list(files)
    yield f"{title}: {' '.join(names) if _have_no_spaces(names) else ', '.join(names)}"
    yield f"{title}: {_by_folder(names)}"


def partial_lists(files: Mapping[str, str]) -> Iterator[str]:
    """Yields lines with ever fewer of the first files."""
    names = list(files)
    while len(names) > 1:
        names = names[: len(names) * 3 // 4]
        yield f"computed: {len(files)} files, of which the first {len(names)}: {_by_folder(names)}"


def _have_no_spaces(names: list[str]) -> bool:
    return " " not in "".join(names)


def _by_folder(names: list[str]) -> str:
    """Returns the names as a shell would shorten them: "src/{a.py,b.py}"."""
    folders = defaultdict(list)
    for name in names:
        folder, slash, base = name.rpartition("/")
        folders[folder + slash].append(base)
    groups = [
        f"{folder}{{{','.join(bases)}}}" if folder and len(bases) > 1 else ", ".join(folder + base for base in bases)
        for folder, bases in folders.items()
    ]
    return ", ".join(groups)
