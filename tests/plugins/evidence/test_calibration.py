"""Test the calibrators on scores whose true probabilities are known."""

import numpy as np
import pytest

from mmea_evidence.calibration.config import CalibrationConfig
from mmea_evidence.calibration.deduplication import SigmoidCalibrator, infer_duplicate_profile
from mmea_evidence.calibration.null_model import compute_null_penalties
from mmea_evidence.calibration.positive_unlabeled import CalibrationSet
from mmea_evidence.calibration.surrogate import SurrogateCalibrator
from mmea_evidence.calibration.target_decoy import DecoyModel
from mmea_evidence.pairs import CandidatePairs, Labels, ScoredPairs
from mmea_evidence.sparse_ops.arrays import expit

CONFIG = CalibrationConfig()
ENTITY_COUNT = 1000


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def generate_candidates(match_count, rng):
    """Return ten candidates for each entity, their scores, and the mask of `match_count` true pairs that score high."""
    left = np.arange(ENTITY_COUNT, dtype=np.int32).repeat(10)
    right = ((left + 7 * np.tile(np.arange(10), ENTITY_COUNT)) % ENTITY_COUNT).astype(np.int32)
    is_true = (left == right) & (left < match_count)
    return CandidatePairs(left, right), (rng.normal(size=len(left)) + 12 * is_true).astype(np.float32), is_true


def test_offset_is_recovered_from_positive_examples_alone(rng):
    log_odds = rng.normal(6, 4, 20_000)
    is_true = rng.random(len(log_odds)) < expit(log_odds - 6)
    rows = np.arange(len(log_odds), dtype=np.int32)
    is_held_out = is_true & (rng.random(len(rows)) < 0.3)
    calibration_set = CalibrationSet(CONFIG, ScoredPairs(rows, rows, log_odds, expit(log_odds)), is_held_out, 0 * rows)
    slope, offset = calibration_set.fit_affine_map()
    assert calibration_set.fit_offset() == -6
    assert expit(log_odds - CONFIG.training_bonus).sum() > 1.5 * is_true.sum()
    assert expit(slope * log_odds + offset).sum() == pytest.approx(is_true.sum(), rel=0.15)


@pytest.mark.parametrize("match_count", [0, 200, 900])
def test_decoys_recover_the_overlap(rng, match_count):
    pairs, scores, is_true = generate_candidates(match_count, rng)
    penalties = compute_null_penalties(pairs, scores, ENTITY_COUNT, CONFIG.decoy)[pairs.left]
    model = DecoyModel(CONFIG, pairs, np.zeros(len(pairs), np.int8), penalties, (False, False))
    is_predicted = model.compute_probabilities(scores) > 0.5
    assert is_predicted[is_true].all() and (is_predicted & ~is_true).sum() <= 10


def test_labels_overrule_decoys(rng):
    pairs, scores, is_true = generate_candidates(500, rng)
    label_signs = np.zeros(len(pairs), np.int8)
    label_signs[[0, 11]] = -1, 1
    model = DecoyModel(CONFIG, pairs, label_signs, np.zeros(len(pairs)), (False, False))
    assert is_true[[0, 10]].all() and model.compute_probabilities(scores)[[0, 10, 11]].tolist() == [0, 0, 1]


@pytest.mark.parametrize(("match_count", "expected"), [(0, False), (300, True)])
def test_duplicates_are_detected_by_their_gaps(rng, match_count, expected):
    pairs, scores, _ = generate_candidates(match_count, rng)
    pairs = CandidatePairs(pairs.left, pairs.right + ENTITY_COUNT)
    calibrator = SigmoidCalibrator(CONFIG, np.zeros(2 * ENTITY_COUNT, int))
    assert infer_duplicate_profile(calibrator, pairs, scores, 30, Labels()) == ((), expected)


def test_surrogate_reproduces_the_run_and_shares_no_exclusive_counterpart(rng):
    pairs, scores, is_true = generate_candidates(500, rng)
    zeros = np.zeros(len(pairs), np.float32)
    surrogate = SurrogateCalibrator.fit(CONFIG, pairs.left, scores, is_true.astype(np.float32), zeros, zeros)
    assert ((surrogate.compute_independent_probabilities(pairs.left, scores) > 0.5) != is_true).sum() <= 5
    assert not surrogate.compute_competitive_probabilities(*pairs.ends, scores, zeros + 1, False).any()
