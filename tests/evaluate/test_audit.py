"""`audit` passes what is shipped, and catches faults that are planted here."""

import json
import math
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest
from support import ROOT, command

import hushbayes as hb
from hushbayes.evaluate.audit import bounds, mechanisms, methods
from hushbayes.evaluate.audit.subject import Asked
from hushbayes.privacy import sensitivity
from hushbayes.privacy.budget import Budget, Neighbours
from hushbayes.privacy.mechanisms import threshold
from hushbayes.privacy.rng import Entropy
from hushbayes.privacy.samplers import gaussian, laplace
from hushbayes.privacy.sums import clipping, summation

pytestmark = pytest.mark.slow

PROGRAM = ROOT / "tests/programs/proved/count_replace.hush"


def audit(subject, runs=200_000, **options):
    return hb.audit(subject, runs=runs, seed=0, progress=False, **options)


@pytest.mark.parametrize(
    ("subject", "neighbours", "runs", "least"),
    [
        ("gaussian", "replace", 4_000_000, 0.6),
        ("laplace", "replace", 200_000, 0.9),
        ("response", "replace", 200_000, 0.9),
        ("exponential", "replace", 200_000, 0.8),
        *[(name, relation, 200_000, 0.35) for name in ("sum", "person-sum") for relation in Neighbours],
    ],
)
def test_the_shipped_mechanisms_pass_an_audit_that_has_power(subject, neighbours, runs, least):
    result = audit(subject, runs, neighbours=neighbours)
    assert not result.violated
    assert least < result.epsilon_lower <= 1 < result.smallest_violation < 1.15


def halve_gaussian(patch):
    add_noise = gaussian.add_noise
    patch.setattr(gaussian, "add_noise", lambda total, normal, sd, grid: add_noise(total, normal, sd / 2, grid))


def halve_laplace(patch):
    add_noise = laplace.add_noise_to_all
    patch.setattr(laplace, "add_noise_to_all", lambda entropy, totals, scale: add_noise(entropy, totals, scale / 2))


def skip_clipping(patch):
    def unclipped(vectors, keep, bound, form):
        return jnp.rint(jnp.where(keep[:, None], vectors, 0) * clipping.SCALE / bound).sum(axis=0)

    signed = mechanisms._signed
    patch.setattr(summation, "integer_sums", unclipped)
    patch.setattr(mechanisms, "_signed", lambda *given: signed(*given))  # so that it is compiled afresh, and apart


def forget_replace(patch):
    real = sensitivity.of_clipped_sum
    patch.setattr(sensitivity, "of_clipped_sum", lambda *given: real(*given[:3], Neighbours.ADD_REMOVE))


def reuse_within_an_answer(patch):
    normal = Entropy.normal
    patch.setattr(Entropy, "normal", lambda self, shape: normal(self, shape)[:, :1].repeat(shape[1], axis=1))


def reuse_between_queries(patch):
    normal, drawn = Entropy.normal, []

    def twice(self, shape):
        drawn.extend([] if drawn else [normal(self, shape)] * 2)
        return drawn.pop()

    patch.setattr(Entropy, "normal", twice)


def reuse_laplace(patch):
    add_noise = laplace.add_noise_to_all

    def shared(entropy, totals, scale):
        return totals + add_noise(entropy, np.zeros(len(totals) // 2), scale).repeat(2)

    patch.setattr(laplace, "add_noise_to_all", shared)


@pytest.mark.parametrize(
    ("subject", "plant"),
    [
        ("gaussian", halve_gaussian),
        ("gaussian", reuse_within_an_answer),
        ("laplace", halve_laplace),
        ("laplace", reuse_laplace),
        ("sum", halve_gaussian),
        ("sum", skip_clipping),
        ("sum", forget_replace),
        ("sum", reuse_between_queries),
    ],
)
def test_a_planted_fault_is_caught(subject, plant, monkeypatch):
    plant(monkeypatch)
    result = audit(subject, 400_000)
    assert result.violated
    assert result.epsilon_lower > 1.05


@pytest.mark.parametrize(("true_epsilon", "flagged"), [(1.0, (0, 0.1)), (None, (0.85, 1))])
def test_false_alarms_are_rare_and_the_smallest_violation_is_found(true_epsilon, flagged):
    rng, runs, confidence = np.random.default_rng(0), 2_000, 0.9
    shift = true_epsilon or bounds.smallest_violation(1.0, 0.0, None, 1_600, confidence)
    samples = rng.laplace(size=(100, 2, runs, 1)) + np.array([0, shift])[:, None, None]
    found = [bounds.judge(*sample, 0.0, confidence, False, "x").epsilon for sample in samples]
    assert flagged[0] <= np.mean(np.array(found) > 1) <= flagged[1]
    assert shift < 1.4


def test_the_runs_that_choose_a_test_do_not_score_it():
    first, second = np.random.default_rng(0).normal(size=(2, 4_000, 3))
    second[:1_000] += 100
    assert bounds.judge(first, second, 0.0, 0.99, True, "x").epsilon == 0
    second[1_000:] += 100
    assert bounds.judge(first, second, 0.0, 0.99, True, "x").epsilon > 5


@pytest.mark.parametrize(("name", "settings"), [("score", {}), ("penalty", {}), ("sgld", {"rate": 1.0})])
def test_without_noise_the_witness_predicts_every_answer(name, settings, monkeypatch):
    """The ratio is then ±μ²/2, which ties the witness to the session. And no method shows more than it claims."""
    monkeypatch.setattr(Entropy, "normal", lambda self, shape: np.zeros(shape))
    subject = methods.method(name, Asked(Budget(4.0), settings), Entropy(0))
    first, second = (subject.pairs[0].draw(side, 1).item() for side in (0, 1))
    assert first < 0 < second
    assert second - first == pytest.approx(subject.exposed() ** 2, rel=0.02)
    assert 0.4 * subject.mu < subject.exposed() <= subject.mu


@pytest.mark.parametrize(("noise", "violated"), [(1.0, False), (0.02, True)])
def test_a_method_is_audited_on_its_transcript(noise, violated, monkeypatch):
    normal = Entropy.normal
    monkeypatch.setattr(Entropy, "normal", lambda self, shape: noise * normal(self, shape))
    assert audit("score", 40).violated == violated


@pytest.mark.parametrize("violated", [False, True])
def test_a_threshold_that_names_one_persons_level_is_caught(violated, monkeypatch):
    if violated:
        monkeypatch.setattr(threshold, "threshold", lambda *given: -math.inf)
    assert audit("schema", 40).violated == violated


@pytest.mark.parametrize("violated", [False, True])
def test_a_conjugate_method_and_a_program_are_audited(violated, monkeypatch):
    if violated:
        one, many = laplace.add_noise, laplace.add_noise_to_all
        monkeypatch.setattr(
            laplace, "add_noise", lambda entropy, total, scale: one(entropy, total, Fraction(scale) / 5)
        )
        monkeypatch.setattr(
            laplace, "add_noise_to_all", lambda entropy, totals, scale: many(entropy, totals, scale / 5)
        )
    assert audit("output", 400).violated == violated
    assert audit(PROGRAM, 400, settings={"eps": 1}).violated == violated


def test_the_command_exits_with_1_on_a_violation(monkeypatch, capsys):
    arguments = ("audit", "gaussian", "response", "--runs", 50_000, "--seed", 0)
    code, output, _ = command(monkeypatch, capsys, *arguments)
    assert (code, output.count("no violation found"), output.count("9 audits in 10")) == (0, 2, 2)
    halve_gaussian(monkeypatch)
    code, output, _ = command(monkeypatch, capsys, *arguments, "--json")
    assert (code, [one["violated"] for one in json.loads(output)["audits"]]) == (1, [True, False])


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        ("gausian", {}, "Did you mean 'gaussian'"),
        ("gaussian", {"runs": 5}, "40 or more"),
        ("gaussian", {"confidence": 95}, "below 1"),
        ("gaussian", {"settings": {"steps": 3}}, "no settings"),
        ("hellinger", {"neighbours": "add-remove"}, "cannot run under add-remove"),
        ("output", {"family": "poisson"}, "not a conjugate family"),
        (ROOT / "tests/programs/unproved/division_by_count.hush", {}, "Only a proved program"),
    ],
    ids=range(7),
)
def test_audit_refuses_bad_arguments(subject, options, message):
    with pytest.raises(hb.HushbayesError, match=message):
        hb.audit(subject, **options)
