"""Code that nothing calls, each with a use that shows on real PyTorch whether it is faulty.

`# <- CODE` marks the line of the one finding. With no mark, the use runs clean and there is no finding.
"""

from dataclasses import dataclass

IMPORTS = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"


@dataclass(frozen=True)
class Program:
    code: str
    use: str
    """It raises if the code is faulty. `x` is a computed tensor of shape (2, 4)."""

    @property
    def text(self):
        return IMPORTS + self.code

    @property
    def expected(self):
        lines = enumerate(self.text.split("\n"), 1)
        return [(number, line.partition("# <- ")[2]) for number, line in lines if "# <- " in line]


def network(cut, before=""):
    code = f"""{before}
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        self.head = nn.Linear(4, 1)
    def forward(self, x):
        h = self.body(x)
        {cut}
        return self.head(h)
"""
    return Program(code, "net = Net(); net(x).sum().backward(); assert net.body[0].weight.grad.any()")


CUTS = [
    "h = h.detach()",
    "h = torch.detach(h)",
    "h.detach_()",
    "h = h.clone().detach().requires_grad_(True)",
    "h = h.data",
    "h = torch.tensor(h)",
    "h = h.new_tensor(h)",
    "h = torch.autograd.Variable(h)",
    "h = nn.Parameter(h)",
    "h = torch.tensor(h.tolist())",
    "h = torch.Tensor(h.tolist())",
    "h = torch.from_numpy(h.detach().numpy())",
    "h = torch.as_tensor(h.numpy(force=True))",
    "h = x * h.mean().item()",
    "h = x * float(h.mean())",
    "h = h.long().float()",
    "h = h.to(torch.int32).to(x.dtype)",
    "h = torch.round(h)",
    "h = h.sign()",
    "h = torch.div(h, 2, rounding_mode='floor')",
    "h = (h > 0).float()",
    "h = torch.where(h > 0, 1.0, 0.0)",
    "h = F.one_hot(h.argmax(1), 4).float()",
    "h = torch.bernoulli(h.sigmoid())",
    "h = torch.distributions.Normal(h, 1.0).sample()",
    "with torch.no_grad():\n            h = h * 2",
    "with torch.set_grad_enabled(False):\n            h = h * 2",
]
NO_CUTS = [
    "h = h + (h.round() - h).detach()",
    "h = h * (h > -2).float()",
    "h = h - h.max().detach()",
    "h = h / max(h.abs().max().item(), 1.0)",
    "h = h[:, h.sum(0).argsort()]",
]

FAULTS = {
    "cut in a helper": network("h = hold(h)", before="def hold(t):\n    return t.detach()  # <- silent-cut"),
    "result written, with other things in the function": Program(
        """
def gate(x, settings):
    print(settings.data)
    y = torch.sigmoid(x)
    y *= 2  # <- inplace-saved
    return y
""",
        "gate(x, x).sum().backward()",
    ),
    "result of a method written by a method": Program(
        """
def gate(scale, x):
    y = x.tanh()
    y.mul_(scale)  # <- inplace-saved
    return y
""",
        "gate(2, x).sum().backward()",
    ),
    "argument shifted by its own maximum": Program(
        """
class Shares:
    def __call__(self, utility):
        utility -= utility.max()  # <- inplace-saved
        odds = torch.exp(utility)
        return odds / odds.sum()
""",
        "Shares()(x)[0, 0].backward()",
    ),
    "argument divided by its own norm": Program(
        """
def likeness(samples, skip_self=False):
    size = torch.linalg.vector_norm(samples, dim=1)
    samples /= size[:, None]  # <- inplace-saved
    table = samples @ samples.T
    if skip_self:
        table.fill_diagonal_(-1.0)
    return table
""",
        "likeness(x).sum().backward()",
    ),
    "activation that is a default": Program(
        """
class Junction(nn.Module):
    def __init__(self, width, valve=nn.ReLU()):
        super().__init__()
        self.valve, self.local = valve, nn.Linear(width, width)
    def forward(self, pressure):
        if isinstance(pressure, torch.Tensor):
            pressure = (pressure, pressure)
        flow = self.valve(self.local(pressure[1]))
        flow += pressure[0]  # <- inplace-saved
        return flow
""",
        "Junction(4)(x).sum().backward()",
    ),
    "optimizer whose class is a default": Program(
        """
class Coach(nn.Module):
    def __init__(self, make_optimizer=torch.optim.SGD):
        super().__init__()
        self.layer = nn.Linear(4, 1)
        self.optimizer = make_optimizer(self.layer.parameters(), lr=0.1)
    def forward(self, batches):
        for batch in batches:
            self.layer(batch).sum().backward()
            self.optimizer.zero_grad()  # <- step-order
            self.optimizer.step()
""",
        "coach = Coach(); old = coach.layer.bias.item(); coach([x]); assert coach.layer.bias.item() != old",
    ),
    "target from inference mode, prediction in a later argument": Program(
        """
def add_advice(cost, scores, beans, panel):
    with torch.inference_mode():
        verdict = F.softmax(panel(beans.detach()), dim=-1)
    return cost + F.kl_div(F.log_softmax(scores, dim=-1), verdict, reduction="batchmean")  # <- inference-tensor
""",
        "add_advice(0.0, x, x, nn.Linear(4, 4))",
    ),
    "flag turned off on an argument": Program(
        """
def hold_constant(value):
    return value.requires_grad_(False)  # <- flag-nonleaf
""",
        "hold_constant(x)",
    ),
    "constant for an empty batch": Program(
        """
class AnsweredOnlyLoss(nn.Module):
    def __init__(self, rater):
        super().__init__()
        self.rater = rater
    def forward(self, forms, answers):
        asked = [forms[row] for row in torch.where(answers >= 0)[0].tolist()]
        if not asked:
            return torch.tensor(0.0)  # <- no-graph
        return self.rater(torch.stack(asked)).square().mean()
""",
        "AnsweredOnlyLoss(nn.Linear(4, 1))(x, -torch.ones(2)).backward()",
    ),
    "given list of layers": Program(
        """
class Jury(nn.Module):
    def __init__(self, jurors: list[nn.Module]):
        super().__init__()
        self.jurors = jurors  # <- unregistered-module
    def forward(self, exhibit):
        return sum(juror(exhibit) for juror in self.jurors)
""",
        "assert list(Jury([nn.Linear(4, 1)]).parameters())",
    ),
    "given dict of layers": Program(
        """
class Heads(nn.Module):
    def __init__(self, heads: dict[str, nn.Linear]):
        super().__init__()
        self.heads = heads  # <- unregistered-module
    def forward(self, features, task):
        return self.heads[task](features)
""",
        "assert list(Heads({'a': nn.Linear(4, 1)}).parameters())",
    ),
    "weight that is a plain tensor": Program(
        """
class Blend(nn.Module):
    def __init__(self):
        super().__init__()
        self.shares = torch.rand(4, requires_grad=True)  # <- lost-parameter
    def forward(self, x):
        return x * self.shares
""",
        "assert list(Blend().parameters())",
    ),
    "table that inference mode fills": Program(
        """
class Seasons(nn.Module):
    def __init__(self):
        super().__init__()
        self.days, self.wave = 0, None
    def forward(self, demand):
        days = demand.shape[-1]
        if days > self.days:
            self.days, self.wave = days, torch.sin(torch.arange(days) / 58.1)  # <- inference-tensor
        return demand * self.wave[:days]
@torch.inference_mode()
def look_ahead(model, history):
    return model(history)
""",
        "seasons = Seasons(); look_ahead(seasons, x); seasons(x)",
    ),
    "function that is called as an instance": Program(
        """
class Double(torch.autograd.Function):
    def forward(self, x):
        return x * 2
def statistic(sample):
    return Double()(sample).sum()  # <- custom-function
""",
        "statistic(x)",
    ),
    "backward that is shared through a mixin": Program(
        """
class Surrogate:
    @staticmethod
    def backward(ctx, gradient):
        return gradient, None  # <- custom-function
class Capped(Surrogate, torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, threshold, cap):
        return (x / threshold).clamp(max=cap)
""",
        "Capped.apply(x, 1.0, 2.0).sum().backward()",
    ),
    "derivative without a graph under an unknown weight": Program(
        """
class Aligner:
    def __init__(self, settings):
        self.settings, self.net = settings, nn.Linear(4, 1)
    def update(self, x):
        loss = self.net(x).square().mean()
        (slope,) = torch.autograd.grad(loss, self.net.weight, retain_graph=True)  # <- silent-cut
        self.penalty = slope.pow(2).sum()
        (loss + self.settings["penalty"] * self.penalty).backward()
""",
        "aligner = Aligner({'penalty': 1.0}); aligner.update(x); assert aligner.penalty.requires_grad",
    ),
}

TRAPS = {
    "softmax in NumPy": Program(
        """
import numpy as np
def softmax(scores):
    scores -= scores.max()
    scores = np.exp(scores)
    scores /= scores.sum()
    return scores
""",
        "softmax(x.detach().numpy())",
    ),
    "helper that only a dataset uses": Program(
        """
def normalise(image):
    image /= torch.linalg.norm(image)
    return image
class Images(torch.utils.data.Dataset):
    def __getitem__(self, index):
        return normalise(self.load(index))
    def load(self, index):
        return torch.ones(3)
""",
        "Images()[0]",
    ),
    "transform that only a dataset keeps": Program(
        """
class Rescale:
    def __call__(self, image):
        image /= torch.max(image)
        return image
class Images(torch.utils.data.Dataset):
    def __init__(self, images):
        self.images, self.transform = images, Rescale()
    def __getitem__(self, index):
        return self.transform(self.images[index])
""",
        "Images(torch.ones(2, 3))[0]",
    ),
    "module that is frozen and returned": Program(
        """
def frozen(model):
    model.eval()
    return model.requires_grad_(False)
""",
        "frozen(nn.Linear(1, 1))",
    ),
    "criterion that returns a constant term": Program(
        """
class BoxLoss(nn.Module):
    def forward(self, boxes, targets):
        if not len(targets):
            return torch.tensor(0.0)
        return F.l1_loss(boxes, targets)
""",
        "(x.sum() + BoxLoss()(x, [])).backward()",
    ),
    "plain tensor that is handed to its own optimizer": Program(
        """
class Search(nn.Module):
    def __init__(self):
        super().__init__()
        self.shares = torch.rand(4, requires_grad=True)
    def forward(self, x):
        return x * self.shares
    def architecture(self):
        return [self.shares]
""",
        "torch.optim.SGD(Search().architecture())",
    ),
    "table that is filled again after inference mode": Program(
        FAULTS["table that inference mode fills"]
        .code.replace("if days > self.days:", "if days > self.days or self.wave.is_inference():")
        .replace("  # <- inference-tensor", ""),
        FAULTS["table that inference mode fills"].use,
    ),
    "layer that another method trains": Program(
        network("h = h.detach()").code + "    def embed(self, x):\n        return self.body(x)\n",
        "net = Net(); net.embed(x).sum().backward(); assert net.body[0].weight.grad.any()",
    ),
}

ALL = (
    FAULTS | TRAPS | {cut: network(f"{cut}  # <- silent-cut") for cut in CUTS} | {cut: network(cut) for cut in NO_CUTS}
)
