"""The accurate preset and its parts, at a small size so that they are quick."""

import numpy as np
import onnxruntime
import pytest
import torch

from consortium import Consortium
from fedretina.core.errors import InputError, RunError
from fedretina.features.samples import samples_by_split
from fedretina.imaging.preprocess import network_inputs
from fedretina.learning.model import logits_of, probabilities_of
from fedretina.results.exporting import export_onnx
from fedretina.results.model_file import open_model
from fedretina.settings.pipeline import CLEAN, OTHER_DEVICE, View
from fedretina.settings.presets import ACCURATE, ACCURATE_MODEL
from fedretina.settings.run import compose
from fedretina_server.checkpoints import Checkpoints, Ledger
from fedretina_simulation.sites import folder_sites, pooled
from local import federate, metrics, weights
from random_models import random_classifier

SMALL = ACCURATE["oct"] | {"model": ACCURATE_MODEL, "size": (42, 84), "features": "final"}
SMALL |= {"copies": 1, "rounds": 3, "min_patients": 0, "precision": "float32"}


def manifest_of(data, **options):
    return pooled(folder_sites(compose({"data": data, **options})))


def test_the_preset_follows_the_task_and_yields_to_options():
    scans, photographs = (compose({"task": task}, preset="accurate") for task in ("oct", "dr"))
    assert scans.model == photographs.model == ACCURATE_MODEL
    assert (scans.preprocess, photographs.preprocess) == ("retina", "framed")
    assert compose({"size": "140x280", "copies": 0}, preset="accurate").size == (140, 280)
    assert not {"size", "copies"} & compose({}).recipe().model_dump().keys()


@pytest.mark.parametrize("task", ["oct", "dr"])
def test_copies_are_of_training_images_alone_and_differ(task, oct_sites, fundus_sites):
    settings = compose({"task": task, "copies": 2})
    manifest = manifest_of((oct_sites if task == "oct" else fundus_sites)[:1], task=task)
    samples = samples_by_split(manifest, settings)
    assert len(samples["train"]) == 3 * len(manifest.of_split("train"))
    assert {view for _, view in samples["val"] + samples["test"]} == {CLEAN}
    views = [CLEAN, View(OTHER_DEVICE, 1), View(OTHER_DEVICE, 2)]
    picture, pipeline = manifest.pictures()[0], settings.pipeline(fixed_size=False)
    inputs = network_inputs(picture, pipeline, views)
    assert len({each.tobytes() for each in inputs}) == 3
    np.testing.assert_array_equal(network_inputs(picture, pipeline, views[2:])[0], inputs[2])


def test_it_gives_one_model_simulated_deployed_and_exported(oct_sites, tmp_path):
    simulated = federate(tmp_path, oct_sites, **SMALL)
    sites = Consortium(tmp_path, {data.name: data for data in oct_sites}, models=[ACCURATE_MODEL])
    deployed = sites.train(**SMALL)
    assert metrics(deployed)["privacy"]["level"] == "masked"
    assert weights(deployed)["head.weight"].shape == (4, 2 * 384)
    pictures, model = manifest_of(oct_sites[:1]).pictures()[::9], open_model(deployed)
    expected = probabilities_of(logits_of(open_model(simulated), pictures, "cpu"))
    np.testing.assert_allclose(
        probabilities_of(logits_of(model, pictures, "cpu")), expected, atol=1e-6
    )

    export_onnx(deployed, tmp_path / "model.onnx")
    inputs = np.stack([network_inputs(each, model.card.pipeline, [CLEAN])[0] for each in pictures])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(
        session.run(["probabilities"], {"pictures": inputs})[0], expected, atol=1e-4
    )

    with pytest.raises(RunError, match="`max-size`"):
        sites.train("large", **SMALL | {"size": (42, 518)})


@pytest.mark.parametrize("scope", ["last-block", "all"])
def test_a_transformer_trains_at_another_size_than_its_own(oct_sites, tmp_path, scope):
    original = random_classifier("test_vit", 0)
    torch.save(original.state_dict(), tmp_path / "vit.pt")
    options = {"model": "test_vit", "weights": tmp_path / "vit.pt", "size": "48x96", "rounds": 1}
    options |= {"pooling": "layers", "scope": scope, "local_epochs": 1, "start": "random"}
    run = federate(tmp_path, oct_sites[:2], **options, alone=False, lr=1e-3)
    trained = weights(run)
    changed = {
        k for k, v in original.state_dict().items() if (trained[f"backbone.{k}"] != v.numpy()).any()
    }
    assert {"blocks.5.mlp.fc1.weight", "norm.weight"} <= changed
    assert ({"blocks.4.mlp.fc1.weight", "cls_token"} & changed != set()) == (scope == "all")
    assert "pos_embed" not in changed
    # Training reads cached activations, and `predict` the pictures: both must be the same network.
    held_out = manifest_of(oct_sites[:2]).of_split("val")
    scores = probabilities_of(logits_of(open_model(run), [e.picture for e in held_out], "cpu"))
    loss = -np.log(scores[np.arange(len(held_out)), [e.label for e in held_out]]).mean()
    assert metrics(run)["validation"]["loss"] == pytest.approx(loss, abs=1e-4)


def test_a_run_does_not_resume_with_copies_that_it_began_without(tmp_path):
    ledger = Ledger(inventories={}, members=[], exchanges=0, absences={}, rounds=[], warnings=[])
    Checkpoints(tmp_path, compose({})).save(ledger, {})
    with pytest.raises(InputError, match="--copies was 0, and is 2"):
        Checkpoints(tmp_path, compose({"copies": 2})).open()
