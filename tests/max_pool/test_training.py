"""Under autograd, forward saves its winners and backward replays them."""

import pytest

from nki_vision import runtime
from tests.support.targets import emulating

torch = pytest.importorskip("torch")
F = torch.nn.functional
nvt = pytest.importorskip("nki_vision.torch")

SHAPE = (2, 64, 40, 44)


def ours(x):
    return nvt.max_pool2d(x, 3, 2, 1)


def stock(x):
    return F.max_pool2d(x, 3, 2, 1)


def whole_numbers(*shape):
    """They tie often, and add exactly in any dtype and order."""
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(0)).float()


def step(function, x):
    x = x.detach().requires_grad_()
    y = function(x)
    return y, *torch.autograd.grad(y, x, whole_numbers(*y.shape).to(y.dtype))


def kernels(plans):
    return [plan.kernel.rpartition(".")[2] for plan in plans]


@pytest.mark.parametrize(
    ("chip", "cores", "dtype"),
    [("trn1", 1, torch.float32), ("trn2", 2, torch.bfloat16), ("trn3", 1, torch.float16)],
)
def test_a_step_gives_stocks_results_and_never_reads_the_input_again(chip, cores, dtype):
    x = whole_numbers(16, 256, 24, 24).to(dtype)
    with emulating(chip, cores) as plans:
        got = step(lambda x: nvt.max_pool2d(x, 3, 1, 1), x)
    torch.testing.assert_close(got, step(lambda x: F.max_pool2d(x, 3, 1, 1), x), rtol=0, atol=0)
    assert kernels(plans) == ["max_pool_with_winners", "max_pool_replay"]
    y, winners = plans[0].outputs
    assert winners.nbytes <= 8 * y.size


@pytest.mark.parametrize("assume_finite", [False, True])
def test_winners_are_replayed_under_the_setting_that_saved_them(assume_finite):
    x = whole_numbers(2, 128, 24, 24)
    with emulating("trn1", 1) as plans:
        got = step(lambda x: nvt.max_pool2d(x, 3, 1, 1, assume_finite=assume_finite), x)
    torch.testing.assert_close(got, step(lambda x: F.max_pool2d(x, 3, 1, 1), x), rtol=0, atol=0)
    assert kernels(plans) == ["max_pool_with_winners", "max_pool_replay"]


def test_winners_larger_than_pytorchs_indices_are_not_saved():
    with emulating("trn1", 1) as plans:
        step(lambda x: nvt.max_pool1d(x, 64), whole_numbers(2, 128, 4096))
    assert kernels(plans) == ["max_pool", "max_pool_backward"]


def test_nothing_is_saved_without_a_gradient():
    with emulating("trn1", 1) as plans, torch.no_grad():
        ours(whole_numbers(*SHAPE).requires_grad_())
    assert kernels(plans) == ["max_pool"]


def second_derivative(function, x):
    x = x.detach().requires_grad_()
    (dx,) = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
    return torch.autograd.grad(dx.square().sum(), x)


def batched_gradients(function, x):
    x = x.detach().requires_grad_()
    y = function(x)
    return torch.autograd.grad(y, x, whole_numbers(2, *y.shape), is_grads_batched=True)


def compiled(function, x):
    torch.compiler.reset()
    return step(torch.compile(function, backend="aot_eager", fullgraph=True), x)


def exported(function, x):
    class Pool(torch.nn.Module):
        def forward(self, x):
            return function(x)

    return step(torch.export.export(Pool(), (x.detach().requires_grad_(),)).module(), x)


def twice_through_one_graph(function, x):
    x = x.detach().requires_grad_()
    y = function(x)
    return [torch.autograd.grad(y, x, dy, retain_graph=True) for dy in (y.detach(), -y.detach())]


@pytest.mark.parametrize(
    "use", [second_derivative, batched_gradients, compiled, exported, twice_through_one_graph]
)
def test_other_uses_of_autograd_give_stocks_results(use):
    x = whole_numbers(*SHAPE)
    with emulating("trn1", 1):
        with runtime.recording() as plans:
            step(ours, x)
        assert "max_pool_replay" in kernels(plans)
        torch.testing.assert_close(use(ours, x), use(stock, x), rtol=0, atol=0)
