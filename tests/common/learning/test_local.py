import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_class_weight

from fedretina.learning.examples import class_weights
from fedretina.learning.head import FeatureSums, Head, Scaling
from fedretina.learning.local import (
    HeadLearner,
    LocalPlan,
    Memory,
    minibatches,
    proximal_gradient,
    train_locally,
)
from made_up import random_examples

DATA = random_examples(0)
WEIGHTS = np.array([0.5, 2.0, 1.0, 0.7])


def random_head(seed=1):
    rng = np.random.default_rng(seed)
    return Head(weight=rng.normal(size=(4, 7)) / 10, bias=rng.normal(size=4))


def plan(**changes):
    base = {"epochs": 2, "batch_size": 16, "lr": 0.01, "weight_decay": 0, "class_weights": WEIGHTS}
    return LocalPlan(**base | changes)


def trained(local_plan):
    rng = np.random.default_rng(5)
    learner = HeadLearner(random_head().tensors(), Scaling.identity(7), DATA)
    result, _ = train_locally(learner, local_plan, Memory(), rng)
    return Head.of(result.parameters)


def autograd_training(local_plan, proximal_term):
    start = [torch.tensor(values) for values in random_head().tensors().values()]
    local = [values.clone().requires_grad_() for values in start]
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[local_plan.optimizer]
    optimizer = kind(local, lr=local_plan.lr, weight_decay=local_plan.weight_decay)
    for batch, _ in minibatches(len(DATA), local_plan, np.random.default_rng(5)):
        logits = torch.nn.functional.linear(torch.tensor(DATA.rows.take(batch)).double(), *local)
        loss = torch.nn.functional.cross_entropy(
            logits, torch.tensor(DATA.labels[batch]), torch.tensor(WEIGHTS), reduction="sum"
        ) / len(batch)
        if proximal_term:
            drift = sum(((v - w) ** 2).sum() for v, w in zip(local, start, strict=True))
            loss = loss + local_plan.mu / 2 * drift
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return Head(weight=local[0].detach().numpy(), bias=local[1].detach().numpy())


@given(st.integers(0, 10**6))
def test_the_gradient_matches_autograd(seed):
    data, head = random_examples(seed), random_head(seed)
    scaling = Scaling.standardizing(FeatureSums.over(data.rows))
    features, weights = scaling.apply(data.rows.values), WEIGHTS[data.labels]
    weight, bias = (torch.tensor(v, requires_grad=True) for v in (head.weight, head.bias))
    expected = torch.nn.functional.cross_entropy(
        torch.tensor(features) @ weight.T + bias,
        torch.tensor(data.labels),
        torch.tensor(WEIGHTS),
        reduction="sum",
    )
    expected.backward()
    learner = HeadLearner(head.tensors(), scaling, data)
    loss, slopes = learner.gradients(np.arange(len(data)), weights, None)
    gradient = Head.of(slopes)
    assert loss == pytest.approx(expected.item())
    np.testing.assert_allclose(gradient.weight, weight.grad, atol=1e-10)
    np.testing.assert_allclose(gradient.bias, bias.grad, atol=1e-10)


@pytest.mark.parametrize(("mu", "proximal_term"), [(0.0, False), (5.0, True)])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_local_training_matches_torch(mu, proximal_term, optimizer):
    local_plan = plan(mu=mu, weight_decay=0.01, optimizer=optimizer)
    ours, theirs = trained(local_plan), autograd_training(local_plan, proximal_term)
    np.testing.assert_allclose(ours.weight, theirs.weight, atol=1e-12)
    np.testing.assert_allclose(ours.bias, theirs.bias, atol=1e-12)


def test_one_step_of_fedprox_is_fedavg_and_two_are_not():
    one, two = plan(epochs=1, batch_size=50), plan(epochs=2, batch_size=50)
    assert np.array_equal(trained(one.replace(mu=7.0)).weight, trained(one).weight)
    assert not np.allclose(trained(two.replace(mu=7.0)).weight, trained(two).weight)


def test_without_a_data_gradient_the_drift_shrinks_by_one_minus_lr_mu(monkeypatch):
    pushes = iter([np.ones(4)])

    def one_push(self, *_):
        return 0.0, Head(weight=np.zeros((4, 7)), bias=next(pushes, np.zeros(4))).tensors()

    monkeypatch.setattr(HeadLearner, "gradients", one_push)
    drift = trained(plan(epochs=6, batch_size=50, lr=0.5, mu=0.2)).bias - random_head().bias
    np.testing.assert_allclose(drift, -0.5 * (1 - 0.5 * 0.2) ** 5)


def test_the_proximal_term_is_the_squared_norm():
    drift = np.array([3.0, 4.0])
    np.testing.assert_allclose(proximal_gradient(drift + 1, np.ones(2), 0.2), [0.6, 0.8])
    # The penalty is the work done against that gradient on the way from the shared model.
    along = np.linspace(0, 1, 11)
    slopes = [proximal_gradient(t * drift, np.zeros(2), 0.2) @ drift for t in along]
    assert np.trapezoid(slopes, along) == pytest.approx(2.5)


def test_every_epoch_visits_every_image_once():
    batches = [batch for batch, _ in minibatches(10, plan(batch_size=4), np.random.default_rng(0))]
    assert [len(batch) for batch in batches] == [4, 4, 2, 4, 4, 2]
    assert sorted(np.concatenate(batches[:3])) == list(range(10))


def test_the_rate_warms_up_by_steps_and_drops_by_epochs():
    schedule = plan(lr=1.0, batch_size=5, warmup=4, lr_drops=(3, 4))
    rates = [
        rate
        for done in (0, 2, 4)
        for _, rate in minibatches(
            10, schedule.replace(epochs_before=done), np.random.default_rng(0)
        )
    ]
    assert rates == pytest.approx([0.25, 0.5, 0.75, 1, 1, 1, 0.1, 0.1, 0.01, 0.01, 0.01, 0.01])


def test_adam_goes_on_from_its_memory_as_if_never_stopped():
    one, rng = plan(epochs=1, optimizer="adam"), np.random.default_rng(5)
    parameters, memory = random_head().tensors(), Memory()
    for _ in range(2):
        learner = HeadLearner(parameters, Scaling.identity(7), DATA)
        result, memory = train_locally(learner, one, memory, rng)
        parameters = result.parameters
    assert np.array_equal(parameters["head.weight"], trained(one.replace(epochs=2)).weight)


def test_a_scaffold_step_adds_the_difference_of_the_variates():
    server, own = random_head(2).tensors(), random_head(3).tensors()
    learner = HeadLearner(random_head().tensors(), Scaling.identity(7), DATA)
    _, gradient = learner.gradients(np.arange(50), WEIGHTS[DATA.labels] / 50, None)
    one_step = plan(epochs=1, batch_size=50, control=server)
    result, memory = train_locally(learner, one_step, Memory(control=own), np.random.default_rng(0))
    for name, start in random_head().tensors().items():
        expected = start - 0.01 * (gradient[name] - own[name] + server[name])
        np.testing.assert_allclose(result.parameters[name], expected, atol=1e-12)
        # After one step, option II's new variate is the gradient itself.
        np.testing.assert_allclose(memory.control[name], gradient[name], atol=1e-10)
        np.testing.assert_allclose(
            result.control_change[name], gradient[name] - own[name], atol=1e-10
        )


def test_scaling_from_summed_parts_matches_scikit_learn():
    parts = [DATA.select(np.arange(0, 13)), DATA.select(np.arange(13, 50))]
    scaling = Scaling.standardizing(
        FeatureSums.over(parts[0].rows) + FeatureSums.over(parts[1].rows)
    )
    expected = StandardScaler().fit_transform(DATA.rows.values.astype(np.float64))
    np.testing.assert_allclose(scaling.apply(DATA.rows.values), expected, atol=1e-9)
    head = random_head()
    logits = expected @ head.weight.T + head.bias
    np.testing.assert_allclose(scaling.fold(head).logits(DATA.rows), logits, atol=1e-9)


def test_class_weights_match_scikit_learn_and_skip_absent_classes():
    expected = compute_class_weight("balanced", classes=np.arange(4), y=DATA.labels)
    weights = class_weights(np.bincount(DATA.labels, minlength=5), balance=True)
    np.testing.assert_allclose(weights, [*expected, 0])
