"""The commands that download something."""

import shutil
from typing import Annotated

import typer

from fedretina.runs.folder import check_file_free
from fedretina.storage import replacing
from fedretina_cli.options import Out, Overwrite
from fedretina_cli.terminal import say

commands = typer.Typer(help="Download weights for an offline site.", no_args_is_help=True)


@commands.command()
def weights(
    name: Annotated[str, typer.Argument(help="A model, such as resnet18.")],
    out: Out,
    overwrite: Overwrite = False,
) -> None:
    """Save a model's pretrained weights, to give to --weights on a machine without internet."""
    from fedretina.models.weights import pretrained

    check_file_free(out, overwrite=overwrite)
    backbone = pretrained(name)
    with replacing(out) as temporary:
        shutil.copyfile(backbone.path, temporary)
    say(f"The weights of {name} are in {out}\nTheir hash is {backbone.spec.fingerprint}")
