// The current decisions: the run's input decisions, with the journal's steps replayed over them.
//
// A stored step has `records` (references), `verdicts` ([index, index, verdict]) and `place` (the list position that
// Undo returns to). Unless release 0.2.0 stored it, it also has `dataset` and `baseline`: checksums of its page's
// records and input decisions.

import { filterPairs, getEndpoints, metadata, pairs, sortEndpoints } from "data.js";
import { createReference, FOREIGN, MISSING, resolveReference } from "identity.js";
import { appendStep, readSteps, removeStep } from "journal.js";
import { VerdictGraph } from "verdicts.js";

const inputChanges = [
  ...filterPairs(pair => pairs.known[pair]).map(pair => [...getEndpoints(pair), "accept"]),
  ...metadata.rejected.map(pair => [...pair, "reject"]),
];
const inputVerdicts = new VerdictGraph(false);
inputVerdicts.applyChanges(inputChanges);

/** The current decisions. Only this module changes them. */
export let verdicts;
let replayedKeys, undoStack, unresolvedDecisions, revisedPairs, relatedDatasets;

const getPairKey = (a, b) => sortEndpoints(a, b).join();
export const getLastStep = () => undoStack.at(-1);

/** Return the decisions on records that this run lacks, as { references, verdict }. */
export const getUnresolvedDecisions = () => [...unresolvedDecisions.values().filter(({ verdict }) => verdict)];

/** Return the input decisions that steps from another run's page contradict, as changes that would restore them. */
export const findConflicts = () =>
  inputChanges.filter(
    ([a, b, verdict]) => verdicts.getVerdict(a, b) !== verdict && !revisedPairs.has(getPairKey(a, b)),
  );

const resolvedStepCache = new Map();

/** Return the stored `step` with `changes` between this page's records, and its `unresolved` decisions. */
function resolveStep([key, step]) {
  if (resolvedStepCache.has(key)) return resolvedStepCache.get(key);
  const stepRecords = step.records.map(resolveReference);
  const changes = [];
  const unresolved = [];
  for (const [i, j, verdict] of step.verdicts) {
    const endpoints = [stepRecords[i], stepRecords[j]];
    if (endpoints.includes(FOREIGN)) continue;
    if (!endpoints.includes(MISSING) && endpoints[0] !== endpoints[1]) changes.push([...endpoints, verdict]);
    else unresolved.push({ references: [step.records[i], step.records[j]], verdict });
  }
  const resolved = {
    key,
    changes,
    unresolved,
    location: step.place,
    dataset: step.dataset ?? key,
    isRelated: metadata.partial || stepRecords.some(record => record >= 0),
    hasSameBaseline: step.baseline === metadata.baseline,
  };
  resolvedStepCache.set(key, resolved);
  return resolved;
}

function addUnresolved({ references, verdict }) {
  const names = references.map(([id, left, , fingerprint, numbered]) => [id, left, numbered ? fingerprint : ""].join());
  unresolvedDecisions.set(JSON.stringify(names.sort()), { references, verdict });
}

function registerStep(step) {
  replayedKeys.push(step.key);
  if (relatedDatasets.has(step.dataset)) step.unresolved.forEach(addUnresolved);
  if (step.hasSameBaseline) for (const [a, b] of step.changes) revisedPairs.add(getPairKey(a, b));
}

/** Return whether `step` was taken before this run, and is part of the run's input decisions. */
function isInInput({ changes, hasSameBaseline }) {
  const decisions = changes.filter(([, , verdict]) => verdict);
  const isInput = ([a, b, verdict]) => inputVerdicts.getVerdict(a, b) === verdict;
  return !hasSameBaseline && decisions.length > 0 && decisions.every(isInput);
}

/** Start again from the input decisions, and merge into them those of `steps` that precede the downloaded file. */
function resetDecisions(steps) {
  verdicts = new VerdictGraph(metadata.clustered);
  for (const change of inputChanges) verdicts.setVerdict(...change);
  replayedKeys = [];
  undoStack = [];
  unresolvedDecisions = new Map();
  revisedPairs = new Set();
  for (const [left, right, verdict, leftFingerprint, rightFingerprint] of metadata.unresolved) {
    const references = [
      [left, !metadata.clustered, null, leftFingerprint, !!leftFingerprint],
      [right, false, null, rightFingerprint, !!rightFingerprint],
    ];
    addUnresolved({ references, verdict });
  }
  // These steps cannot be undone, and only their net effect counts: one by one, they would revive corrected verdicts.
  const netVerdicts = new VerdictGraph(metadata.clustered);
  for (const step of steps.slice(0, steps.findLastIndex(isInInput) + 1)) {
    netVerdicts.applyChanges(step.changes);
    registerStep(step);
  }
  verdicts.applyChanges([...netVerdicts].filter(([a, b, verdict]) => verdicts.getVerdict(a, b) !== verdict));
}

/** Replay the steps that this tab or another has added to the journal or removed from it. */
export function syncDecisions() {
  const steps = readSteps().map(resolveStep);
  // Storage is shared by all local pages, so missing records count only if their page had some of this page's.
  relatedDatasets = new Set(steps.filter(step => step.isRelated).map(step => step.dataset));
  if (!replayedKeys?.every((key, index) => key === steps[index]?.key)) resetDecisions(steps);
  for (const step of steps.slice(replayedKeys.length)) {
    const hasEffect = verdicts.applyChanges(step.changes).length > 0;
    if (hasEffect || (step.hasSameBaseline && step.changes.length)) undoStack.push(step);
    registerStep(step);
  }
}

/**
 * Record `changes` as one step, taken at the list position `location`. A step without effect is recorded only with
 * `force`. Return the number of earlier decisions that it replaces.
 */
export function recordStep(changes, location, { force = false } = {}) {
  const { written, replacedCount } = verdicts.simulateChanges(changes, writes => ({
    written: writes.map(([a, b]) => [a, b, verdicts.getVerdict(a, b)]),
    replacedCount: writes.filter(([, , previous]) => previous).length,
  }));
  if (!written.length && !force) return 0;
  // Implied withdrawals are stored too, so that a replay over other input decisions gives the same result.
  const allChanges = [...new Map([...changes, ...written].map(change => [getPairKey(...change), change])).values()];
  const stepRecords = [...new Set(allChanges.flatMap(([a, b]) => [a, b]))].sort((a, b) => a - b);
  const indices = new Map(stepRecords.map((record, index) => [record, index]));
  appendStep({
    records: stepRecords.map(createReference),
    verdicts: allChanges.map(([a, b, verdict]) => [...sortEndpoints(indices.get(a), indices.get(b)), verdict]),
    place: location,
    dataset: metadata.dataset,
    baseline: metadata.baseline,
  });
  syncDecisions();
  return replacedCount;
}

export function revertStep(step) {
  removeStep(step.key);
  syncDecisions();
}

syncDecisions();
