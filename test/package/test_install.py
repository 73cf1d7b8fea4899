"""Each way to install works outside the checkout, and runs the README's examples."""

import json
import os
import re
import shutil
import subprocess
import tarfile
import zipfile

import pytest

from tools.cluster import Server
from tools.installation import TOP

pytestmark = pytest.mark.timeout(600)

# Each is compiled, but never evaluated.
CALLS_OF_C_FUNCTIONS = """
    SELECT format('CASE WHEN random() > 2 THEN %s(%s) IS NULL END', p.oid::regproc, (
        SELECT string_agg(format('random()::text::%s', CASE t.typtype WHEN 'p' THEN 'int'
                                                       ELSE t.oid::regtype::text END), ', '
                          ORDER BY n)
        FROM unnest(proargtypes) WITH ORDINALITY a(type, n) JOIN pg_type t ON t.oid = a.type))
    FROM pg_proc p
    WHERE probin ~ 'backfill' AND prokind = 'f' AND NOT proretset
      AND prorettype <> 'trigger'::regtype AND 'cstring'::regtype <> ALL (proargtypes)
      AND NOT '{internal, pg_ddl_command}'::regtype[]::oid[] && proargtypes::oid[]"""


def run(*command, cwd=None):
    # The make that runs these tests must not hand its options to the one under test.
    environment = {name: value for name, value in os.environ.items() if "MAKE" not in name}
    # The other suites test optimised code, which is slower to build.
    environment["COPT"] = "-O0 -g0"
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_runs_the_examples(installation, readme):
    examples = re.findall(r"^```sql\n(.*?)^```", readme.read_text(), re.M | re.S)
    with Server(installation) as server:
        db = server.create_database(extension=False)
        db.psql("".join(examples))
        db.run("CALL backfill_wait(2)")
        assert db.rows("TABLE sales ORDER BY 1, 2") == db.rows("TABLE source ORDER BY 1, 2")
        assert db.row("SELECT count(*), count(*) FILTER (WHERE cents = amount * 100) FROM orders") \
            == (100000, 100000)
        assert db.value("SELECT backfill_report_html(1)").rstrip().endswith("</html>")
        assert server.crashes() == []


def test_install_from_the_tarball_through_destdir(repository, bare, version, tmp_path):
    run("make", "dist", cwd=repository)
    run("tar", "xf", repository / f"build/backfill-{version}.tar.gz", cwd=tmp_path)
    shutil.rmtree(repository)
    source, destdir = tmp_path / f"backfill-{version}", tmp_path / "destdir"

    run("make", "install", f"PG_CONFIG={bare.bindir}/pg_config", f"DESTDIR={destdir}",
        "with_llvm=no", cwd=source)
    assert not bare.has_extension("backfill")
    run("cp", "-R", f"{destdir}{bare.root}/usr", bare.root)
    assert_runs_the_examples(bare, source / "README.md")


def assert_jit_compiles_our_functions(installation):
    """JIT may copy our bitcode into a query, which must not then need a hidden symbol."""
    with Server(installation) as server:
        db = server.create_database()
        calls = db.column(CALLS_OF_C_FUNCTIONS)
        assert len(calls) > 10
        for step in ("", "inline_", "optimize_"):
            db.run(f"SET jit_{step}above_cost = 0")
        for call in calls:
            (plan,) = db.value(f"EXPLAIN (ANALYZE, FORMAT JSON) SELECT {call}")
            assert plan["JIT"]["Options"]["Inlining"]


def test_install_from_a_clone_and_uninstall(repository, bare, tmp_path):
    clone = tmp_path / "clone"
    run("git", "clone", repository, clone)
    make = ["make", f"PG_CONFIG={bare.bindir}/pg_config"]
    # Debian's headers bring the tools for JIT bitcode only when they are installed.
    if not (shutil.which("clang-14") and shutil.which("llvm-lto-14")):
        make.append("with_llvm=no")

    run(*make, "-j2", cwd=clone)
    run(*make, "install", cwd=clone)
    assert run("git", "status", "--porcelain", cwd=clone) == ""
    assert_runs_the_examples(bare, clone / "README.md")
    if "with_llvm=no" not in make:
        assert_jit_compiles_our_functions(bare)

    run(*make, "uninstall", "clean", cwd=clone)
    assert list((bare.root / "usr").rglob("backfill*")) == []
    assert run("git", "status", "--porcelain", "--ignored", cwd=clone) == ""


def test_install_from_the_debian_package_which_lintian_passes(repository, bare, version, tmp_path):
    run("make", "deb", cwd=repository)
    (deb,) = repository.glob("build/*.deb")
    assert run("dpkg-deb", "--show", deb).split() == ["postgresql-15-backfill", f"{version}-1"]
    depends = run("dpkg-deb", "--field", deb, "Depends")
    assert re.fullmatch(r"postgresql-15, libc6 \(>= 2[.\d]+\)\n", depends)

    run("dpkg-deb", "--extract", deb, bare.root)
    deb = shutil.move(deb, tmp_path)
    shutil.rmtree(repository)
    assert_runs_the_examples(bare, bare.root / "usr/share/doc/postgresql-15-backfill/README.md")

    if not shutil.which("lintian"):
        pytest.skip("the last check needs the package lintian")
    assert run("lintian", "--allow-root", "--display-info", deb) == ""


def test_archives_hold_the_committed_files_and_no_others(repository, version):
    (repository / "stray.txt").touch()
    run("make", "dist", cwd=repository)
    name = f"backfill-{version}"
    committed = {f"{name}/{file}" for file in run("git", "ls-files", cwd=repository).splitlines()}
    with tarfile.open(repository / f"build/{name}.tar.gz") as tarball:
        assert {member.name for member in tarball if not member.isdir()} == committed
    with zipfile.ZipFile(repository / f"build/{name}.zip") as archive:
        assert {file.filename for file in archive.infolist() if not file.is_dir()} == committed


def test_pgxn_metadata_agrees_with_the_control_file(server, version):
    meta = json.loads((TOP / "META.json").read_text())
    provided = meta["provides"]["backfill"]
    assert meta["version"] == provided["version"] == version
    assert meta["abstract"] == server.value(
        "SELECT comment FROM pg_available_extensions WHERE name = 'backfill'"
    )
    assert (TOP / provided["file"]).is_file() and (TOP / provided["docfile"]).is_file()
