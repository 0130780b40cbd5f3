"""Read a git repository. Nothing here writes to its working tree, its index or its refs."""

import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from xbench.errors import InputError, brief

# A git hook sets these, and they would point every command at the hook's repository and index.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
# A checkout's index is a file of its own, and must list every file.
_PLAIN_INDEX = ("core.splitIndex", "core.sparseCheckout", "index.sparse", "core.fsmonitor")
_SUBMODULE_MODE = "160000"
DIRTY = "+dirty"


class GitError(InputError):
    """The error raised when git cannot be run, or a git command fails."""


def _git(folder: Path, *arguments: str, index: Path | None = None) -> str:
    """Run git in `folder`, and return its output. With `index`, use that file as git's index."""
    variables = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-C", str(folder)]
    if index:
        variables["GIT_INDEX_FILE"] = str(index)
        command += [word for setting in _PLAIN_INDEX for word in ("-c", f"{setting}=false")]
    try:
        finished = subprocess.run(
            [*command, *arguments], env=variables, stdin=subprocess.DEVNULL, capture_output=True
        )
    except (OSError, ValueError) as error:
        raise GitError(f"git cannot be run ({error}); install it") from None
    if finished.returncode:
        raise GitError(" ".join(os.fsdecode(finished.stderr).split()))
    return os.fsdecode(finished.stdout).removesuffix("\n")


@dataclass(frozen=True)
class Repository:
    """A git working tree, whose commits can be looked up and exported without changing it."""

    root: Path

    @classmethod
    def holding(cls, path: Path) -> "Repository":
        """Return the repository that contains `path`, which need not exist. Raise GitError outside
        a working tree."""
        folder = next(one for one in (path, *path.absolute().parents) if one.is_dir())
        return cls(Path(_git(folder, "rev-parse", "--show-toplevel")).resolve())

    def commit(self, revision: str, option: str) -> str:
        """Return the full hash of a revision. `option` is the flag that gave it, for error
        messages."""
        verify = ("rev-parse", "--verify", "--quiet", "--end-of-options")
        try:
            named = _git(self.root, *verify, revision)
            if named.isalnum():  # git also answers for ^REV, which is no commit.
                return _git(self.root, *verify, f"{named}^{{commit}}")
        except GitError:
            pass
        problem = f"{option} {brief(revision)}: {self.root} has no such commit"
        if self._is_shallow():
            raise InputError(f"{problem}, as it is a shallow clone; {self._how_to_deepen()}")
        raise InputError(f"{problem}; check the name with `git log`, or get it with `git fetch`")

    def _is_shallow(self) -> bool:
        return _git(self.root, "rev-parse", "--is-shallow-repository") == "true"

    def _how_to_deepen(self) -> str:
        branches = shlex.quote("+refs/heads/*:refs/remotes/origin/*")
        return (
            f"run `git fetch --unshallow origin {branches}`, or give actions/checkout "
            "`fetch-depth: 0`"
        )

    def history(self, first: str, last: str) -> list[str]:
        """Return the commits from `first` to `last`, oldest first. A merge stands for its
        branch."""
        span = f"{first}..{last}"
        descendants = set(_git(self.root, "rev-list", "--ancestry-path", span).split())
        if not descendants:
            fix = "give an older commit of the same branch"
            raise InputError(
                f"--from {first[:12]} is no ancestor of --to {last[:12]}; "
                f"{self._how_to_deepen() if self._is_shallow() else fix}"
            )
        mainline = _git(self.root, "rev-list", "--first-parent", "--reverse", span).split()
        return [first, *(commit for commit in mainline if commit in descendants)]

    def subject(self, commit: str) -> str:
        return _git(self.root, "log", "-1", "--no-show-signature", "--format=%s", commit)

    def revision(self, files: list[Path]) -> str:
        """Return HEAD's hash, marked dirty if a tracked file has changed or one of `files` is
        untracked."""
        head = _git(self.root, "rev-parse", "--verify", "HEAD")
        own = {str(f.relative_to(self.root)) for f in files if f.is_relative_to(self.root)}
        changed = _git(self.root, "status", "--porcelain", "--untracked-files=no")
        untracked = _git(self.root, "ls-files", "--others", "--", *own) if own else ""
        return head + DIRTY if changed or untracked else head

    def export(self, commit: str, folder: Path) -> None:
        """Write the commit's files, and those of its submodules, into `folder`."""
        folder.mkdir(parents=True, exist_ok=True)
        index = folder.with_name(f"{folder.name}.xbench-index")
        try:
            _git(self.root, "read-tree", commit, index=index)
            _git(self.root, f"--work-tree={folder}", "checkout-index", "--all", index=index)
            entries = _git(self.root, "ls-files", "--stage", "-z", index=index).split("\0")
        except GitError as error:
            raise InputError(
                f"{self.root}: {commit[:12]} cannot be checked out ({error}); fetch that commit "
                "there, or free space in TMPDIR"
            ) from None
        index.unlink()
        for entry in entries:
            if not entry.startswith(_SUBMODULE_MODE):
                continue
            fields, _, path = entry.partition("\t")
            if (self.root / path / ".git").exists():
                Repository(self.root / path).export(fields.split()[1], folder / path)

    def untracked(self, ignored: bool) -> list[Path]:
        """Return the untracked paths that git ignores or, if `ignored` is false, those that it does
        not. A folder stands for all that is in it."""
        listing = ["ls-files", "--others", "--exclude-standard", "--directory", "-z"]
        names = _git(self.root, *listing, *(["--ignored"] if ignored else []))
        return [self.root / name for name in names.split("\0") if name]


def repository_root(path: Path) -> Path | None:
    try:
        return Repository.holding(path).root
    except GitError:
        return None


def revision_of(files: list[Path]) -> str | None:
    """Return the revision of the repository that holds the first file. Return None outside git, or
    before the first commit."""
    try:
        return Repository.holding(files[0]).revision(files) if files else None
    except GitError:
        return None
