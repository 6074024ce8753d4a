// The view of a cluster: its members, to confirm or split, and the clusters that it could be joined with.

import { getCluster, getJoinChanges, getSplitChanges, getWithdrawals } from "clusters.js";
import { createActionButton, createFinder, renderImages, renderOmittedCount, renderStatement } from "components.js";
import { findPairs, getEndpoints, getShortName, loadDetails, pairs, records } from "data.js";
import { verdicts } from "decisions.js";
import { alignStatements } from "differences.js";
import { createElement, createEntry, formatCount, formatDecimal } from "dom.js";
import { dispatchAction, showItem, state, submitDecision } from "state.js";

const MAX_NEARBY_COUNT = 8;

function renderToolbar(members) {
  const [first, ...others] = members;
  const selected = members.filter(record => state.selected.has(record));
  const remaining = members.filter(record => !state.selected.has(record));
  const confirmCluster = () =>
    submitDecision(
      others.map(record => [first, record, "accept"]),
      `Confirmed ${formatCount(members.length, "record")} as one.`,
    );
  const splitCluster = () =>
    submitDecision(getSplitChanges(selected, remaining), `Split off ${formatCount(selected.length, "record")}.`);
  return createElement(
    "div.line",
    { id: "toolbar" },
    createElement("strong.grow", { id: "value" }, formatCount(members.length, "record")),
    createActionButton(
      "accept",
      { id: "accept", shortcut: "A", disabled: !others.length || selected.length > 0, action: confirmCluster },
      "All the same",
    ),
    createActionButton(
      "reject",
      { id: "split", shortcut: "S", disabled: !selected.length || !remaining.length, action: splitCluster },
      "Split off ticked",
    ),
  );
}

/** Render `record`, with the differences between its `details` and `referenceDetails` highlighted. */
function renderMember(record, details, referenceDetails) {
  const alignment = alignStatements(details.statements, referenceDetails.statements);
  const onchange = () => dispatchAction(() => state.selected.delete(record) || state.selected.add(record));
  return createElement(
    "li.member",
    {},
    createElement(
      "label",
      {},
      createElement("input", { id: `member-${record}`, type: "checkbox", record, onchange }),
      createElement(
        "span.grow",
        {},
        createElement("strong", { dir: "auto" }, records.name[record]),
        " ",
        createElement("span.id", {}, records.id[record]),
      ),
      createElement("span.muted.number", {}, formatDecimal(records.confidence[record])),
    ),
    createElement(
      "div.statements",
      {},
      renderImages(record, details),
      details.statements.map(statement => renderStatement(statement, alignment.get(statement))),
      renderOmittedCount(details),
    ),
  );
}

let cachedMembers = { key: undefined, section: undefined };

/** Render `members`. The section is reused: off-screen members of a new one have estimated heights, and would jump. */
async function renderMembers(members) {
  const key = members.join();
  if (cachedMembers.key !== key) {
    const details = await Promise.all(members.map(loadDetails));
    const section = createElement(
      "section",
      { id: "members" },
      createElement(
        "p.muted",
        {},
        "Differences from the first record are marked. Tick the records that do not belong.",
      ),
      createElement(
        "ul",
        {},
        members.map((record, index) => renderMember(record, details[index], details[0])),
      ),
    );
    cachedMembers = { key, section };
  }
  for (const box of cachedMembers.section.querySelectorAll("input")) box.checked = state.selected.has(box.record);
  return cachedMembers.section;
}

/** Yield the first of `candidates`, given as [member, other record, value], for each cluster but that of `members`. */
function* filterDistinctClusters(candidates, members) {
  const visited = new Set(members);
  for (const candidate of candidates) {
    if (visited.has(candidate[1])) continue;
    getCluster(candidate[1]).forEach(visited.add, visited);
    yield candidate;
  }
}

/** Return [member, other record, value] for the candidate pairs of `members`, best first, then the rejected pairs. */
function getOutgoingPairs(members) {
  const memberSet = new Set(members);
  const orientPair = pair => getEndpoints(pair).sort((a, b) => memberSet.has(b) - memberSet.has(a));
  const scored = findPairs(members).map(pair => [...orientPair(pair), pairs.value[pair]]);
  const rejected = members.flatMap(record => verdicts.getPartners(record, "reject").map(other => [record, other]));
  return scored.concat(rejected);
}

function renderNearbyCluster(members, [member, other, value]) {
  const otherMembers = getCluster(other);
  const verdict = getWithdrawals(members, otherMembers).length ? "reject" : undefined;
  const note = `${records.id[other]} · ${formatCount(otherMembers.length, "record")}`;
  const joinClusters = () => submitDecision(getJoinChanges(member, other), `Joined with ${getShortName(other)}.`);
  return createElement(
    "li",
    {},
    createEntry(
      { verdict, name: records.name[other], note, value },
      { id: `show-${other}`, onclick: () => dispatchAction(() => showItem({ pair: [member, other] })) },
    ),
    createActionButton(
      "",
      { id: `join-${other}`, ariaLabel: `Join ${records.name[other]}`, action: joinClusters },
      "Join",
    ),
  );
}

function renderNearbyClusters(members) {
  const finder = createFinder("find", matches => {
    const candidates = matches.map(other => [members[0], other]);
    return [...filterDistinctClusters(candidates, members)];
  });
  const candidates = filterDistinctClusters([...finder.results, ...getOutgoingPairs(members)], members);
  const rows = candidates.take(Math.max(MAX_NEARBY_COUNT, finder.results.length));
  return createElement(
    "section.candidates",
    { id: "nearby" },
    createElement("h3", {}, "Nearby clusters"),
    finder.element,
    createElement("ul", {}, [...rows.map(candidate => renderNearbyCluster(members, candidate))]),
  );
}

export async function renderClusterView({ record }) {
  const members = getCluster(record);
  return [renderToolbar(members), await renderMembers(members), renderNearbyClusters(members)];
}
