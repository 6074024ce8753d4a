// The navigation state and the actions that change it. Nothing here renders.

import { getRunCluster } from "clusters.js";
import { getShortName } from "data.js";
import { getLastStep, recordStep, revertStep, syncDecisions } from "decisions.js";
import { formatCount } from "dom.js";
import { LISTS } from "lists.js";

/** The tabs in which a decision does not advance to the next item. */
const BROWSING_TABS = ["search", "decided"];

export const state = {
  tab: "questions",
  /** The keys of the items in the tab's list. */
  keys: [],
  position: 0,
  /** A pair or cluster that is displayed instead of the list's item. */
  overrideItem: undefined,
  /** The selected members of the displayed cluster. */
  selected: new Set(),
  /** The `text` and result `limit` of each "Find another" field, by element id. */
  queries: {},
  notice: "",
};

export const getItem = position =>
  position in state.keys ? LISTS[state.tab].createItem(state.keys[position]) : undefined;
export const getDisplayedItem = () => state.overrideItem ?? getItem(state.position);

/** Display `overrideItem` without changing the position in the list. */
export function showItem(overrideItem) {
  Object.assign(state, { overrideItem, selected: new Set(), notice: "" });
}

export function setPosition(position) {
  showItem(undefined);
  Object.assign(state, { position: Math.max(0, Math.min(state.keys.length - 1, position)), queries: {} });
}

/** Move to the first undecided item at or after `start`. Return whether there is one. */
function seekUndecided(start) {
  let position = start;
  while (getItem(position)?.done) position++;
  if (position >= state.keys.length) return false;
  setPosition(position);
  return true;
}

export function openTab(tab, query) {
  Object.assign(state, { tab, keys: LISTS[tab]?.getKeys(query) ?? [] });
  if (tab === "search" || !seekUndecided(0)) setPosition(0);
}

/** Record `changes` and show `summary`. If they complete the list's item, advance to the next undecided one. */
export function submitDecision(changes, summary, options) {
  const wasDone = getItem(state.position)?.done;
  const replacedCount = recordStep(changes, { tab: state.tab, position: state.position }, options);
  const advances =
    !BROWSING_TABS.includes(state.tab) && !(wasDone && state.overrideItem) && getItem(state.position)?.done;
  const isFinished = advances && !seekUndecided(state.position) && !seekUndecided(0);
  state.selected = new Set();
  state.notice = [
    summary,
    replacedCount && `This replaces ${formatCount(replacedCount, "earlier decision")}.`,
    isFinished && "This list is finished: download the decisions.",
  ]
    .filter(Boolean)
    .join(" ");
}

/** Return whether the list's `item` is about the set of records `stepRecords`. */
function isItemAbout(item, stepRecords) {
  const isInStep = record => stepRecords.has(record);
  if (item?.pair) return item.pair.every(isInStep);
  return (item?.cluster ? getRunCluster(item.record) : [item?.record]).some(isInStep);
}

export function undoLastStep() {
  const step = getLastStep();
  if (!step) return;
  revertStep(step);
  const { tab, position } = step.location;
  if (tab !== state.tab) openTab(tab in LISTS && !BROWSING_TABS.includes(tab) ? tab : "questions");
  const [a, b] = step.changes[0];
  // The step may be from another run's page, whose lists had another order.
  if (isItemAbout(getItem(position), new Set(step.changes.flatMap(change => change.slice(0, 2)))))
    setPosition(position);
  else showItem({ pair: [a, b] });
  state.notice =
    step.changes.length > 1
      ? `Undid a decision on ${formatCount(step.changes.length, "pair")}.`
      : `Undid the decision on ${getShortName(a)} and ${getShortName(b)}.`;
}

let actionQueue = Promise.resolve();
let pendingCount = 0;
let renderPage;

export function setRenderer(renderer) {
  renderPage = renderer;
}

/** Run `action` and then render. Rendering is asynchronous, so actions are queued and each sees the displayed state. */
export function dispatchAction(action) {
  pendingCount++;
  document.body.ariaBusy = true;
  actionQueue = actionQueue
    .then(syncDecisions)
    .then(action)
    .then(renderPage)
    .catch(reportError)
    .then(() => {
      pendingCount--;
      document.body.ariaBusy = pendingCount > 0;
    });
}
