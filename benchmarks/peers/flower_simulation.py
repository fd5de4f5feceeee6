"""Runs a Flower baseline on Ray. Arguments: the ClientApp's module, and the number of workers."""

import importlib
import sys
from pathlib import Path

import flower_server
from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.simulation import run_simulation
from peer_job import current_job


def by_name(module: str) -> ClientApp:
    """Each worker imports the app once and keeps its caches, as under `flwr run`.

    Given the app itself, Ray would pickle its functions anew for every message.
    """
    app = ClientApp()

    @app.train()
    def train(message: Message, context: Context) -> Message:
        return importlib.import_module(module).app(message, context)

    return app


def main(module: str, workers: int) -> None:
    job = current_job()
    run_simulation(
        flower_server.app,
        by_name(module),
        num_supernodes=len(job.sites),
        backend_config={
            "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
            "init_args": {
                "address": "local",
                "num_cpus": workers,
                "include_dashboard": False,
                "_temp_dir": str(Path(job.out, "ray")),
            },
        },
    )


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
