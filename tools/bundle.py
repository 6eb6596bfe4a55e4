"""Gives an installed tree private copies of the libraries that it needs, and their licences.

usage: bundle.py CONDA_ENVIRONMENT PREFIX

The copies get new sonames. Under their own, the loader would hand ours to a program that asks for
its libz or libdw later on, or hand the program's to us.
"""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from os.path import relpath
from pathlib import Path

OPENED = ["libdw.so.1", "libunwind.so.8"]  # by CUA_BUNDLED in src/base/library.h, and not linked
PREFIX = "private-"
GPL = Path("/usr/share/common-licenses/GPL-3")  # the LGPL is a list of changes to it


@dataclass
class Bundler:
    conda: Path
    tree: Path
    copied: set[str] = field(default_factory=set)

    @property
    def folder(self) -> Path:
        return self.tree / "lib/cualloc/private"

    def patchelf(self, *arguments: object) -> str:
        command = [str(word) for word in (self.conda / "bin/patchelf", *arguments)]
        return subprocess.check_output(command, text=True).strip()

    def copy(self, soname: str) -> None:
        if soname in self.copied:
            return
        self.copied.add(soname)
        copy = self.folder / (PREFIX + soname)
        shutil.copyfile(self.conda / "lib" / soname, copy)
        subprocess.check_call(["strip", "--strip-unneeded", copy])
        self.patchelf("--set-soname", copy.name, copy)
        self.relink(copy)

    def relink(self, binary: Path) -> None:
        """Points `binary` at private copies of whatever it took from the environment."""
        for soname in self.patchelf("--print-needed", binary).split():
            if (self.conda / "lib" / soname).exists() and soname != "libgcc_s.so.1":
                self.copy(soname)
                self.patchelf("--replace-needed", soname, PREFIX + soname, binary)
        path = f"$ORIGIN:$ORIGIN/{relpath(self.folder, binary.parent)}"
        self.patchelf("--set-rpath", path, binary)

    def copy_licences(self, folder: Path) -> Iterator[str]:
        """Yields a line that describes each package."""
        for record in sorted(self.conda.glob("conda-meta/*.json")):
            package = json.loads(record.read_text())
            if not any(f"lib/{soname}" in package["files"] for soname in self.copied):
                continue
            info = Path(package["extracted_package_dir"]) / "info"
            texts = folder / package["name"]
            shutil.copytree(
                info / "licenses", texts, copy_function=shutil.copyfile, dirs_exist_ok=True
            )
            if "LGPL-3" in package["license"]:
                shutil.copy(GPL, texts)
            home = json.loads((info / "about.json").read_text())["home"]
            yield f"{package['name']} {package['version']} ({package['license']}): {home}\n"

    def run(self) -> None:
        binaries = [self.tree / "bin/cualloc", *self.tree.glob("lib/**/lib*.so*")]
        self.folder.mkdir(parents=True, exist_ok=True)
        for binary in binaries:
            if not binary.is_symlink():
                self.relink(binary)
        for soname in OPENED:
            self.copy(soname)
        licences = self.tree / "share/doc/cualloc/licenses"
        packages = "".join(self.copy_licences(licences))
        (licences / "README").write_text(
            "lib/cualloc/private holds conda-forge's builds of these libraries, unchanged but for\n"
            "their sonames. Each may be replaced by another build. Their sources are at:\n\n"
            + packages
        )


if __name__ == "__main__":
    Bundler(conda=Path(sys.argv[1]), tree=Path(sys.argv[2])).run()
