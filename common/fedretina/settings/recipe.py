"""The settings that travel to the sites. None of them names a path."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from fedretina.data.tasks import TASKS, Preprocess
from fedretina.settings.fields import (
    Amount,
    CommaSeparated,
    Count,
    Options,
    Positive,
    Whole,
    matching,
    one_of,
)

DEPLOYED_MIN_PATIENTS = 5

Precision = Literal["float32", "bfloat16"]
FeatureSet = Literal["blocks", "final"]
ModelName = Annotated[str, matching(r"(microsoft/)?\w[\w.-]*", "give a timm name such as resnet18")]


def _distinct(classes: tuple[str, ...]) -> tuple[str, ...]:
    if len({name.casefold() for name in classes if name}) < max(len(classes), 2):
        raise ValueError("give two or more different names, separated by commas")
    return classes


class Labelling(Options):
    task: Annotated[str, one_of(lambda: TASKS)] = Field("oct", description="The task: oct.")
    classes: Annotated[tuple[str, ...], CommaSeparated, AfterValidator(_distinct)] = Field(
        default_factory=lambda given: TASKS[given["task"]].classes,
        description="Class names that replace the task's, separated by commas.",
    )


class Splitting(Labelling):
    seed: Whole = Field(1, description="Decides the split, the partition and the training order.")
    split_by: Literal["patient", "image"] = Field(
        "patient", description="Splitting by image leaks patients; it reproduces the papers."
    )
    val_fraction: Amount = Field(0.1, description="The share of patients held out to choose on.")
    test_fraction: Amount = Field(
        0.1, description="The share of patients held out to test on, if no test set is given."
    )

    @model_validator(mode="after")
    def _leave_training_data(self) -> Self:
        if self.val_fraction + self.test_fraction >= 1:
            raise ValueError("--val-fraction and --test-fraction together must stay below 1")
        return self


class Recipe(Splitting):
    model: ModelName = Field("resnet18", description="The backbone, by its timm name.")
    preprocess: Preprocess = Field(
        default_factory=lambda given: TASKS[given["task"]].preprocess,
        description="How an image becomes the network's input. The task has a default.",
    )
    precision: Precision = Field(
        "float32", description="The backbone's arithmetic. Default: bfloat16 if this CPU has it."
    )
    features: FeatureSet = Field(
        "blocks", description="What the head sees: the last five blocks, or the final one."
    )
    standardize: bool = Field(True, description="Scale each feature to mean 0 and s.d. 1.")
    balance: bool = Field(True, description="Weight the classes equally, whatever their size.")
    strategy: Literal["fedavg", "fedprox"] = Field(
        "fedprox", description="How the sites' work is combined."
    )
    local_epochs: Count = Field(2, description="Passes over a site's images in each round.")
    lr: Positive = Field(0.01, description="The learning rate.")
    batch_size: Count = Field(64, description="Images in each training step.")
    weight_decay: Amount = Field(0.0, description="The L2 penalty of each training step.")
