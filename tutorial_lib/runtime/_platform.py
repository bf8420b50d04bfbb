"""Where this process runs, and which TensorFlow a TPU there needs. Imports no TensorFlow."""

import dataclasses
import os
import sys
from collections.abc import Mapping
from pathlib import Path

# The versions that the library works with, as pyproject.toml gives them: from, and up to but not.
TENSORFLOW, JAX = ("2.19", "2.23"), ("0.7.2", "0.13")
PLAIN_TENSORFLOW = "tensorflow-cpu==2.20.0"  # what the set-up installs beside a platform's JAX
NUMPY = "numpy>=2.0,<2.6"  # TensorFlow does not say so, but cannot be imported with a later one
# (tensorflow-tpu, libtpu). Left unpinned, pip picks a libtpu that aborts the process on import.
PAIRS = {
    (3, 11): ("2.19.1", "0.0.10"),
    (3, 12): ("2.19.1", "0.0.10"),
    (3, 13): ("2.20.0", "0.0.14"),
}
_GOOGLE_PCI_VENDOR = "0x1ae0"
# From jax's hardware_utils.py. Google's virtual network cards share the vendor, hence the list.
_TPU_PCI_DEVICES = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}


@dataclasses.dataclass(frozen=True)
class Platform:
    host: str  # Colab, Kaggle, TPU VM or laptop
    tpu: bool

    @property
    def disposable(self) -> bool:
        """Whether the machine is thrown away after use, so that packages may be installed on it."""
        return self.host in ("Colab", "Kaggle")


def detect(
    environ: Mapping[str, str] = os.environ, pci: Path = Path("/sys/bus/pci/devices")
) -> Platform:
    chip = any(_is_tpu(device) for device in pci.glob("*"))
    # Kaggle first: its images are built on Colab's, and keep Colab's variables.
    if environ.get("ISTPUVM") or "KAGGLE_KERNEL_RUN_TYPE" in environ:
        return Platform("Kaggle", chip or bool(environ.get("ISTPUVM")))
    # COLAB_TPU_1VM is there, but empty, on a runtime with no TPU.
    if "COLAB_RELEASE_TAG" in environ or "COLAB_TPU_1VM" in environ:
        return Platform("Colab", chip or environ.get("COLAB_TPU_1VM") == "1")
    return Platform("TPU VM" if chip else "laptop", chip)


def requirement(name: str, versions: tuple[str, str]) -> str:
    return f"{name}>={versions[0]},<{versions[1]}"


def python() -> tuple[int, int]:
    return sys.version_info[0], sys.version_info[1]


def _is_tpu(device: Path) -> bool:
    try:
        vendor, model = ((device / name).read_text().strip() for name in ("vendor", "device"))
    except OSError:
        return False
    return vendor == _GOOGLE_PCI_VENDOR and model in _TPU_PCI_DEVICES
