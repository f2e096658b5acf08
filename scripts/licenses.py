"""Collects the licences of what the program bundles. Usage: licenses.py ENVIRONMENT NPM OUTPUT LIBRARY..."""

import json
import shutil
import sys
from pathlib import Path

COMPILED_IN = {"cli11", "libboost-headers"}
IN_THE_PAGE = ["uplot", "@dagrejs/dagre", "@dagrejs/graphlib"]
# conda-forge ships only the exception to it.
GPL = [Path("/usr/share/common-licenses/GPL-3"), Path("/usr/share/licenses/gcc/COPYING3")]


def main(environment: Path, npm: Path, output: Path, *libraries: Path) -> None:
    unclaimed = {f"lib/{library.name}" for library in libraries}
    bundled: list[tuple[str, str, str, list[Path]]] = []
    for record in sorted((environment / "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        if package["name"] not in COMPILED_IN and unclaimed.isdisjoint(package["files"]):
            continue
        unclaimed -= set(package["files"])
        texts = [*Path(package["extracted_package_dir"], "info/licenses").rglob("*")]
        texts += [environment / name for name in package["files"] if name.startswith("share/licenses/")]
        texts += [text for text in GPL if package["license"].startswith("GPL-3") and text.exists()]
        bundled.append((package["name"], package["version"], package["license"], texts))
    for name in IN_THE_PAGE:
        package = json.loads((npm / name / "package.json").read_text())
        bundled.append((name.split("/")[-1], package["version"], package["license"], [npm / name / "LICENSE"]))
    if unclaimed:
        sys.exit(f"no package of the environment holds {', '.join(sorted(unclaimed))}")

    index = "# Bundled software\n\nEach folder holds the terms of one.\n\n| Name | Version | Licence |\n|---|---|---|\n"
    for name, version, terms, texts in bundled:
        if not texts:
            sys.exit(f"the licence of {name} is not in the package cache: remove .env, and make again")
        (output / name).mkdir(parents=True, exist_ok=True)
        for text in filter(Path.is_file, texts):
            shutil.copyfile(text, output / name / text.name)
        index += f"| {name} | {version} | {terms} |\n"
    (output / "README.md").write_text(index)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
