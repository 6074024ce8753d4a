// The banner that lists the pairs on which the run's input decisions and this browser's disagree.

import { createActionButton } from "components.js";
import { records } from "data.js";
import { findConflicts, verdicts } from "decisions.js";
import { createElement, createEntry, formatCount } from "dom.js";
import { dispatchAction, showItem, submitDecision } from "state.js";

const describeVerdict = verdict => (verdict ? `${verdict}ed` : "undecided");

function renderConflict([a, b, fileVerdict]) {
  const name = `${records.name[a]} and ${records.name[b]}`;
  const note = `${describeVerdict(fileVerdict)} in the file, ${describeVerdict(verdicts.getVerdict(a, b))} here`;
  const onclick = () => dispatchAction(() => showItem({ pair: [a, b] }));
  return createElement("li", {}, createEntry({ name, note }, { onclick }));
}

/** Render the banner's contents, or nothing if there is no conflict. */
export function renderConflicts() {
  const conflicts = findConflicts();
  if (!conflicts.length) return [];
  const pairCount = formatCount(conflicts.length, "pair");
  const useFile = () => submitDecision(conflicts, `Took the file's decisions on ${pairCount}.`);
  const useBrowser = () =>
    submitDecision(
      conflicts.map(([a, b]) => [a, b, verdicts.getVerdict(a, b)]),
      `Kept this browser's decisions on ${pairCount}.`,
      { force: true },
    );
  const message = `The --links file and this browser disagree on ${pairCount}. This browser's apply for now.`;
  return [
    createElement(
      "div.line",
      {},
      createElement("strong", {}, message),
      createActionButton("", { id: "use-file", action: useFile }, "Use the file's"),
      createActionButton("", { id: "use-browser", action: useBrowser }, "Keep this browser's"),
    ),
    createElement("ul", {}, conflicts.map(renderConflict)),
  ];
}
