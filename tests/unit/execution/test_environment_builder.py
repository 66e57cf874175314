import importlib.metadata
import platform
import sys

import pytest

from fabneso_plus.errors import RemoteError
from fabneso_plus.execution import environment_builder as builder
from fabneso_plus.execution.environment_builder import TargetPlatform


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        ("Linux x86_64 glibc 2.17", "x86_64-manylinux_2_17"),
        ("Linux x86_64 glibc 2.30", "x86_64-manylinux_2_28"),
        ("Linux aarch64 glibc 2.43.9000", "aarch64-manylinux_2_40"),
    ],
)
def test_platform_selects_latest_compatible_manylinux_tag(description, expected):
    assert TargetPlatform.parse(description).uv_platform == expected


@pytest.mark.parametrize(
    "description", ["Darwin arm64 ", "Linux ppc64le glibc 2.28", "Linux x86_64 glibc 2.12"]
)
def test_unsupported_platform_is_rejected(description):
    with pytest.raises(RemoteError, match="set virtual_env_path"):
        TargetPlatform.parse(description)


def test_installed_versions_include_dependencies_and_omit_unsatisfied_requirements():
    versions = builder.find_installed_versions(["Jinja2", "pytest<1", "./a-path", "not-installed"])
    assert versions == {name: importlib.metadata.version(name) for name in ("jinja2", "markupsafe")}


@pytest.mark.skipif(sys.platform != "linux", reason="only a Linux build of numpoly is copied")
def test_numpoly_is_copied_only_to_its_own_architecture(tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "_install_wheels", lambda *_: None)
    for architecture in ("x86_64", "aarch64"):
        directory = tmp_path / architecture
        builder.install_libraries(directory, TargetPlatform(architecture, (2, 40)), [], {})
        assert any(directory.rglob("*.so")) == (architecture == platform.machine())
