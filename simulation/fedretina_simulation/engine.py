"""The process that hosts Flower's Ray backend. `ray_engine` starts it, feeds it and ends it.

It reads the id of one job from each line of its input, and runs them all on one Ray start.
"""

import os
import queue
import shutil
import sys
import threading
import traceback
from functools import partial
from pathlib import Path

from flwr.app import Context
from flwr.simulation import run_simulation

from fedretina.errors import InputError, RunError
from fedretina.processes import end_session
from fedretina_client.app import make_client_app
from fedretina_server.app import make_server_app
from fedretina_server.transport import Transport
from fedretina_simulation.events import Event
from fedretina_simulation.jobs import read_job, simulated_site


def main(scratch: Path, nodes: int, workers: int, event_pipe: int) -> None:
    os.set_inheritable(event_pipe, False)
    events = os.fdopen(event_pipe, "w", buffering=1, encoding="utf-8")
    jobs: queue.Queue[str] = queue.Queue()
    threading.Thread(target=_take_orders, args=(jobs, scratch), daemon=True).start()

    def tell(event: Event) -> None:
        events.write(event.model_dump_json() + "\n")

    def progress(stage: str, done: int, total: int) -> None:
        tell(Event(kind="progress", text=stage, done=done, total=total))

    def serve(transport: Transport, context: Context) -> None:
        while True:
            job = read_job(scratch, jobs.get())
            try:
                job.coordinate(transport, progress)
                tell(Event(kind="done"))
            except (InputError, RunError) as error:
                tell(Event.of_error(error))

    try:
        run_simulation(
            make_server_app(serve),
            make_client_app(partial(simulated_site, scratch)),
            num_supernodes=nodes,
            backend_config={
                "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
                "init_args": {
                    "address": "local",
                    "num_cpus": workers,
                    "include_dashboard": False,
                    "_temp_dir": str(scratch / "ray"),
                },
            },
        )
    except Exception:
        traceback.print_exc()
    finally:
        # The ServerApp's thread is no daemon, and would keep a failed engine alive.
        os._exit(1)


def _take_orders(jobs: queue.Queue[str], scratch: Path) -> None:
    for line in sys.stdin:
        jobs.put(line.strip())
    # The input ends only if the launcher was killed outright, and so cannot clean up.
    end_session(os.getsid(0))
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:5]))
