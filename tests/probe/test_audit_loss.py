"""How a loss is put together. A faulty program gets one finding, which names each line that has a comment."""

import pytest

from tests.probe.audited import assert_judged

START = """
        optimizer = SGD(model.parameters(), lr=0.01)
        labels = torch.arange(8) % 3
"""
LOOP = START + "        for _ in range(5):\n"
SCORES = "        model = mlp(4, 3)" + LOOP
VAE = """
        encoder, decoder = nn.Linear(4, 2), nn.Linear(2, 4)
        optimizer = SGD(both(encoder, decoder), lr=0.01)
        for _ in range(5):
            mean = encoder(x)
"""
TWO = """
        maker, judge = nn.Linear(4, 4), nn.Linear(4, 1)
        makers, judges = SGD(maker.parameters(), lr=0.01), SGD(judge.parameters(), lr=0.01)
        for _ in range(5):
            makers.zero_grad()
            judges.zero_grad()
"""
STEP = """
            optimizer.step()
            optimizer.zero_grad()
"""
SUMMED = """
        def accumulate(size):
            for part, goal in zip(x.split(size), y.split(size)):
                F.mse_loss(model(part), goal).backward()  # blamed
        for _ in range(5):
            accumulate(4)""" + STEP  # fmt: skip

PROGRAMS = {
    "loss-term: twice, in a helper and in the step": START + """
        def costs():
            out = model(x)
            size = out.abs().mean()
            return F.mse_loss(out, y) + size, size  # blamed
        for _ in range(5):
            total, size = costs()
            update(optimizer, total + 0.1 * size)  # blamed
    """,
    "loss-term: twice, as a total among its parts": LOOP + """
            out = model(x)
            parts = {"fit": F.mse_loss(out, y), "size": out.abs().mean()}
            parts["total"] = parts["fit"] + parts["size"]
            update(optimizer, sum(parts.values()))  # blamed
    """,
    "loss-term: twice, by two equal calls": LOOP + """
            first, second = model(x), model(-x)
            update(optimizer, F.mse_loss(first, y) + F.mse_loss(first, y))  # blamed
    """,
    "hint loss-term: twice, with two weights": LOOP + """
            out = model(x)
            size = out.abs().mean()
            bound = F.mse_loss(out, y) + size
            update(optimizer, bound + 3 * size)  # blamed
    """,
    "a penalty in each of two losses": LOOP + """
            size = model[0].weight.abs().mean()
            first, second = error() + size, error() + size
            update(optimizer, (first + second) / 2)
    """,
    "a term that is taken away again": LOOP + """
            a, b, c = error(), error(), error()
            update(optimizer, (a - b) + 4 * (b - c))
    """,
    "loss-term: only the last turn": LOOP + """
            loss = 0
            for part, goal in zip(x.split(4), y.split(4)):
                loss = F.mse_loss(model(part), goal)  # blamed
                print(loss.item())
            update(optimizer, loss / 2)
    """,
    "loss-term: only the last turn, since the sum starts again": LOOP + """
            for part, goal in zip(x.split(4), y.split(4)):
                total = 0
                total += F.mse_loss(model(part), goal)  # blamed
            update(optimizer, total)
    """,
    "loss-term: is overwritten before backward": LOOP + """
            out = model(x)
            loss = F.mse_loss(out, y)  # blamed
            if len(out) > 1:
                loss = 0.1 * out.abs().mean()  # blamed
            update(optimizer, loss)
    """,
    "hint loss-term: is overwritten, by another form of itself": LOOP + """
            out = model(x)
            loss = F.mse_loss(out, y)
            loss = F.l1_loss(out, y)  # blamed
            update(optimizer, loss)
    """,
    "loss-term: gets the loss without it": LOOP + """
            out = model(x)
            fit = F.mse_loss(out, y)
            total = fit + 0.1 * out.abs().mean()  # blamed
            update(optimizer, fit)
    """,
    "a metric with a graph, and an evaluation under the same name": LOOP + """
            loss = error()
            print(loss.item())
            out = model(x)
            print(F.l1_loss(out, y).item())
            loss = F.mse_loss(out, y)
            update(optimizer, loss)
    """,
    "the least of several losses": LOOP + """
            best = None
            for sign in (1, -1):
                loss = F.mse_loss(model(x), sign * y)
                best = loss if best is None or loss < best else best
            update(optimizer, best)
    """,
    "loss-term: thrown away": LOOP + """
            out = model(x)
            loss = F.mse_loss(out, y)
            + 0.1 * out.abs().mean()  # blamed
            update(optimizer, loss)
    """,
    "loss-term: after its backward": LOOP + """
            loss = error()
            loss.backward()  # blamed
            loss = loss + model[0].weight.abs().sum()  # blamed""" + STEP,
    "a sum for the log, after a backward for each term": LOOP + """
            loss, size = error(), model[0].weight.abs().sum()
            loss.backward()
            size.backward()
            loss = loss + size""" + STEP,
    "loss-term: only the last of 2 micro-batches": START + """
        for batch in range(10):
            loss = error() / 2  # blamed
            if batch % 2:
                update(optimizer, loss)
    """,
    "loss-broadcast: in the loss, on both sides of a maximum": LOOP + """
            value, goal, old = model(x), x.sum(1), x[:, 0]
            update(optimizer, torch.max((value - goal) ** 2, (old + value.clamp(-1, 1) - goal) ** 2).mean())  # blamed
    """,
    "loss-broadcast: already one number": SCORES + """
            each = F.cross_entropy(model(x), labels)  # blamed
            update(optimizer, (each * x[:, 0].abs()).mean())  # blamed
    """,
    "loss-broadcast: (8, 1) and (8,) broadcast to (8, 8)": LOOP + """
            update(optimizer, ((model(x) - x.sum(1)) ** 2).mean())  # blamed
    """,
    "loss-broadcast: in the loss, by a loss of torch": LOOP + """
            update(optimizer, F.smooth_l1_loss(model(x).squeeze(1), y))  # blamed
    """,
    "loss-broadcast: in the loss, by its target": LOOP + """
            goal = x.sum(1) + 0.9 * y  # blamed
            update(optimizer, (model(x) - goal).square().mean())
    """,
    "loss-broadcast: in the loss, by its weights": LOOP + """
            update(optimizer, (F.mse_loss(model(x), y, reduction="none") * x[:, 0].abs()).mean())  # blamed
    """,
    "a ranking of all pairs": LOOP + """
            scores, others = model(x).squeeze(1), model(-x).squeeze(1)
            order = (y - y.squeeze(1)).sign()
            within = (order * (scores[:, None] - scores)).relu().mean()
            update(optimizer, within + (1 - scores.unsqueeze(1) + others).relu().mean())
    """,
    "squared distances": SCORES + """
            one, other = model(x), model(-x)
            distances = one.square().sum(1, keepdim=True) + other.square().sum(1) - 2 * one @ other.T
            update(optimizer, distances.mean())
    """,
    "loss-input: `cross_entropy` takes logits": """
        model = nn.Sequential(nn.Linear(4, 3), nn.Softmax(1))  # blamed""" + LOOP + """
            update(optimizer, nn.CrossEntropyLoss()(model(x).view(-1, 3), labels))  # blamed
    """,
    "loss-input: `binary_cross_entropy_with_logits` takes logits": LOOP + """
            odds = model(x).sigmoid()  # blamed
            update(optimizer, F.binary_cross_entropy_with_logits(odds.squeeze(1), (labels > 0).float()))
    """,
    "loss-input: `nll_loss` takes log-probabilities, and is given raw scores": SCORES + """
            update(optimizer, F.nll_loss(model(x), labels))  # blamed
    """,
    "loss-input: `kl_div` takes log-probabilities": SCORES + """
            update(optimizer, F.kl_div(model(x).softmax(1), x[:, :3].softmax(1), reduction="batchmean"))  # blamed
    """,
    "loss-input: takes logits, in a distribution": SCORES + """
            policy = torch.distributions.Categorical(logits=model(x).softmax(1))  # blamed
            update(optimizer, -(policy.log_prob(labels) * x[:, 0]).mean())
    """,
    "loss-input: takes logits, past a clamp and a temperature": SCORES + """
            odds = model(x).softmax(1).clamp(1e-6, 1)  # blamed
            update(optimizer, F.cross_entropy(odds / 2, labels))
    """,
    "loss-input: across the samples": SCORES + """
            scores = model(x).log_softmax(0)  # blamed
            update(optimizer, F.nll_loss(scores, labels))
    """,
    "a square of scores that is normalised both ways": SCORES + """
            scores, own = model(x) @ model(-x).T, torch.arange(8)
            update(optimizer, F.nll_loss(scores.log_softmax(0), own) + F.nll_loss(scores.log_softmax(1), own))
    """,
    "log-probabilities for either loss, and a picked probability": SCORES + """
            out = model(x)
            picked = -F.nll_loss(out.softmax(1), labels, reduction="none")
            logs = out.log_softmax(1)
            update(optimizer, F.cross_entropy(logs, labels) + F.nll_loss(logs, labels) - picked.log().mean())
    """,
    "silent-cut: a random draw, by `normal`": VAE + """
            code = torch.normal(mean, 0.1)  # blamed
            update(optimizer, F.mse_loss(decoder(code), x) + mean.square().mean())
    """,
    "silent-cut: a random draw, by `sample`": VAE + """
            code = torch.distributions.Normal(mean, 1.0).sample()  # blamed
            update(optimizer, F.mse_loss(decoder(code), x) + mean.square().mean())
    """,
    "silent-cut: a random draw, by an inherited `sample`": VAE + """
            code = torch.distributions.Laplace(mean, 1.0).sample()  # blamed
            update(optimizer, F.mse_loss(decoder(code), x) + mean.square().mean())
    """,
    "silent-cut: a random draw, by `bernoulli`": VAE + """
            code = torch.bernoulli(mean.sigmoid())  # blamed
            update(optimizer, F.mse_loss(decoder(code), x) + mean.square().mean())
    """,
    "silent-cut: a random draw, of an actor whose entropy trains": """
        actor, critic = nn.Linear(4, 2), nn.Linear(2, 1).requires_grad_(False)
        optimizer = SGD(actor.parameters(), lr=0.01)
        for _ in range(5):
            policy = torch.distributions.Normal(actor(x), 1.0)
            action = policy.sample()  # blamed
            update(optimizer, (0.2 * policy.log_prob(action).sum(1, keepdim=True) - critic(action)).mean())
    """,
    "draws that are passed straight through, or detached": VAE + """
            odds = mean.sigmoid()
            first = odds + (torch.bernoulli(odds) - odds).detach()
            second = torch.bernoulli(odds) + odds - odds.detach()
            loose = torch.normal(mean, 0.1).detach()
            update(optimizer, sum(F.mse_loss(decoder(code), x) for code in (first, second, loose)))
    """,
    "a draw whose `log_prob` is weighted by a number": VAE + """
            policy = torch.distributions.Normal(mean, 1.0)
            code = policy.sample()
            reward = float(code.numpy().var())
            update(optimizer, F.mse_loss(decoder(code), x) - policy.log_prob(code).mean() * reward)
    """,
    "a draw whose `log_prob` trains": VAE + """
            policy = torch.distributions.Normal(mean, 1.0)
            code = policy.sample()
            cost = F.mse_loss(decoder(code), x)
            update(optimizer, cost + (policy.log_prob(code) * cost.detach()).mean())
    """,
    "missing-zero-grad: another optimizer's loss, a generator's": TWO + """
            fake = maker(x)
            (F.softplus(judge(fake.detach())) + F.softplus(-judge(x))).mean().backward()
            F.softplus(-judge(fake)).mean().backward()  # blamed
            judges.step()
            makers.step()
    """,
    "missing-zero-grad: another optimizer's loss, an actor's": TWO + """
            (-judge(maker(x)).mean()).backward()  # blamed
            F.mse_loss(judge(x), y).backward()
            judges.step()
            makers.step()
    """,
    "a head that two losses train": TWO + """
            F.mse_loss(judge(x), y).backward()
            F.mse_loss(judge(maker(x)), y).backward()
            judges.step()
            makers.step()
    """,
    "accumulation-scale: 2 micro-batches are summed": START + SUMMED,
    "hint accumulation-scale: are summed, for Adam": START.replace("SGD", "Adam") + SUMMED,
    "hint accumulation-scale: are summed, always as many": START + SUMMED.replace("split(size)", "split(4)"),
    "accumulation-scale: divided twice": LOOP + """
            for part, goal in zip(x.split(4), y.split(4)):
                loss = F.mse_loss(model(part), goal) / 2  # blamed
                (loss / 2).backward()  # blamed""" + STEP,
    "accumulation-scale: of 2 and of 6 values": LOOP + """
            for part, goal in zip(x.split(6), y.split(6)):
                ((model(part) - goal).square().mean() / 2).backward()  # blamed""" + STEP,
    "accumulation-scale: of 1 and of 4 values, which are tokens": SCORES + """
            labels[:3] = -100
            for part, goal in zip(x.split(4), labels.split(4)):
                loss = F.cross_entropy(model(part), goal)  # blamed
                (loss / 2).backward()""" + STEP,
    "accumulation-scale: of 1 and of 4 values, under a mask": LOOP + """
            for part, mask in zip(x.split(4), (torch.arange(8) > 2).split(4)):
                loss = (model(part).squeeze(1).square() * mask).sum() / mask.sum()  # blamed
                (loss / 2).backward()""" + STEP,
    "micro-batches that are weighted by their sizes": SCORES + """
            for part, goal in zip(x.split(6), labels.split(6)):
                (F.cross_entropy(model(part), goal) * len(part) / len(x)).backward()""" + STEP,
    "sums that are divided by the whole batch": SCORES + """
            for part, goal in zip(x.split(6), labels.split(6)):
                (F.cross_entropy(model(part), goal, reduction="sum") / (labels >= 0).sum()).backward()""" + STEP,
    "gradients that are divided afterwards": LOOP + """
            for part, goal in zip(x.split(4), y.split(4)):
                F.mse_loss(model(part), goal).backward()
            for parameter in model.parameters():
                parameter.grad /= 2""" + STEP,
}  # fmt: skip


@pytest.mark.parametrize("title", PROGRAMS)
def test_three_steps_show_it(title, tmp_path):
    assert_judged(title, PROGRAMS[title], tmp_path, LEAFLINT_STEPS="3")
