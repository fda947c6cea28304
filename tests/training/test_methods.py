"""Each method, through the real leases and merges, against its paper's equations written afresh."""

import numpy as np
import pytest
import torch

from barnraise.protocol.methods import METHODS
from barnraise.protocol.work import Fragment
from barnraise.training.methods import HALVES
from tests.training.rig import RATE, Plain, Rig, assert_moved_alike, first_weights, rows, stretch

PAIR = (0, 1)


def test_every_method_has_its_halves():
    assert list(HALVES) == list(METHODS)


@pytest.mark.parametrize("flattening", [1, 0.5])
def test_default(tmp_path, flattening):
    """Each round starts from our weights: a fresh Adam's first step magnifies any rounding."""
    rig, theta, shares = Rig("default", tmp_path), first_weights(), (0.75, 0.25)
    settings = METHODS["default"].optimiser
    momentum = dict.fromkeys(theta, 0)

    def fresh_adamw(number):
        plain = Plain(settings.beta1).load(theta)
        groups = [
            {
                "params": [p],
                "lr": RATE * (settings.hidden_share if n in rig.hidden else 1),
            }
            for n, p in plain.model.named_parameters()
        ]
        plain.optimiser = torch.optim.AdamW(
            groups, betas=(settings.beta1, 0.95), weight_decay=settings.weight_decay
        )
        return plain.train(number, steps=5)

    for t in range(3):
        theta = dict(rig.weights)
        rig.merge(
            [rig.train(m, 2 * t + m, steps=5) for m in PAIR],
            shares,
            rate=1.5,
            momentum=0.7,
            flattening=flattening,
        )
        ends = [fresh_adamw(2 * t + m) for m in PAIR]
        for name in theta:
            delta = sum(s * (theta[name] - end[name]) for s, end in zip(shares, ends, strict=True))
            if name in rig.hidden:
                left, singular, right = torch.linalg.svd(delta, full_matrices=False)
                delta = left * (singular + flattening * (singular.mean() - singular)) @ right
                delta /= settings.hidden_share
            momentum[name] = 0.7 * momentum[name] + delta
            step = 1.5 * (delta + 0.7 * momentum[name])
            miss = theta[name] - rig.weights[name] - step
            if name in rig.hidden:  # In each round, a direction or two hold only rounding noise.
                miss = torch.linalg.svdvals(miss)[2 * (t + 1) :]
            assert miss.norm() < 0.02 * step.norm(), name


def test_diloco(tmp_path):
    rig, theta, replicas = Rig("diloco", tmp_path), first_weights(), [Plain(), Plain()]
    outer = torch.optim.SGD(theta.values(), lr=0.7, momentum=0.9, nesterov=True)
    for t in range(3):
        rig.merge([rig.train(m, 2 * t + m) for m in PAIR])
        ends = [replicas[m].load(theta).train(2 * t + m) for m in PAIR]
        for name, tensor in theta.items():
            tensor.grad = sum(tensor - end[name] for end in ends) / 2
        outer.step()
    assert_moved_alike(rig.weights, theta)


def test_async(tmp_path):
    """Delayed Nesterov with a buffer of N = 2 and c = 0. Each update is one version stale."""
    rig, theta, replicas = Rig("async", tmp_path), first_weights(), [Plain(), Plain()]
    momentum, buffer = dict.fromkeys(theta, 0), dict.fromkeys(theta, 0)

    def start(t):
        end = replicas[t % 2].load(theta).train(t)
        return rig.train(t % 2, t), {name: theta[name] - end[name] for name in theta}

    under_way = [start(0), start(1)]
    for t in range(5):
        update, g = under_way.pop(0)
        rig.merge([update])
        for name in theta:
            buffer[name] = buffer[name] + g[name]
            if (t + 1) % 2 == 0:
                momentum[name], buffer[name] = 0.9 * momentum[name] + buffer[name] / 2, 0
                theta[name] -= 0.7 * (0.9 * momentum[name] + g[name] / 2)
            else:
                theta[name] -= 0.7 * g[name] / 2
        under_way.append(start(t + 2))
    assert_moved_alike(rig.weights, theta)


def test_streaming(tmp_path):
    """Three fragments, an overlap of one step, and a mix of one half."""
    rig, theta, replicas = Rig("streaming", tmp_path), first_weights(), [Plain(), Plain()]
    outer = torch.optim.SGD(theta.values(), lr=0.4, momentum=0.9, nesterov=True)
    fragments = [[n for n in theta if mark in n] for mark in ("layers.0.", "layers.1.")]
    fragments.insert(0, [name for name in theta if "layers." not in name])
    for t in range(5):
        fragment = Fragment(index=t % 3, count=3)
        head = {"head_start": stretch(1)} if t else {}
        updates = [rig.train(m, 4 * t + m, fragment=fragment, **head) for m in PAIR]
        for m in PAIR:
            rig.run_ahead(m, 4 * t + 2 + m, 1)
        rig.merge(updates)

        ends = [replicas[m].train(4 * t + m) for m in PAIR]
        outer.zero_grad()
        for name in fragments[t % 3]:
            theta[name].grad = sum(theta[name] - end[name] for end in ends) / 2
        outer.step()
        for m in PAIR:
            own = replicas[m].train(4 * t + 2 + m, steps=1)
            for name in fragments[t % 3]:
                own[name].copy_(0.5 * own[name] + 0.5 * theta[name])
    assert_moved_alike(rig.weights, theta)


def by_tiles(transform, tensor):
    """This model's tensors are whole numbers of tiles."""
    matrix = tensor.reshape(-1, tensor.shape[-1]).double().numpy()
    blocks = [transform(block) for block in np.split(matrix, -(-len(matrix) // 64))]
    return torch.tensor(np.concatenate(blocks)).float().view_as(tensor)


def top(tile, share):
    keep = max(round(share * tile.size), 1)
    return np.where(abs(tile) >= np.sort(abs(tile), None)[-keep], tile, 0)


def test_sparseloco(tmp_path):
    """Each round starts from our weights, or one near-tie in a top-k would part the two."""
    rig, replicas = Rig("sparseloco", tmp_path), [Plain(), Plain()]
    errors = [dict.fromkeys(rig.weights, 0) for _ in PAIR]

    def compress(error):
        kept = by_tiles(lambda tile: top(tile, 128 / 4_096), error)
        size, sent = kept.abs(), kept != 0
        large = size > size[sent].mean()
        return kept.sign() * torch.where(large, size[large].mean(), size[sent & ~large].mean())

    for t in range(3):
        theta, mean = rig.weights, dict.fromkeys(rig.weights, 0)
        codec = METHODS["sparseloco"].update_codec
        rig.merge([rig.train(m, 2 * t + m, steps=3, codec=codec) for m in PAIR])
        for m in PAIR:
            end = replicas[m].load(theta).train(2 * t + m, steps=3)
            for name in theta:
                errors[m][name] = 0.95 * errors[m][name] + theta[name] - end[name]
                sent = compress(errors[m][name])
                errors[m][name] -= sent
                mean[name] = mean[name] + sent / 2
        assert share_that_agrees(theta, rig.weights, mean) > 0.97


def test_demo(tmp_path):
    rig, plain = Rig("demo", tmp_path), Plain()
    momenta = [dict.fromkeys(rig.weights, 0) for _ in PAIR]

    def fast_part(tile):
        left, right = map(cosines, tile.shape)
        return left.T @ top(left @ tile @ right.T, 32 / 4_096) @ right

    for t in range(4):
        theta, total = rig.weights, dict.fromkeys(rig.weights, 0)
        codec = METHODS["demo"].update_codec
        rig.merge([rig.train(m, 2 * t + m, steps=1, codec=codec) for m in PAIR])
        for m in PAIR:
            for name, g in plain.load(theta).gradients(torch.tensor(rows(2 * t + m, 1))).items():
                momenta[m][name] = 0.999 * momenta[m][name] + RATE * g
                sent = by_tiles(fast_part, momenta[m][name])
                momenta[m][name] -= sent
                total[name] = total[name] + sent
        steps = {name: RATE * tensor.sign() for name, tensor in total.items()}
        assert share_that_agrees(theta, rig.weights, steps) > 0.97


def cosines(n):
    k, i = np.mgrid[:n, :n]
    return np.sqrt(np.where(k, 2, 1) / n) * np.cos(np.pi * k * (2 * i + 1) / (2 * n))


def share_that_agrees(before, after, steps):
    ours = torch.cat([(before[name] - after[name]).flatten() for name in before])
    theirs = torch.cat([steps[name].flatten() for name in before])
    agrees = (ours - theirs).abs() <= 0.02 * theirs.abs().max()
    return agrees[(ours != 0) | (theirs != 0)].float().mean()


@pytest.mark.parametrize("devices", [PAIR, (0, 0)])
def test_lofi_on_two_devices_or_on_one(tmp_path, devices):
    rig = Rig("lofi", tmp_path)
    rig.merge([rig.train(device, m, steps=5) for m, device in enumerate(devices)])
    ends = [Plain().train(m, steps=5) for m in PAIR]
    assert_moved_alike(rig.weights, {n: (ends[0][n] + ends[1][n]) / 2 for n in ends[0]})


@pytest.mark.parametrize("method", [name for name, traits in METHODS.items() if not traits.pure])
def test_private_state_ends_with_a_rollback(tmp_path, method):
    rig = Rig(method, tmp_path)
    codec = METHODS[method].update_codec
    first = rig.train(0, 0, codec=codec)
    assert rig.train(0, 0, codec=codec) != first
    assert rig.train(0, 0, codec=codec, era=1) == first
