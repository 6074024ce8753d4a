// The decisions on a single pair, with their effects on other pairs.

import { getAcceptChanges, getClusters, isJoined } from "clusters.js";
import { findPairs, getOtherEndpoint, getShortName, metadata, pairs } from "data.js";
import { verdicts } from "decisions.js";
import { formatCount } from "dom.js";
import { submitDecision } from "state.js";

const describePair = (label, a, b) => `${label}: ${getShortName(a)} and ${getShortName(b)}.`;

/** Return the records that `record` is linked to, by the run or by a decision. */
function getLinkedRecords(record) {
  const runLinks = findPairs([record]).filter(pair => pairs.linked[pair]);
  const undecided = runLinks
    .map(pair => getOtherEndpoint(pair, record))
    .filter(other => !verdicts.getVerdict(record, other));
  return [...undecided, ...verdicts.getPartners(record, "accept")];
}

/** Return the links of `record` that a new link to `other` would compete with. */
function getCompetingLinks(record, other) {
  const linked = metadata.clustered ? [] : getLinkedRecords(record);
  return linked.includes(other) ? [] : linked;
}

/** Return a warning if `record` stays linked to another record besides `other`. */
const describeCompetingLink = (record, other) =>
  getCompetingLinks(record, other)
    .slice(0, 1)
    .map(linked => `${getShortName(record)} is still linked to ${getShortName(linked)} too; Choose replaces a link.`);

/** Submit `changes`, and report it if they split the joined cluster of `a` or `b`. */
export function submitPairChanges(changes, [a, b], summary) {
  const joinedClusters = metadata.clustered ? getClusters([a, b]).filter(isJoined) : [];
  const warnings = joinedClusters.flatMap(members => {
    const parts = verdicts.simulateChanges(changes, () => getClusters(members));
    const sizes = parts.map(part => part.length).join(" and ");
    return parts.length > 1
      ? `This contradicts a join: its ${members.length} records are now clusters of ${sizes}.`
      : [];
  });
  submitDecision(changes, [summary, ...warnings].join(" "));
}

/** Accept (`a`, `b`), and keep the other links of both. */
export function acceptPair(a, b) {
  const warnings = [...describeCompetingLink(a, b), ...describeCompetingLink(b, a)];
  const changes = metadata.clustered ? getAcceptChanges(a, b) : [[a, b, "accept"]];
  submitPairChanges(changes, [a, b], [describePair("Same", a, b), ...warnings].join(" "));
}

export const rejectPair = (a, b) => submitPairChanges([[a, b, "reject"]], [a, b], describePair("Different", a, b));
export const clearPair = (a, b) => submitPairChanges([[a, b, null]], [a, b], describePair("Undecided", a, b));

/** Accept `other` as the counterpart of `record`, and reject the links that it replaces. */
export function chooseCandidate(record, other) {
  if (metadata.clustered) return acceptPair(record, other);
  // A candidate that the run linked as well is a duplicate of the other counterparts, and replaces none.
  const isRunLink = findPairs([record]).some(
    pair => pairs.linked[pair] && !verdicts.getVerdict(record, other) && getOtherEndpoint(pair, record) === other,
  );
  const replaced = isRunLink ? [] : getLinkedRecords(record).filter(linked => linked !== other);
  const rejections = replaced.map(linked => [record, linked, "reject"]);
  const target = replaced.length === 1 ? getShortName(replaced[0]) : formatCount(replaced.length, "record");
  const note = replaced.length ? [`Rejected the link to ${target}.`] : [];
  const summary = [describePair("Same", record, other), ...note, ...describeCompetingLink(other, record)];
  return submitDecision([[record, other, "accept"], ...rejections], summary.join(" "));
}
