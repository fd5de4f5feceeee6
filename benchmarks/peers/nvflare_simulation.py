"""Runs the same job in NVIDIA FLARE's simulator, with its stock FedProx recipe."""

from pathlib import Path

import torch
from nvflare.app_opt.pt.recipes.fedprox import FedProxRecipe
from nvflare.recipe import SimEnv
from peer_job import WIDTH, current_job


def main() -> None:
    job = current_job()
    classes = len(job.classes)
    zeros = Path(job.out, "zeros.pt")
    torch.save({"weight": torch.zeros(classes, WIDTH), "bias": torch.zeros(classes)}, zeros)
    recipe = FedProxRecipe(
        model={
            "class_path": "torch.nn.Linear",
            "args": {"in_features": WIDTH, "out_features": classes},
        },
        initial_ckpt=str(zeros),
        min_clients=job.sampled,
        num_rounds=job.rounds,
        train_script="nvflare_client.py",
        fedprox_mu=job.mu,
    )
    # A process per site, the default. With fewer, the simulator starts one for every task.
    run = recipe.execute(SimEnv(clients=job.sites, workspace_root=str(Path(job.out, "flare"))))
    (saved,) = Path(run.get_result()).rglob("FL_global_model.pt")
    head = torch.load(saved, weights_only=True)["model"]
    job.save_head(head["weight"].numpy(), head["bias"].numpy())


if __name__ == "__main__":
    main()
