"""Lion as the paper writes it. Apart from the tests, so that a process under Triton's interpreter can import it."""

import torch

from trainable.optim.lion import Lion

SHAPES = [(1,), (7, 3), (2049,), (5, 823)]


def compare_with_reference(device, triton):
    """Returns the steps at which it compared."""
    torch.manual_seed(0)
    lr, beta1, beta2, decay, compared = 1e-2, 0.95, 0.98, 0.1, []
    weights = [torch.randn(shape, device=device).requires_grad_() for shape in SHAPES]
    optimizer = Lion(weights, lr, (beta1, beta2), decay, triton=triton)
    expected = [(weight.detach().double(), torch.zeros_like(weight).double()) for weight in weights]
    for step in range(1, 101):
        for weight, (reference, momentum) in zip(weights, expected, strict=True):
            gradient = torch.randn_like(weight)
            gradient.view(-1)[::5] = 0
            # A sign is only defined beyond rounding, so keep the blend away from zero.
            blend = beta1 * momentum + (1 - beta1) * gradient
            gradient[(blend.abs() < 1e-5) & (blend != 0)] += 1
            weight.grad = gradient
            reference -= lr * (torch.sign(beta1 * momentum + (1 - beta1) * gradient) + decay * reference)
            momentum.copy_(beta2 * momentum + (1 - beta2) * gradient)
        optimizer.step()
        if step in (1, 100):
            actual = [(weight.detach().double(), optimizer.state[weight]["exp_avg"].double()) for weight in weights]
            torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-5)
            compared.append(step)
    return compared
