"""Builds, on the local computer, a relocatable Python environment for a remote Linux platform.

The interpreter comes from conda-forge. The libraries come from PyPI wheels at the locally installed
versions, because conda-forge lags behind PyPI. The remote machine needs only ``tar``.
"""

import asyncio
import importlib.metadata
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from fabneso_plus.errors import RemoteError

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

_CONDA_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# conda-forge's baseline.
_MIN_GLIBC = (2, 17)
# The baseline of the NumPy, SciPy and h5py wheels.
_MIN_WHEEL_GLIBC = (2, 28)
# The minor glibc versions that uv accepts in --python-platform.
_MANYLINUX_MINORS = (17, 28, *range(31, 41))
# Below _MIN_WHEEL_GLIBC these come from conda-forge. Maps each PyPI name to its conda name.
_COMPILED_LIBRARIES = {"matplotlib": "matplotlib-base"} | {
    name: name for name in ("cryptography", "h5py", "numpy", "pandas", "psutil", "pyyaml", "scipy")
}
# Clusters have file count quotas, and these directories hold thousands of files that no job reads.
_UNUSED_DIRECTORIES = (
    *("share/man", "share/terminfo"),
    *(f"lib/*/site-packages/{name}/**/tests" for name in ("matplotlib", "pandas", "scipy")),
)


class MissingWheelError(RemoteError):
    """uv could not install the requirements from wheels for the target platform."""


@dataclass(frozen=True)
class TargetPlatform:
    """A Linux platform.

    Attributes:
        architecture: The output of ``uname -m``.
        glibc: The major and minor version of glibc.
    """

    architecture: str
    glibc: tuple[int, int]

    @classmethod
    def parse(cls, description: str) -> TargetPlatform:
        """Parse a line such as ``Linux x86_64 glibc 2.28``, and reject unsupported platforms."""
        match = re.fullmatch(r"Linux (\S+) glibc (\d+)\.(\d+)\S*", description.strip())
        target = match and cls(match[1], (int(match[2]), int(match[3])))
        if not target or target.architecture not in _CONDA_SUBDIRS or target.glibc < _MIN_GLIBC:
            raise RemoteError(
                f"Cannot build a Python environment for '{description.strip()}': expected Linux on "
                f"{' or '.join(_CONDA_SUBDIRS)} with glibc 2.17 or later. Install fabneso_plus "
                "there yourself, and set virtual_env_path to that environment."
            )
        return target

    @property
    def uv_platform(self) -> str:
        minor = max(minor for minor in _MANYLINUX_MINORS if minor <= self.glibc[1])
        return f"{self.architecture}-manylinux_2_{minor}"


def install_libraries(
    directory: Path,
    target: TargetPlatform,
    requirements: Sequence[str],
    versions: Mapping[str, str],
) -> None:
    """Install wheels of `requirements` for `target` into the environment in `directory`.

    `versions` pins distributions by canonical name. Those already in `directory` are skipped.
    """
    site_packages = directory / "lib" / f"python{PYTHON_VERSION}" / "site-packages"
    # numpoly 1.3 has no wheel. Without a usable local build, uv selects the last pure Python
    # release, which gives the same numbers in the parts of chaospy that this package calls.
    constraints = [f"{name}=={version}" for name, version in versions.items() if name != "numpoly"]
    numpoly = importlib.metadata.distribution("numpoly")
    if _is_binary_compatible(numpoly, target):
        _copy_distribution(numpoly, site_packages)
        requirements = [*requirements, *(numpoly.requires or [])]
    _install_wheels(requirements, constraints, site_packages, target)
    for pattern in _UNUSED_DIRECTORIES:
        for path in list(directory.glob(pattern)):
            shutil.rmtree(path, ignore_errors=True)


def parse_requirements(lines: Iterable[str]) -> Iterator[Requirement]:
    """Yield the named requirements whose markers hold. Bare paths and URLs are skipped."""
    for line in lines:
        with suppress(InvalidRequirement):
            if not (requirement := Requirement(line)).marker or requirement.marker.evaluate():
                yield requirement


def find_installed_versions(requirements: Iterable[str]) -> dict[str, str]:
    """Return the local version of `requirements` and their dependencies, by canonical name.

    A requirement that the local environment does not satisfy is omitted.
    """
    versions: dict[str, str] = {}
    pending = list(parse_requirements(requirements))
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        if name in versions:
            continue
        try:
            distribution = importlib.metadata.distribution(name)
        except importlib.metadata.PackageNotFoundError:
            continue
        if requirement.specifier.contains(distribution.version, prereleases=True):
            versions[name] = Version(distribution.version).public
            pending += parse_requirements(distribution.requires or [])
    return dict(sorted(versions.items()))


def install_interpreter(
    directory: Path, remote_prefix: str, target: TargetPlatform, versions: Mapping[str, str]
) -> None:
    """Install Python for `target` into `directory`, to be unpacked at `remote_prefix`.

    Below glibc 2.28 this adds the compiled libraries, at no later than their `versions`.
    """
    import rattler
    from rattler import exceptions
    from rattler.package import BuildString

    specs = [f"python {PYTHON_VERSION}.* *_cp{PYTHON_VERSION.replace('.', '')}", "pip"]
    if target.glibc < _MIN_WHEEL_GLIBC:
        specs += [f"{conda} <={versions[pypi]}" for pypi, conda in _COMPILED_LIBRARIES.items()]
    subdir = rattler.Subdir(_CONDA_SUBDIRS[target.architecture])
    system = {"__unix": "0", "__linux": "0", "__glibc": ".".join(map(str, target.glibc))}
    virtual_packages = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), BuildString("0")
        )
        for name, version in system.items()
    ]

    async def solve_and_install() -> None:
        records = await rattler.solve(
            ["conda-forge"], specs, platforms=[subdir, "noarch"], virtual_packages=virtual_packages
        )
        await rattler.install(
            records,
            directory,
            platform=subdir,
            alternative_target_prefix=remote_prefix,
            execute_link_scripts=False,
            show_progress=False,
        )

    try:
        # A notebook's main thread already has a running event loop.
        with ThreadPoolExecutor(1) as executor:
            executor.submit(asyncio.run, solve_and_install()).result()
    except (exceptions.GatewayError, exceptions.InstallerError, exceptions.SolverError) as error:
        raise RemoteError(
            f"Cannot get Python {PYTHON_VERSION} for {subdir} from conda-forge: {error}\n"
            "setup needs internet access on this computer."
        ) from None


def _is_binary_compatible(
    distribution: importlib.metadata.Distribution, target: TargetPlatform
) -> bool:
    """Return whether extension modules that link only to glibc will load on `target`."""
    if platform.libc_ver()[0] != "glibc" or platform.machine() != target.architecture:
        return False
    modules = [path for path in distribution.files or [] if path.suffix == ".so"]
    required_minors = [
        int(minor)
        for path in modules
        for minor in re.findall(rb"GLIBC_2\.(\d+)", path.read_binary())
    ]
    return bool(modules) and max(required_minors, default=0) <= target.glibc[1]


def _copy_distribution(distribution: importlib.metadata.Distribution, site_packages: Path) -> None:
    for path in distribution.files or []:
        if ".." not in path.parts and path.suffix != ".pyc":
            (site_packages / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path.locate(), site_packages / path)


def _install_wheels(
    requirements: Sequence[str],
    constraints: Sequence[str],
    site_packages: Path,
    target: TargetPlatform,
) -> None:
    installed = [item.name for item in importlib.metadata.distributions(path=[str(site_packages)])]
    command = [
        *(sys.executable, "-m", "uv", "pip", "install", "--quiet", "--only-binary=:all:"),
        f"--python={sys.executable}",
        f"--python-platform={target.uv_platform}",
        f"--target={site_packages}",
    ]
    listings = {"requirements": requirements, "constraints": constraints, "excludes": installed}
    with tempfile.TemporaryDirectory() as directory:
        for option, lines in listings.items():
            Path(directory, option).write_text("\n".join(lines), encoding="utf-8")
            command.append(f"--{option}={option}")
        process = subprocess.run(
            command, cwd=directory, capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
    if process.returncode:
        raise MissingWheelError(
            f"Cannot install the libraries for {target.uv_platform}:\n{process.stderr.strip()}"
        )
