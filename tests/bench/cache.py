"""Generated input, kept between runs."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from isolation import announce, isolated


def cached(folder: Path, fill: Callable[..., None], *arguments: object) -> Path:
    """Calls `fill(folder, *arguments)` unless the folder exists. It appears whole or not at all."""
    if not folder.exists():
        announce(f"generating {folder}")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch) / folder.name
            draft.mkdir()
            isolated(fill, draft, *arguments)
            draft.rename(folder)
    return folder


def generate_tpch(folder: Path, scale: float, tables: list[str]) -> None:
    """Writes `<table>.parquet` with Snappy, which is also Grebe's codec."""
    tool = Path(sys.executable).parent / "tpchgen-cli"
    flags = [f"--tables={','.join(tables)}", f"--scale-factor={scale}", "--compression=SNAPPY"]
    subprocess.run([tool, "parquet", "--quiet", *flags, f"--output-dir={folder}"], check=True)
