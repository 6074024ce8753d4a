// The view of a pair: both records side by side, the evidence, and each record's other candidates.

import { createActionButton, createFinder, renderImages, renderOmittedCount, renderStatement } from "components.js";
import {
  canPair,
  findPair,
  getShortName,
  isLeft,
  loadDetails,
  loadReasons,
  metadata,
  pairs,
  records,
  sortEndpoints,
} from "data.js";
import { verdicts } from "decisions.js";
import { alignStatements, areValuesEqual } from "differences.js";
import { createElement, createEntry, formatCount, formatDecimal } from "dom.js";
import { getCandidates } from "lists.js";
import { acceptPair, chooseCandidate, clearPair, rejectPair, submitPairChanges } from "pair_actions.js";
import { dispatchAction, showItem } from "state.js";

const MAX_SUMMARY_LENGTH = 200;

function describeOutcome(a, b, pair) {
  if (pairs.known[pair]) return "given as a link";
  const isLinked = metadata.clustered ? records.cluster[a] === records.cluster[b] : pairs.linked[pair];
  return isLinked ? "linked" : "not linked";
}

function renderToolbar(a, b, pair) {
  const verdict = verdicts.getVerdict(a, b);
  const value = formatDecimal(pairs.value[pair]);
  return createElement(
    "div.line",
    { id: "toolbar" },
    createElement(
      "div.line.grow",
      {},
      value && createElement("strong.number", { id: "value" }, value),
      createElement("span.muted", { id: "outcome" }, value && `${metadata.measure} · `, describeOutcome(a, b, pair)),
      verdict && createElement(`span.${verdict}`, { id: "verdict" }, `${verdict}ed`),
    ),
    verdict && createActionButton("", { id: "clear", action: () => clearPair(a, b) }, "Clear"),
    createActionButton("accept", { id: "accept", shortcut: "A", action: () => acceptPair(a, b) }, "Same"),
    createActionButton("reject", { id: "reject", shortcut: "R", action: () => rejectPair(a, b) }, "Different"),
  );
}

const renderRecordHeader = (record, details, side) =>
  createElement(
    "th",
    { id: side, scope: "col" },
    createElement("h2", { dir: "auto" }, records.name[record]),
    createElement("p.id", {}, records.id[record]),
    renderImages(record, details),
  );

const renderAlignedRow = (left, right) =>
  createElement(
    areValuesEqual(left.value, right.value) ? "tr.equal" : "tr",
    {},
    createElement("td", {}, renderStatement(left, right)),
    createElement("td", {}, renderStatement(right, left)),
  );

/** Render the table of the one or two records in `compared`: aligned statements first, the name at the top. */
async function renderComparison(compared) {
  const details = await Promise.all(compared.map(loadDetails));
  const [leftStatements, rightStatements = []] = details.map(({ statements }) => statements);
  const alignment = alignStatements(leftStatements, rightStatements);
  const aligned = new Set([...alignment].flat());
  const headers = compared.map((record, index) => renderRecordHeader(record, details[index], index ? "right" : "left"));
  const isName = statement => statement.value === records.name[compared[0]];
  const alignedRows = leftStatements
    .filter(statement => alignment.has(statement))
    .sort((p, q) => isName(q) - isName(p))
    .map(statement => renderAlignedRow(statement, alignment.get(statement)));
  const unalignedCells = details.map(side => {
    const unaligned = side.statements.filter(statement => !aligned.has(statement));
    return createElement(
      "td",
      {},
      unaligned.map(statement => renderStatement(statement)),
      renderOmittedCount(side),
    );
  });
  const unalignedRow = unalignedCells.some(cell => cell.hasChildNodes()) && createElement("tr", {}, unalignedCells);
  const table = createElement(
    "table",
    {},
    createElement("thead", {}, createElement("tr", {}, headers)),
    createElement("tbody", {}, alignedRows, unalignedRow),
  );
  return createElement("section", { id: "comparison" }, table);
}

const renderReason = ([text, weight]) =>
  createElement(
    "p.reason",
    {},
    createElement(`span.number.${weight < 0 ? "reject" : "accept"}`, {}, weight < 0 ? "" : "+", weight.toFixed(1)),
    createElement("span", {}, text),
  );

async function renderReasons(pair) {
  const reasons = pair === undefined ? [] : await loadReasons(pair);
  if (!reasons.length) return false;
  return createElement("section", { id: "reasons" }, createElement("h3", {}, "Why"), reasons.map(renderReason));
}

/** Return the values that tell `record` from other candidates of the same name. */
async function summarizeRecord(record) {
  const values = (await loadDetails(record)).statements.map(({ value }) => value);
  const parts = [...values.filter(value => !records.name[record].includes(value)), records.id[record]];
  return parts.join(" · ").slice(0, MAX_SUMMARY_LENGTH);
}

async function renderCandidate(record, other, { side, value, isCurrent }) {
  const name = records.name[other];
  return createElement(
    "li",
    {},
    createEntry(
      { verdict: verdicts.getVerdict(record, other), name, note: await summarizeRecord(other), value },
      {
        id: `${side}-show-${other}`,
        ariaCurrent: isCurrent,
        onclick: () => dispatchAction(() => showItem({ pair: [record, other] })),
      },
    ),
    createActionButton(
      "",
      { id: `${side}-choose-${other}`, ariaLabel: `Choose ${name}`, action: () => chooseCandidate(record, other) },
      "Choose",
    ),
  );
}

/** Render the candidates of `record`, of which `current` is compared. Only the `isPrimary` panel has a shortcut. */
async function renderCandidates(record, current, side, isPrimary) {
  const values = getCandidates(record);
  const finder = createFinder(`find-${side}`, matches => matches.filter(other => canPair(record, other)));
  const others = [...new Set([...finder.results, ...values.keys(), current ?? []].flat())];
  const rows = await Promise.all(
    others.map(other =>
      renderCandidate(record, other, { side, value: values.get(other), isCurrent: other === current }),
    ),
  );
  const rejectAll = () =>
    submitPairChanges(
      others.map(other => [record, other, "reject"]),
      [record, record],
      `Rejected ${formatCount(others.length, "candidate")} for ${getShortName(record)}.`,
    );
  const showCluster = () => showItem({ record, cluster: true });
  return createElement(
    "section.candidates",
    { id: `${side}-candidates` },
    createElement("h3", {}, "Candidates for ", createElement("bdi", {}, records.name[record])),
    finder.element,
    rows.length ? createElement("ul", {}, rows) : createElement("p.muted", {}, "The run found none."),
    createElement(
      "div.line.actions",
      {},
      metadata.clustered && createActionButton("", { id: `${side}-cluster`, action: showCluster }, "Cluster"),
      createActionButton(
        "reject",
        { id: `${side}-none`, shortcut: isPrimary ? "X" : undefined, disabled: !others.length, action: rejectAll },
        "None of these",
      ),
    ),
  );
}

/** Return the accepted counterpart of `record`, or else its best candidate that is not rejected. */
function getBestCandidate(record) {
  const others = [...getCandidates(record).keys()];
  const [accepted] = verdicts.getPartners(record, "accept");
  return accepted ?? others.find(other => !verdicts.getVerdict(record, other)) ?? others[0];
}

export async function renderPairView(item) {
  const [record, other] = item.pair ?? [item.record, getBestCandidate(item.record)];
  if (other === undefined) {
    const side = metadata.clustered || isLeft(record) ? "left" : "right";
    return Promise.all([renderComparison([record]), renderCandidates(record, other, side, true)]);
  }
  const [a, b] = sortEndpoints(record, other);
  const pair = findPair(a, b);
  const panels = await Promise.all([
    renderCandidates(a, b, "left", a === record),
    renderCandidates(b, a, "right", b === record),
  ]);
  return [
    renderToolbar(a, b, pair),
    await renderComparison([a, b]),
    await renderReasons(pair),
    createElement("div.columns", {}, panels),
  ];
}
