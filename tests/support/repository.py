"""A Git repository with a copy of docs/examples, and the real kustomize.

repo = Repository(tmp_path / "fleet")                   # with one commit, on main
repo.edit("class/templates.yaml", "large", "xlarge")    # returns file:line of the edit
repo.write("a.yaml", text)      repo.commit()       repo.git("status")
"""

import os
import shutil
import subprocess
from pathlib import Path

from reconciler.sandbox.tools import ensure_tools

EXAMPLES = Path(__file__).resolve().parents[2] / "docs" / "examples"
GIT_ENVIRONMENT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def kustomize_binary():
    return ensure_tools(["kustomize==5.8.1"]) / "kustomize"


def folder_of(folder, *programs):
    """Makes a folder for PATH that has only these programs."""
    folder.mkdir()
    for program in map(Path, programs):
        (folder / program.name).symlink_to(shutil.which(program))
    return str(folder)


class Repository:
    def __init__(self, folder):
        self.folder = Path(shutil.copytree(EXAMPLES, folder))
        self.git("init", "--initial-branch=main")
        self.commit()

    def git(self, *arguments):
        settings = "user.name=Test", "user.email=test@example.com", "protocol.file.allow=always", "maintenance.auto=no"
        argv = ["git", *(word for each in settings for word in ("-c", each)), *map(str, arguments)]
        env = os.environ | GIT_ENVIRONMENT
        return subprocess.run(argv, cwd=self.folder, env=env, check=True, capture_output=True, text=True).stdout

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--message=Change")

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def edit(self, name, old, new):
        before, found, after = (self.folder / name).read_text().partition(old)
        assert found, f"{name} lacks {old}"
        self.write(name, before + new + after)
        return f"{name}:{len((before + new).splitlines())}"
