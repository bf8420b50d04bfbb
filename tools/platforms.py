"""What a reader meets on each platform, from platforms.toml. It needs only the standard library.

As a command, it prints a requirements file for one of the Makefile's environments.
"""

import argparse
import dataclasses
import tomllib
from pathlib import Path

from tutorial_lib.runtime import _platform

PLUG_IN = "xla-cpu-pjrt==0.0.1"  # the stand-in for a chip; see tools/stand_in


@dataclasses.dataclass(frozen=True)
class Platform:
    name: str
    python: str
    cores: int
    variables: dict[str, str]
    packages: list[str]
    libtpu: str = ""
    takes_the_plug_in: bool = True

    def version(self, package: str) -> str:
        """Its pinned version, or "" if the platform lacks it or its version is not known."""
        pins = (requirement.partition("==") for requirement in self.packages)
        return next((version for name, _, version in pins if name == package), "")


_TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
PLATFORMS = {name: Platform(name, **table) for name, table in _TABLES.items()}


def for_tests(python: tuple[int, int]) -> list[str]:
    """A Colab TPU runtime's packages, and the TensorFlow version that this Python has for TPUs."""
    platform = _newest_colab(python)
    # pip gives TensorFlow the TensorBoard that it asks for, which the set-up's install does not.
    packages = [name for name in platform.packages if not name.startswith("tensorboard")]
    return [*packages, f"tensorflow=={_platform.PAIRS[python][0]}"]


def for_the_compiler(python: tuple[int, int]) -> list[str]:
    platform = _newest_colab(python)
    return [f"jax=={platform.version('jax')}", f"libtpu=={platform.libtpu}"]


def _newest_colab(python: tuple[int, int]) -> Platform:
    return PLATFORMS["colab-tpu" if python >= (3, 13) else "colab-tpu-2026-07"]


def main() -> None:
    lists = {"tests": for_tests, "compiler": for_the_compiler}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", choices=lists)
    print(*lists[parser.parse_args().environment](_platform.python()), sep="\n")


if __name__ == "__main__":
    main()
