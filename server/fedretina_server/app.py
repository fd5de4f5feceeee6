"""The coordinator as a Flower ServerApp."""

import logging
from collections.abc import Callable

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedretina.core.errors import InputError, RunError
from fedretina.core.progress import is_announcement
from fedretina.report import write_report
from fedretina.results.folder import inputs_of, resumable
from fedretina_server.bundle import read_run_config
from fedretina_server.coordinator import coordinate
from fedretina_server.flower.grid_transport import GridTransport
from fedretina_server.levels import Federation
from fedretina_server.transport import Transport

_LOG = logging.getLogger("flwr")


def make_server_app(work: Callable[[Transport, Context], None]) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        work(GridTransport(grid), context)

    return app


def _deployed(transport: Transport, context: Context) -> None:
    try:
        order = read_run_config(context.run_config)
        with resumable(
            order.out,
            overwrite=order.overwrite,
            resume=order.resume,
            inputs=inputs_of(order.settings),
            config=order.config,
        ) as workspace:
            coordinate(order.settings, transport, workspace, _log_progress, Federation())
    except (InputError, RunError) as error:
        _LOG.error("%s", error)
        raise error.with_traceback(None) from None
    write_report(order.out)
    _LOG.info("The run is in %s", order.out)


def _log_progress(stage: str, done: int, total: int) -> None:
    _LOG.info("%s", stage if is_announcement(stage) else f"{stage}: {done} of {total}")


app = make_server_app(_deployed)
