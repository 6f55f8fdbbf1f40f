import copy
import gc
import io

import pytest
from sklearn import datasets

import gradus

pytestmark = pytest.mark.torch


@pytest.fixture(autouse=True)
def torch():
    import torch

    import gradus.torch  # noqa: F401

    torch.manual_seed(0)
    torch.set_num_threads(1)
    return torch


@pytest.fixture
def model(torch):
    return torch.nn.Sequential(
        torch.nn.Linear(64, 24), torch.nn.Tanh(), torch.nn.Linear(24, 10)
    ).double()


@pytest.fixture
def train(torch):
    features, labels = map(torch.tensor, datasets.load_digits(return_X_y=True))

    def one_step(model, optimizer, step=0):
        def closure():
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(
                model(features[step % 7 :: 7] / 16), labels[step % 7 :: 7]
            )
            loss.backward()
            return loss

        return optimizer.step(closure).item()

    return one_step


def distance(a, b):
    return max(
        (p - q).abs().max().item() for p, q in zip(a.parameters(), b.parameters(), strict=True)
    )


def test_tracks_torch_adam_under_a_scheduler_while_the_server_is_killed_twice(
    torch, model, train, own_server
):
    twin = copy.deepcopy(model)
    ours = gradus.torch.Optimizer(
        model.parameters(), "adam", lr=0.01, client=gradus.Client(own_server.address)
    )
    theirs = torch.optim.Adam(twin.parameters(), lr=0.01)
    schedulers = [torch.optim.lr_scheduler.CosineAnnealingLR(each, 200) for each in (ours, theirs)]
    for step in range(200):
        if step in (50, 130):
            own_server.crash_and_restart()
        loss = train(model, ours, step)
        train(twin, theirs, step)
        for scheduler in schedulers:
            scheduler.step()
        assert distance(model, twin) <= 1e-9
    assert loss < 0.3
    ours.session.delete()


@pytest.mark.parametrize(
    ("method", "peer", "settings", "peer_only"),
    [
        ("momentum", "SGD", {"momentum": 0.9}, {}),
        ("nesterov", "SGD", {"momentum": 0.9}, {"nesterov": True}),
        ("adam", "Adam", {"betas": (0.8, 0.9), "eps": 1e-6}, {}),
        ("rmsprop", "RMSprop", {"alpha": 0.9}, {}),
        ("adadelta", "Adadelta", {"rho": 0.8}, {}),
        ("adagrad", "Adagrad", {}, {}),
    ],
)
def test_one_cycle_moves_the_rate_and_momentum_as_in_torch(
    torch, model, train, client, method, peer, settings, peer_only
):
    twin = copy.deepcopy(model)
    ours = gradus.torch.Optimizer(model.parameters(), method, client=client, **settings)
    theirs = getattr(torch.optim, peer)(twin.parameters(), **settings, **peer_only)
    for network, optimizer in ((model, ours), (twin, theirs)):
        cycle = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, 0.01, 20, cycle_momentum=peer == "SGD"
        )
        for step in range(20):
            train(network, optimizer, step)
            cycle.step()
    assert distance(model, twin) <= 1e-9


@pytest.mark.parametrize("named", [False, True])
def test_loading_an_older_state_goes_back(torch, model, train, client, name, named):
    before = len(client.list())
    optimizer = gradus.torch.Optimizer(
        model.parameters(), client=client, session_id=name if named else None
    )
    train(model, optimizer)
    saved = io.BytesIO()
    torch.save(optimizer.state_dict(), saved)
    first = [train(model, optimizer, step) for step in range(5)]
    optimizer.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    assert [train(model, optimizer, step) for step in range(5)] == first
    del optimizer
    gc.collect()
    assert len(client.list()) == before + named


def test_rerun_with_a_session_id_takes_up_the_trained_parameters(model, train, client, name):
    rerun = copy.deepcopy(model)
    train(model, gradus.torch.Optimizer(model.parameters(), client=client, session_id=name))
    resumed = gradus.torch.Optimizer(rerun.parameters(), client=client, session_id=name)
    assert (distance(model, rerun), resumed.session.progress.steps) == (0, 1)


def test_missing_gradient_or_a_moved_parameter_is_an_error(model, train, client):
    optimizer = gradus.torch.Optimizer(model.parameters(), client=client)
    train(model, optimizer)
    before = copy.deepcopy(model)
    model[2].bias.grad = None
    with pytest.raises(ValueError, match=r"parameter 3.*no \.grad"):
        optimizer.step()
    assert distance(model, before) == 0
    model[0].bias.data += 1
    with pytest.raises(gradus.FailedPrecondition, match="parameter 1 was changed"):
        train(model, optimizer)


def test_lbfgs_trains_through_a_closure(model, train, client):
    optimizer = gradus.torch.Optimizer(model.parameters(), "lbfgs", client=client, max_steps=40)
    while optimizer.session.running:
        train(model, optimizer)
    assert optimizer.session.progress.value < 0.01


@pytest.mark.parametrize("peer", ["AdamW", "Adam", "NAdam", "RAdam", "Adamax"])
def test_parameter_groups_keep_their_own_rates_and_decay(torch, model, train, client, peer):
    torch.set_default_dtype(torch.float64)  # NAdam keeps a product in it.
    twin = copy.deepcopy(model)

    def split(network):
        return [
            {"params": network[0].parameters(), "lr": 0.02, "weight_decay": 0.1},
            {"params": [network[2].weight]},
        ]

    frozen = {"params": [model[2].bias.requires_grad_(False)], "frozen": True}
    ours = gradus.torch.Optimizer([*split(model), frozen], peer.lower(), client=client)
    for network, optimizer in ((model, ours), (twin, getattr(torch.optim, peer)(split(twin)))):
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.5)
        for step in range(12):
            train(network, optimizer, step)
            scheduler.step()
    torch.set_default_dtype(torch.float32)
    assert distance(model, twin) <= 1e-9


def test_settings_in_a_group_are_honoured_or_refused(torch, client):
    parameter = torch.ones(1, requires_grad=True)
    optimizer = gradus.torch.Optimizer(
        [{"params": [parameter], "learning_rate": 0.5, "name": "mine"}], client=client
    )
    parameter.grad = torch.ones(1)
    optimizer.step()
    assert parameter.item() == pytest.approx(0.5)
    for key in ("maximize", "max_norm", "momentum"):
        with pytest.raises(ValueError, match=key):
            gradus.torch.Optimizer([{"params": [parameter], key: True}], client=client)


def test_loaded_state_keeps_the_constructors_bounds_and_still_resumes(torch, client, name):
    parameter = torch.ones(1, requires_grad=True)
    state = gradus.torch.Optimizer([parameter], lr=1, client=client).state_dict()
    bounded = gradus.torch.Optimizer([parameter], lower=0.75, session_id=name, client=client)
    bounded.load_state_dict(state)
    parameter.grad = torch.ones(1)
    bounded.step()
    rerun = torch.full((1,), 5.0, requires_grad=True)
    gradus.torch.Optimizer([rerun], lower=0.75, session_id=name, client=client)
    assert rerun.item() == 0.75
