"""Opens a run on the SuperLink, and lends its Grid to this process.

Flower would start a process for the ServerApp, and could hand back only its log. As its own
executor, `federation run` shows progress, keeps its exit status, and unpacks no bundle.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import httpx
from flwr.cli.build import build_fab_from_files
from flwr.common.serde import run_from_proto
from flwr.proto import control_pb2, runtime_pb2
from flwr.proto.fab_pb2 import Fab
from flwr.serverapp import Grid
from flwr.supercore.constant import TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid.http_grid import HttpGrid

from fedretina.core.errors import RunError
from fedretina.core.processes import only_one, repeating
from fedretina_server.bundle import bundle_project
from fedretina_server.deployment.folder import FederationFolder
from fedretina_server.deployment.superlink import RUN_LOCK
from fedretina_server.flower.control import DownError, connected, synchronize

_HEARTBEAT_SECONDS = 10
_STOPPED = (
    "The SuperLink stopped during the run. Once `fedretina federation up` is running, give the "
    "same command again; a training run goes on from its last round with --resume."
)


@contextmanager
def hosted_grid(folder: FederationFolder) -> Iterator[Grid]:
    busy = "This federation is busy with another run, or restarting. Try again when that ends."
    with only_one(folder.path / RUN_LOCK, busy):
        synchronize(folder)
        token = submit(folder, build_fab_from_files({"pyproject.toml": bundle_project()})[0])
        try:
            with grid_of(folder, token) as grid:
                yield grid
        except (DownError, httpx.HTTPStatusError):
            raise RunError(_STOPPED) from None


def submit(folder: FederationFolder, bundle: bytes) -> str:
    """Starts a Flower run, and gives the token of its task."""
    with connected(ControlHttpClient, folder) as control:
        # Those of a killed `federation run`, whose requests the sites would otherwise still get.
        for run_id, run in control.ListRuns(control_pb2.ListRunsRequest()).run_dict.items():
            if run.status.status != "finished":
                control.StopRun(control_pb2.StopRunRequest(run_id=run_id))
        fab = Fab(hash_str=hashlib.sha256(bundle).hexdigest(), content=bundle)
        control.StartRun(control_pb2.StartRunRequest(fab=fab))
    return acquire(folder, TaskType.SERVER_APP)


def acquire(folder: FederationFolder, task_type: str) -> str:
    signing = SuperExecAuthHttpInterceptor(
        master_secret=folder.executor_secret.read_bytes(),
        protected_methods={"/flwr.proto.Runtime/AcquireTask"},
    )
    with connected(RuntimeHttpClient, folder, [signing]) as runtime:
        wanted = runtime_pb2.AcquireTaskRequest(supported_task_types=[task_type])
        return runtime.AcquireTask(wanted).token


@contextmanager
def grid_of(folder: FederationFolder, token: str) -> Iterator[Grid]:
    with connected(RuntimeHttpClient, folder, [RuntimeTokenHttpInterceptor(token)]) as runtime:
        task = runtime.PullTaskInput(runtime_pb2.PullTaskInputRequest())
        TaskIdentity.task_id, TaskIdentity.run_id = task.task_id, task.run.run_id
        TaskIdentity.node_id = task.context.node_id
        grid = HttpGrid(token=token)
        grid._client = runtime
        grid.set_run(run_from_proto(task.run))
        heartbeat = partial(runtime.SendTaskHeartbeat, runtime_pb2.SendTaskHeartbeatRequest())
        outcome = "failed"
        try:
            with repeating(heartbeat, _HEARTBEAT_SECONDS):
                yield grid
            outcome = "completed"
        finally:
            with suppress(httpx.HTTPError):
                runtime.PushTaskOutput(runtime_pb2.PushTaskOutputRequest(sub_status=outcome))
