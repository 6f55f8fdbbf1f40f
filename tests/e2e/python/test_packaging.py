import shutil
import subprocess
import sys
import zipfile

import pytest
from harness import ROOT, clean_environment


def python(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=clean_environment(**variables),
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "source",
    [f"{ROOT}/client/python", f"git+file://{ROOT}#subdirectory=client/python"],
    ids=["path", "git"],
)
def test_wheel_builds_with_its_stubs_and_works(server, tmp_path, source):
    python("-m", "pip", "wheel", "--no-deps", "-w", tmp_path, source)
    (wheel,) = tmp_path.glob("gradus_client-*.whl")
    assert {"gradus/py.typed", "gradus/v1/step_pb2.pyi"} <= set(zipfile.ZipFile(wheel).namelist())
    python("-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", wheel)
    script = "import gradus; print(gradus.__file__, gradus.__version__ == gradus.Client().server_info().version)"
    printed = python("-c", script, PYTHONPATH=str(tmp_path / "site"), GRADUS_SERVER=server.address)
    assert printed == f"{tmp_path}/site/gradus/__init__.py True\n"


def test_wheel_builds_from_the_sdist_with_the_same_files(tmp_path):
    python("-m", "build", "-o", tmp_path / "by_sdist", ROOT / "client/python")
    python("-m", "build", "--wheel", "-o", tmp_path / "direct", ROOT / "client/python")
    by_sdist, direct = (
        {entry.filename: entry.CRC for entry in zipfile.ZipFile(*folder.glob("*.whl")).infolist()}
        for folder in (tmp_path / "by_sdist", tmp_path / "direct")
    )
    assert "gradus/v1/step_pb2.py" in direct
    assert by_sdist == direct


def test_editable_install_follows_the_source(server, tmp_path):
    for name in ("client/python", "proto"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "CMakeLists.txt", tmp_path)
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-deps", "--target", site, "-e", tmp_path / "client/python")
    with (tmp_path / "client/python/src/gradus/__init__.py").open("a") as source:
        source.write("EDITED = True\n")
    script = (
        f"import site, sys; site.addsitedir('{site}'); sys.path.reverse()\n"
        "import gradus; print(gradus.EDITED, gradus.Client().server_info().version == gradus.__version__)"
    )
    assert python("-c", script, GRADUS_SERVER=server.address) == "True True\n"


BARE_CLIENT = """
import sys, grpc, numpy, problems
from gradus.v1 import lifecycle_pb2, service_pb2_grpc, step_pb2
assert not hasattr(sys.modules["gradus"], "Client")
problem = problems.logistic("breast_cancer", standardise=True)
stub = service_pb2_grpc.OptimizerServiceStub(grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]))
method = {"nesterov": {"learning_rate": 0.3, "momentum": 0.96}}
spec = {"method": method, "stop": {"gradient_tolerance": 1e-7, "max_steps": 5000}}
reply = stub.CreateSession(lifecycle_pb2.CreateSessionRequest(spec=spec, dimension=31))
name = reply.session.id
while reply.HasField("next"):
    gradient = {"values": problem.fg(numpy.array(reply.next.point.values))[1]}
    reply = stub.Step(step_pb2.StepRequest(session_id=name, step=reply.next.step, gradient=gradient))
(answer,) = stub.ReadPoint(step_pb2.ReadPointRequest(session_id=name))
print(problem.fg(numpy.array(answer.point.values))[0] - problem.f_min)
"""


def test_generated_stubs_alone_reach_the_minimum_on_real_data(server, tmp_path):
    protos = (ROOT / "proto/gradus/v1").glob("*.proto")
    python(
        "-m",
        "grpc_tools.protoc",
        f"-I{ROOT}/proto",
        f"--python_out={tmp_path}",
        f"--grpc_python_out={tmp_path}",
        *protos,
    )
    (tmp_path / "gradus/__init__.py").touch()  # Hides our package.
    excess = python(
        "-c", BARE_CLIENT, server.address, PYTHONPATH=f"{tmp_path}:{ROOT}/tests/support"
    )
    assert abs(float(excess)) < 1e-6
