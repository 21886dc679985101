"""Installs conda-forge packages where there is no conda tool. install.sh runs it."""

import argparse
import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(cache: Path, prefix: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [rattler.MatchSpec(spec, strict=False) for spec in specs],  # conda's name=version=build
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env()),
    )
    print(f"Installing {len(records)} packages", flush=True)
    await rattler.install(
        records, prefix, cache_dir=cache / "packages", show_progress=sys.stderr.isatty()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="where downloads are kept")
    parser.add_argument("prefix", type=Path, help="the environment to make or update")
    parser.add_argument("specs", nargs="+", help="packages, as in environment.yml")
    arguments = parser.parse_args()
    asyncio.run(install(arguments.cache, arguments.prefix, arguments.specs))
    # rattler's threads can outlive the work, and crash an interpreter that shuts down under them.
    os._exit(0)


if __name__ == "__main__":
    main()
