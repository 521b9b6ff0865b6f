"""The released commits, taken from the repository's history and run with today's libraries."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
FORMAT_1 = "43ab41c"


class Release:
    def __init__(self, commit, folder):
        self.folder = Path(folder)
        git = ["git", "-C", ROOT, "archive", commit]
        archive = subprocess.run(git, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)

    def fetchman2(self, *arguments, expect=0):
        done = subprocess.run(
            [sys.executable, "-m", "fetchman2", *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": str(self.folder)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == expect, done.stderr[-4000:]
        return done
