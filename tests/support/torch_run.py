"""A small training run with two parameter groups and a scheduler.

As a script, it saves the run's state dicts to the file that is named, with the parameters at that
moment and some steps later.
"""

import sys

import torch

import gradus.torch

LATER_STEPS = 5


class Run:
    def __init__(self, start, client=None):
        self.weights = torch.nn.Parameter(torch.full((2, 3), start))
        self.bias = torch.nn.Parameter(torch.full((3,), start))
        groups = [
            {"params": [self.weights]},
            {"params": [self.bias], "lr": 0.25, "weight_decay": 0},
        ]
        self.optimizer = gradus.torch.Optimizer(groups, "adamw", lr=0.125, client=client)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, step_size=3, gamma=0.5)

    def train(self, steps):
        """The gradients are set directly, so that their bits do not depend on torch's kernels."""
        for _ in range(steps):
            for parameter in (self.weights, self.bias):
                curvature = torch.arange(1.0, parameter.numel() + 1).reshape(parameter.shape)
                parameter.grad = curvature * (parameter.detach() - 1)
            self.optimizer.step()
            self.scheduler.step()

    def point(self):
        return self.weights.flatten().tolist() + self.bias.tolist()


def main():
    run = Run(start=-1.0)
    run.train(4)
    saved = {
        "optimizer": run.optimizer.state_dict(),
        "scheduler": run.scheduler.state_dict(),
        "point": run.point(),
    }
    run.train(LATER_STEPS)
    torch.save(saved | {"later_point": run.point()}, sys.argv[1])


if __name__ == "__main__":
    main()
