"""What the command line asks of the parts."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    out: Path
    data: Path
    scale: float
    uuid_keys: bool
    contenders: list[str]
    rounds: int
    seconds: float
    minutes: float
    commits: int

    def result_file(self, part: str, extension: str) -> Path:
        return self.out / f"{part}{'-uuid' if self.uuid_keys else ''}.{extension}"
