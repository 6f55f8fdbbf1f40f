"""The nonlinear regression problems of NIST's Statistical Reference Datasets, from a folder of them."""

import dataclasses
import re

import numpy as np

_FUNCTIONS = {"exp": np.exp, "cos": np.cos, "sin": np.sin, "arctan": np.arctan, "pi": np.pi}


@dataclasses.dataclass
class Fit:
    name: str
    x0: np.ndarray
    certified: np.ndarray
    certified_errors: np.ndarray
    certified_sum: float  # Of the squared residuals.
    model: object
    y: np.ndarray
    predictors: dict

    def residuals(self, b):
        names = {f"b{i + 1}": entry for i, entry in enumerate(b)}
        return eval(self.model, _FUNCTIONS | self.predictors | names) - self.y

    def jacobian(self, b):
        """It is exact to rounding, by complex steps."""
        return np.transpose([self.residuals(b + 1e-100j * e).imag / 1e-100 for e in np.eye(b.size)])

    def fg(self, b):
        residuals = self.residuals(b)
        return residuals @ residuals, 2 * residuals @ self.jacobian(b)


def _read(file):
    text = file.read_text()
    left, formula = re.search(r"^ *(y|log\[y\]) *=(.*?)\+ *e\s*$", text, re.M | re.S).groups()
    model = compile(
        " ".join(formula.replace("[", "(").replace("]", ")").split()), file.name, "eval"
    )
    table = np.array(
        [row.split() for row in re.findall(r"^ *b\d+ *=((?: +\S+){4}) *$", text, re.M)], float
    )
    heading, *rows = text[text.rindex("Data:") + len("Data:") :].strip().splitlines()
    columns = dict(zip(heading.split(), np.loadtxt(rows).T, strict=True))
    y = columns.pop("y")
    total = float(re.search(r"Residual Sum of Squares: *(\S+)", text)[1])
    return [
        Fit(
            f"{file.stem}, start {k + 1}",
            table[:, k],
            table[:, 2],
            table[:, 3],
            total,
            model,
            y if left == "y" else np.log(y),
            columns,
        )
        for k in (0, 1)
    ]


def load(folder):
    """Each problem from each of its two starts."""
    return [fit for file in sorted(folder.glob("*.dat")) for fit in _read(file)]
