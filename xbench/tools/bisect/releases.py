"""Use uv to list a package's releases, and to install each in an environment of its own."""

import site
import subprocess
import sys
import venv
from importlib.metadata import PackageNotFoundError, distributions, version
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from xbench.errors import InputError, brief
from xbench.installation import pip_install

_PLAIN_OUTPUT = ("--quiet", "--no-header", "--no-annotate")


class UvError(InputError):
    """Raised when a uv command exits with an error."""


def _uv(*arguments: str, input: str = "") -> str:
    try:
        from uv import find_uv_bin
    except ImportError:
        raise InputError(f"--package needs uv; run: {pip_install('uv')}") from None
    finished = subprocess.run(
        [find_uv_bin(), "--color=never", *arguments], input=input, capture_output=True, text=True
    )
    if finished.returncode:
        raise UvError(" ".join(finished.stderr.split())[:400])
    return finished.stdout


def _pins(compiled: str) -> dict[str, str]:
    pairs = (line.partition("==") for line in compiled.splitlines())
    return {canonicalize_name(name): release.strip() for name, _, release in pairs if release}


class Package:
    """Lists the releases of one Python package, and makes an environment for any of them."""

    def __init__(self, text: str) -> None:
        """Parse a package's name, which may have extras, as in `jax[cuda12]`."""
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            requirement = None
        if not requirement or requirement.specifier or requirement.url or requirement.marker:
            raise InputError(f"--package {brief(text)}: not a package's name; write one, as jax")
        self.name, self._with_extras = canonicalize_name(requirement.name), str(requirement)

    def releases(self, first: str, last: str | None) -> list[str]:
        """Return the releases from `first` to `last` that this Python can install, oldest first.
        `last` defaults to the installed release."""
        oldest = self._release(first, "--from")
        found = [self._release(last or self._installed(), "--to")]
        if Version(oldest) >= Version(found[0]):
            raise InputError(f"--from {oldest} is not before --to {found[0]}; give an older one")
        # uv has no command that lists releases, so each is asked for as the latest before the next.
        while found[0] != oldest:
            found.insert(0, self._latest(f">={oldest},<{found[0]}", otherwise=oldest))
        return found

    def _installed(self) -> str:
        try:
            return Version(version(self.name)).public
        except PackageNotFoundError:
            raise InputError(f"--package {self.name}: it is not installed; give --to") from None

    def _release(self, text: str, option: str) -> str:
        try:
            return self._latest(f"=={Version(text)}")
        except InvalidVersion:
            raise InputError(f"{option} {brief(text)}: not a version; write it as 1.2.0") from None
        except UvError as error:
            raise InputError(
                f"{option} {text}: uv finds no such release of {self.name} ({error}); check the "
                "version, and uv's index"
            ) from None

    def _latest(self, specifier: str, otherwise: str | None = None) -> str:
        command = ("pip", "compile", "-", "--no-deps", "--python", sys.executable, *_PLAIN_OUTPUT)
        try:
            return _pins(_uv(*command, input=self.name + specifier))[self.name]
        except UvError as error:
            # A range holds no release that has been withdrawn, though `==` still finds one.
            if otherwise and "No solution found" in str(error):
                return otherwise
            raise

    def environment(self, release: str, folder: Path) -> Path:
        """Make a virtual environment with the release, and return its Python. Raises UvError.

        Other packages come from the current environment, unless the release needs other versions.
        """
        venv.create(folder, symlinks=True)
        python, pins = folder / "bin" / "python", folder / "pins.txt"
        # Of two copies of a package, the first on the path is the one in force.
        present = [one for one in distributions() if one.name][::-1]
        installed = {canonicalize_name(one.name): one.version for one in present}
        # uv keeps the versions that its output file already names, where it can.
        pins.write_text("".join(f"{name}=={own}\n" for name, own in installed.items()))
        command = ("pip", "compile", "-", "--python", str(python), "--output-file", str(pins))
        _uv(*command, *_PLAIN_OUTPUT, input=f"{self._with_extras}=={release}")
        needed = [
            f"{name}=={pinned}"
            for name, pinned in _pins(pins.read_text()).items()
            if installed.get(canonicalize_name(name)) != pinned
        ]
        if needed:
            _uv("pip", "install", "--quiet", "--no-deps", "--python", str(python), *needed)
        own_sites = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
        lines = (
            f"import site; site.addsitedir({s!r})\n" for s in own_sites + site.getsitepackages()
        )
        (packages,) = folder.glob("lib/*/site-packages")
        (packages / "xbench-inherited.pth").write_text("".join(lines))
        return python
