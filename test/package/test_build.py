"""The build needs no GNU tools but make, and its library keeps its names to itself."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tools.installation import TOP, Installation

# BSD's od indents every line, puts two spaces between bytes, pads the last line with blanks, and
# ends with an empty one.
BSD_OD = r"""#!/bin/sh
{od} "$@" | sed 's/ /  /g; s/^/         /; $s/$/            /'
echo
"""


def joined_page(name):
    report = TOP / "src/report"
    page = (report / "shell.html").read_bytes()
    for suffix in (".css", ".html", ".js"):
        parts = [part.read_bytes() for directory in ("shared", name)
                 for part in sorted((report / directory).glob("*" + suffix))]
        page = page.replace(f"@{suffix}@\n".encode(), b"".join(parts))
    return page


def test_pages_are_embedded_byte_for_byte_with_bsds_od(tmp_path):
    od = tmp_path / "od"
    od.write_text(BSD_OD.format(od=shutil.which("od")))
    od.chmod(0o755)
    included = "src/report/backfill.html.inc"
    subprocess.run(
        ["make", "-s", "-f", TOP / "Makefile", included,
         f"PG_CONFIG={Installation.staged().bindir}/pg_config"],
        cwd=tmp_path, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, check=True,
    )
    (tmp_path / "show.c").write_text(
        f'#include <stdio.h>\nconst char page[] = {{\n#include "{included}"\n}};\n'
        "int main(void) { return fwrite(page, sizeof page, 1, stdout) != 1; }\n"
    )
    subprocess.run(["gcc", "-Werror", "-o", "show", "show.c"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "show") == joined_page("backfill") + b"\0"


def test_the_library_exports_only_entry_points():
    library = Path(Installation.staged().config("pkglibdir"), "backfill.so")
    symbols = subprocess.check_output(
        ["nm", "--dynamic", "--defined-only", "--just-symbols", library], text=True
    ).split()
    others = {name for name in symbols if not re.match("(pg_finfo_)?backfill_", name)}
    assert others == {"_PG_init", "Pg_magic_func"}
