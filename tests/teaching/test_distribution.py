"""The ways that the notebooks reach a student: an sdist, a wheel, and Binder."""

import os
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

from autograd_lab.course import files

ROOT = Path(__file__).parents[2]


def python(*arguments, **options):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stderr + result.stdout


def test_a_wheel_starts_outside_the_clone_and_holds_no_solution(tmp_path):
    python("-m", "build", "--no-isolation", "--sdist", "--wheel", "--outdir", tmp_path, ROOT)
    (wheel,), (sdist,) = tmp_path.glob("*.whl"), tmp_path.glob("*.tar.gz")
    with zipfile.ZipFile(wheel) as archive:
        packed = {f"wheel/{name}": archive.read(name) for name in archive.namelist()}
    with tarfile.open(sdist) as archive:
        packed |= {member.name: archive.extractfile(member).read() for member in archive}
    for name, content in packed.items():
        assert "/tests/" not in name  # the planted mistakes quote the solutions
        if name.endswith(".ipynb"):
            assert b"BEGIN SOLUTION" not in content and b"HIDDEN TESTS" not in content, name

    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in python("-c", "import autograd_lab; print(autograd_lab.__file__)", **outside)
    python(site / "bin" / "autograd-lab", "start", "work", "--copy-only", **outside)

    notebooks, work = ROOT / "notebooks", tmp_path / "work"
    copied = sorted(path.relative_to(work) for path in work.rglob("[!.]*") if path.is_file())
    assert copied == files.student_files(notebooks)
    assert Path("assignments/a1_scalar_autograd.ipynb") in copied
    for path in copied:
        assert (work / path).read_bytes() == (notebooks / path).read_bytes()
        assert f"{sdist.name.removesuffix('.tar.gz')}/notebooks/{path.as_posix()}" in packed


def test_binder_installs_the_project_on_a_python_that_it_supports():
    dockerfile = python("-m", "repo2docker", "--no-build", ROOT)
    assert "python=3.11" in dockerfile
    # `.[lab]` can be installed only once the whole repository has been copied into the image.
    steps = ["src/ ${REPO_DIR}", '-r "binder/requirements.txt"', "./binder/postBuild"]
    positions = [dockerfile.index(step) for step in steps]
    assert positions == sorted(positions)
    assert re.search(r"R2D_ENTRYPOINT.*binder/start", dockerfile)


def test_binder_starts_jupyter_with_one_blas_thread():
    command = [ROOT / "binder" / "start", "printenv", "OPENBLAS_NUM_THREADS"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "64"}
    assert subprocess.check_output(command, env=environment, text=True) == "1\n"
